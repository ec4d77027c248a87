import json

import pytest
from support.processes import ROOT, finish, start

import tfrl

FOLDERS = sorted(path.parent for path in ROOT.glob("saved_models/*/card.json"))


@pytest.mark.slow
def test_each_agents_model_earns_its_score_with_tensorflow_alone():
    cards = {folder.name: json.loads((folder / "card.json").read_text()) for folder in FOLDERS}
    assert {card["agent"] for card in cards.values()} == {"BDQ", "ModelBasedPPG", "NFSP", "PPG", "TRPO"}
    for name, measured in json.loads(finish(start("-m", "support.play_saved", *FOLDERS))[0]).items():
        score = cards[name]["score"]
        # PPG's card is of random start states, and the check is over a grid of them. A gallop is chaotic.
        tolerance = 0.1 if name in ("ppg-pendulum", "bdq-HalfCheetah-v5") else 1e-3
        assert measured == pytest.approx(score.get("mean_return", score.get("exploitability")), rel=tolerance), name


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_model_is_whole_and_acts(folder):
    policy = tfrl.load_policy(folder)
    options = {"player": 0, "action_mask": [True] * policy.action_space.n} if "nfsp" in folder.name else {}
    action = policy.act(policy.observation_space.sample(), **options)
    assert policy.action_space.contains(action)
