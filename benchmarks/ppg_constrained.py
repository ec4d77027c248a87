"""PPG under a state constraint, beside CasADi's open-loop optimum from the same start states.

The problems: the reactor of examples/ppg_reactor.py, and that of Bryson and Denham with its end held by a terminal
cost, which both sides minimise. A violation is a share of the range that the limited state covers.
"""

import json
import statistics
import sys
import time
import timeit

import harness
import numpy as np
import tensorflow as tf

import tfrl

sys.path.insert(0, str(harness.HERE.parent / "examples"))
import ppg_reactor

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


TIMED = tfrl.PPGConfig(observe_time=True, batch_size=1, learning_rate_half_life=300)
#: The problem, its settings and updates, and the entry of the state that is limited.
PROBLEMS = {
    "reactor": (ppg_reactor.reactor(), ppg_reactor.CONFIG, ppg_reactor.STEPS, 1),
    "bryson_denham": (bryson_denham(), TIMED, 1200, 0),
}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    for name in args.problems:
        problem, config, steps, limited = PROBLEMS[name]
        x0 = problem.initial_states(STARTS, [12345, 0]).numpy()
        peer = harness.run("peers/control_casadi.py", name, json.dumps(x0.tolist()), python=args.peer_python)
        optimum = statistics.mean(peer["costs"])
        print(f"{name}: CasADi's cost {optimum:.6g}, one solve {1e3 * peer['seconds']:.0f} ms")
        for seed in args.seeds:
            began = time.process_time()
            agent = tfrl.PPG(problem, config, seed=seed)
            agent.learn(steps)
            seconds = time.process_time() - began
            trajectory, _ = tfrl.ppg.PolicyGradient(problem, agent.policy.model, jit_compile=False).solve(x0)
            span = np.ptp(trajectory(np.linspace(0, problem.horizon, 1001))[..., limited])
            observation = np.append(x0[0], [0.0] * config.observe_time)
            act = statistics.median(timeit.repeat(lambda: agent.policy.act(observation), number=1, repeat=500))  # noqa: B023
            print(
                f"  seed {seed}: cost {np.mean(trajectory.cost) / optimum - 1:+.2%}, worst violation "
                f"{np.max(trajectory.violation) / span:+.2%}, one action {1e3 * act:.2f} ms, training {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
