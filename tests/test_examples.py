"""Every example runs, at a small size."""

import io
import re
import runpy
import sys

import pytest
from support.processes import ROOT, finish, start

PATHS = {path.stem: path for path in ROOT.glob("examples/**/*.py")}
SMALL = ["--steps", "2"]
#: The arguments of each, and a pattern that its output must hold.
EXAMPLES = {
    "battery": ([], r"earns (19|20)\d cents"),
    "bdq_many_branches": (SMALL, r"Dials set right: [1-3]?\d% \(by chance"),
    "bdq_pendulum": (SMALL, r"at rest: \[-?[0-2]\.\d*\]\nEvaluation\(mean=-\d{3,4}\b.*episodes=10"),
    "better_prices": (SMALL, r"A flight earns \d{3}\b.* from 600 episodes.*\n.* ask \d+"),
    "bit_flipping": (SMALL, r"reaches [01]?\d% of new goals"),
    "custom_network": (SMALL, "mean="),
    "from_a_log": (SMALL, r"ModelErrors\(\d.*\nAfter 0 steps of its own: Evaluation\(mean=-"),
    "job_queue": (SMALL, r"it costs \d+\.\d% more than the best order.\nWith 50, .* \d+\.\d% more"),
    "team": (SMALL, r"robot 1 moves by -?\d"),
    "loop_reactor": ([*SMALL, "--scenarios", "4", "--controller", "pid"], r"Analysis\(mean_cost=\d.* of 4\)"),
    "identify_tanks": ([*SMALL, "--minutes", "20"], r"valves\[0\] = 0\.(69|70)(.*\n)+On the plant, the levels end at "),
    "heater_in_c": (SMALL, r"0 s: 12\.00 C(.*\n)+1200 s: (49\.9|50\.0)\d C with 2\.7\d kW"),
    "lost_sales": (SMALL, r"A month costs \d+ euros, and loses \d+\.\d sales. The limit is 6"),
    "memory": (SMALL, r"The pole stayed up for \d{1,3} steps"),
    "mixed_actions": (SMALL, r"A day costs \d+ .* lacks \d+ kWh.\nAt noon, for 300 kW: {'source': .*'kilowatts': "),
    "nfsp_own_game": (SMALL, r"scissors: \[(0\.[234]\d? *){3}\]\nExploitability: 0\.\d{3}"),
    "nfsp_pettingzoo": (SMALL, r"Won [3-5]\d%, drew [12]?\d%, lost [3-5]\d%"),
    "nfsp_poker": ([*SMALL, "--game", "kuhn_poker"], r"wins 0\.\d+ chips"),
    "own_compiled_env": (SMALL, "mean=-"),
    "own_dynamics": (SMALL, r"Step \d: cost \d+\.\d\d, ending -?\d+\.\d{3} m from the ground at -?\d+\.\d{3} m/s"),
    "own_gymnasium_env": (SMALL, "mean=-"),
    "play_mcts": ([*SMALL, "--games", "20"], r"lost [6-9]\d%\n.*\n([xo.]{3}\n){3}"),
    "play_poker": ([ROOT / "saved_models/nfsp-leduc_poker", "--hands", "3", "--seed", "0"], "You hold a"),
    "ppg_fit_parameters": (
        ["--steps", "400"],
        r"Found the rates \[0\.5[3-7]\d* +0\.02[7-9]\d* +0\.7[6-9]\d* +0\.02[2-5]",
    ),
    "ppg_juggler": (SMALL, r"The cost went from [1-4]\.\d\d to .* the balls rise to \[0\.\d+ +0\.\d+ *\]"),
    "ppg_paper_pictures": ([*SMALL, "--points", "1"], ""),
    "ppg_pendulum": (SMALL, r"Mean cost: [1-4]\d\.\d\d\n(At .* s the pendulum is +\d+\.\d degrees from upright\n){3}"),
    "ppg_reactor": (SMALL, r"Mean cost \d\.\d+e\+07, hottest 3\d\d\.\d\d K"),
    "ppo": (SMALL, r"Evaluation\(mean=\d{1,3}\b.*episodes=20"),
    "trpo_pendulum": (SMALL, "mean=-"),
    "use_export": ([], r"return: -[12]?\d?\d\."),
}


def test_no_example_is_left_out():
    assert set(PATHS) == {*EXAMPLES, "several_workers"}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_it_runs(name, tmp_path, monkeypatch, capsys):
    arguments, expected = EXAMPLES[name]
    path = str(PATHS[name])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
    monkeypatch.setattr(sys, "stdin", io.StringIO("c\n" * 50))
    runpy.run_path(path, run_name="__main__")
    assert re.search(expected, capsys.readouterr().out) if expected else len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.slow
def test_several_workers(tmp_path):
    output, _ = finish(start(PATHS["several_workers"], *SMALL, cwd=tmp_path))
    assert output.count("Evaluation(mean=") == 1 and (tmp_path / "exports/several-workers/saved_model.pb").exists()
