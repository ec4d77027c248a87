"""Whether a policy under a limit draws, and whether it keeps the limit."""

import pytest

from tfrl.envs.collection.own_way import OwnWay, Returns
from tfrl.envs.collection.spending import Spending


def spending_after(drawn, greedy, limit=10.0):
    """`drawn` and `greedy` are each a mean cost and a mean return. Both have a deviation of 1 in each."""
    own_way = OwnWay()
    spending = Spending({"fuel": limit}, own_way)
    metrics = {"steps": 1, "new_steps": 1}
    returns = []
    for way, count, (cost, score) in [("drawn", 400, drawn), ("greedy", 25, greedy)]:
        returns.append(Returns.of(count, score, score**2 + 1))
        metrics |= {
            f"{way}_costs/count": count,
            f"{way}_costs/mean/fuel": cost,
            f"{way}_costs/square/fuel": cost**2 + 1,
        }
    own_way.observe(*returns, 1, 1)
    assert set(spending.observe(metrics)) == {"steps", "new_steps", "broken_limits"}
    return spending


@pytest.mark.parametrize(
    ("drawn", "greedy", "draws", "broken"),
    [
        pytest.param((10, 5), (12, 9), True, {}, id="greedy earns more but breaks the limit"),
        pytest.param((10, 5), (9.9, 9), True, {}, id="greedy may be under it by chance"),
        pytest.param((10, 5), (8, 4.9), True, {}, id="greedy leaves the budget unspent"),
        pytest.param((10, 5), (9, 6), False, {}, id="greedy is better in both"),
        pytest.param((2, 5), (2, 4.9), False, {}, id="a slack limit has no say"),
        pytest.param((2, 5), (2, 1), True, {}, id="nor over a policy that relies on its draws"),
        pytest.param((12, 5), (8, 1), False, {}, id="only greedy keeps it"),
        pytest.param((10.2, 5), (8, 1), True, {"fuel": 10.2}, id="a slight excess does not cost most of the return"),
        pytest.param((10.2, 5), (8, 4.9), False, {}, id="but is avoided where that costs little"),
        pytest.param((10.05, 5), (12, 9), True, {}, id="noise is no breach"),
        pytest.param((10.2, 5), (12, 9), True, {"fuel": 10.2}, id="a clear excess is"),
        pytest.param((14, 5), (12, 9), False, {"fuel": 12}, id="neither keeps it"),
    ],
)
def test_the_way_of_acting_and_the_verdict(drawn, greedy, draws, broken):
    spending = spending_after(drawn, greedy)
    for _ in range(2):
        assert spending.draws == draws and spending.broken() == pytest.approx(broken)
        spending.reload()
