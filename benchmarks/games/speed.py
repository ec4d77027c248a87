"""NFSP's hands a second on Leduc poker, or another game, against OpenSpiel's, at equal settings.

Both have separate networks and memories for each seat, one hidden layer of 128, and batches of 128. OpenSpiel runs
first and its gradient steps are counted; tfrl then takes as many for each hand. Start-up, compilation, the hands before
every network is learning, and the measuring of exploitability are left out on both sides.
"""

import json
import time

from benchmarks import harness

SETTINGS = {
    "num_envs": 1024,
    "share_networks": False,
    "hidden_sizes": [128],
    "anticipation": 0.1,
    "epsilon": 0.06,
    "batch_size": 128,
    "average_batch_size": 128,
    "learning_rate": 0.001,  # With momentum 0.9, as far as OpenSpiel's 0.01 goes.
    "target_period": 300,
    "max_gradient_norm": None,
    "memory_capacity": 200_000,
    "reservoir_capacity": 2_000_000,
    "replay_growth": None,
    "normalize_rewards": False,
    "exploitability_period": 0,
}
PACES = ("updates_per_step", "average_updates_per_step")
HANDS = 100_000
PEER_HANDS = 3_000
WARM_UP = 20_000


def measure(game, paces):
    import tfrl

    agent = tfrl.NFSP(game, tfrl.NFSPConfig.from_dict(SETTINGS | paces))
    agent.learn(WARM_UP)
    before = agent.steps
    wall = time.perf_counter()
    cpu = time.process_time()
    history = agent.learn(before + HANDS)
    done = agent.steps - before
    rates = {"wall": done / (time.perf_counter() - wall), "cpu": done / (time.process_time() - cpu)}
    return rates | {pace: history[pace.removesuffix("_per_step")].sum() / 2 / done for pace in PACES}


def compare(flags):
    ours = []
    theirs = []
    for _ in range(flags.repeats):
        their_run = harness.run("benchmarks.games.peer_openspiel", flags.game, PEER_HANDS, python=flags.peer_python)
        paces = json.dumps({pace: their_run[pace] for pace in PACES})
        our_run = harness.run("benchmarks.games.speed", "--game", flags.game, "--measure", paces)
        for name, run in [("tfrl", our_run), ("OpenSpiel", their_run)]:
            transitions, choices = (2 * SETTINGS["batch_size"] * run[pace] for pace in PACES)
            print(f"{name} trained on {transitions:.2f} transitions and {choices:.2f} choices for each hand")
        ours.append(our_run[flags.clock])
        theirs.append(their_run[flags.clock])
    harness.compare("nfsp_speed", f"NFSP on `{flags.game}`", "OpenSpiel", ours, theirs, "hands/s")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--game", default="leduc_poker", help="phantom_ttt is one that is stepped in Python")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu is steadier on a busy machine")
    parser.add_argument(
        "--measure", type=json.loads, help="time only tfrl, with these settings in JSON, and print JSON"
    )
    flags = parser.parse_args()
    if flags.measure is None:
        compare(flags)
    else:
        print(json.dumps(measure(flags.game, flags.measure)))
