import pytest

from tfrl.problems.ode.methods import (
    Backsolve,
    Euler,
    Interpolating,
    Quadrature,
    backward_accuracy,
    quadrature_accuracy,
    step_count,
)


def test_backward_and_quadrature_tolerances_default_to_the_forward_ones():
    method = Quadrature(rtol=1e-3, atol=1e-4, max_steps=7, max_step=0.5, backward_atol=1e-5, quadrature_rtol=1e-2)
    assert backward_accuracy(method) == (1e-3, 1e-5, 7, 0.5)
    assert quadrature_accuracy(method) == (1e-2, 1e-4, 7, 0.5)


@pytest.mark.parametrize("method", [Interpolating, Backsolve])
def test_bdf_is_for_quadrature_only(method):
    with pytest.raises(ValueError, match=r"Use Quadrature\(solver='bdf'\)"):
        method(solver="bdf")


@pytest.mark.parametrize("setting", [{"rtol": 0}, {"atol": float("nan")}, {"max_steps": 10**9}, {"solver": "rk4"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Interpolating(**setting)


def test_fixed_steps_ignore_rounding_and_have_a_limit():
    assert [step_count(*case) for case in [(0.3, 0.1), (2.1, 0.3), (1, 0.3), (1, 5)]] == [3, 7, 4, 1]
    with pytest.raises(ValueError, match="longer step"):
        step_count(1, 1e-12)
    with pytest.raises(ValueError, match="step"):
        Euler(step=0)
