"""PPG under a state constraint, beside CasADi's open-loop optimum from the same start states.

The problems: the reactor of examples/control/ppg_reactor.py, and that of Bryson and Denham with its end held by a
terminal cost, which both sides minimise. A violation is a share of the range that the limited state covers.
"""

import json
import runpy
import statistics
import timeit

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks import harness
from benchmarks.harness import column
from benchmarks.store import ROOT, listed, record

REACTOR = runpy.run_path(str(ROOT / "examples/control/ppg_reactor.py"))
STARTS = 20


def bryson_denham():
    return tfrl.ControlProblem(
        dynamics=lambda t, x, u: tf.concat([x[:, 1:], u], axis=1),
        cost=lambda t, x, u: u[:, 0] ** 2 / 2,
        initial_states=lambda count, seed: tf.tile([[0.0, 1.0]], [count, 1]),
        horizon=1.0,
        action_size=1,
        terminal_cost=lambda x: 2000 * (x[:, 0] ** 2 + (x[:, 1] + 1) ** 2),
        constraints=lambda t, x, u: x[:, :1] - 1 / 9,
    )


TIMED = tfrl.PPGConfig(
    observe_time=True, batch_size=1, learning_rate=3e-3, learning_rate_half_life=300, max_gradient_norm=10
)
#: The problem, its settings and updates, and the entry of the state that is limited.
PROBLEMS = {
    "reactor": (REACTOR["reactor"](), REACTOR["CONFIG"], REACTOR["STEPS"], 1),
    "bryson_denham": (bryson_denham(), TIMED, 1200, 0),
}
LABELS = {"reactor": "Reactor", "bryson_denham": "Bryson-Denham"}


def measure(name, x0, seed):
    """Trains a policy, and plays it from the start states."""
    problem, config, steps, limited = PROBLEMS[name]
    agent = tfrl.PPG(problem, config, seed=seed)
    agent.learn(steps)
    trajectory, _ = tfrl.ppg.PolicyGradient(problem, agent.policy.model, jit_compile=False).solve(x0)
    span = np.ptp(trajectory(np.linspace(0, problem.horizon, 1001))[..., limited])
    observation = x0[0]
    if config.observe_time:
        observation = np.append(observation, 0.0)
    seconds = timeit.repeat(lambda: agent.policy.act(observation), number=1, repeat=500)
    return {
        "cost": np.mean(trajectory.cost),
        "violation": np.max(trajectory.violation) / span,
        "action_ms": 1e3 * statistics.median(seconds),
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    for name in flags.problems:
        problem = PROBLEMS[name][0]
        x0 = problem.initial_states(STARTS, [12345, 0]).numpy()
        peer = harness.run("benchmarks.control.peer_casadi", name, json.dumps(x0.tolist()), python=flags.peer_python)
        optimum = statistics.mean(peer["costs"])
        results = [measure(name, x0, seed) for seed in flags.seeds]
        figures = {
            "CasADi's cost": f"{optimum:.4g}",
            "PPG's, above that": listed((cost / optimum - 1 for cost in column(results, "cost")), ".2%"),
            "Worst violation": listed(column(results, "violation"), ".2%"),
            "One action": listed(column(results, "action_ms"), ".1f") + " ms",
            "One CasADi solve, warm": f"{1e3 * peer['seconds']:.0f} ms",
        }
        record("constraints", {"Problem": LABELS[name]}, figures)


if __name__ == "__main__":
    main()
