"""The sampled reactor of examples/control/loop_reactor.py, in NumPy alone."""

import numpy as np

SAMPLE_TIME = 2.0
SAMPLES = 120
SET_POINT = 350.0
LIMIT = 352.0
RUNAWAY = 370.0
COOLANT = (250.0, 350.0)
NOISE = 0.05
SUBSTEPS = 20


def scenarios(count):
    """The starts [count, 2] and the rate constants. Fewer scenarios are the first of more."""
    draws = np.random.default_rng(7).uniform([800, 320, 0.95], [900, 330, 1.05], (count, 3))
    return draws[:, :2], 1.2e9 * draws[:, 2]


def rates(concentration, temperature, coolant, rate_constant, exp=np.exp):
    """Of the concentration, the temperature and the cost."""
    reaction = rate_constant * exp(-8750 / temperature) * concentration
    heating = 5e4 * reaction + 8333 * (coolant - temperature)
    cost = (concentration - 500) ** 2 + 2 * (coolant - 300) ** 2
    return (1000 - concentration) / 60 - reaction, (350 - temperature) / 60 + heating / 2.39e5, cost


@np.errstate(all="ignore")  # Fixed steps overflow in a runaway.
def play(controller, starts, rate_constants):
    """Each scenario's cost and highest temperature. The action `controller(x, y, u)` applies a sample later."""
    generator = np.random.default_rng(1)
    step = SAMPLE_TIME / SUBSTEPS
    state = np.vstack([starts.T, np.zeros(len(starts))])
    coolant = np.full(len(starts), 300.0)
    hottest = state[1]

    def slope(state):
        return np.array(rates(state[0], state[1], coolant, rate_constants))

    for _ in range(SAMPLES):
        measured = state[1] + NOISE * generator.standard_normal(len(starts))
        action = np.clip(controller(state[:2].T, measured, coolant), *COOLANT)
        for _ in range(SUBSTEPS):
            k1 = slope(state)
            k2 = slope(state + step / 2 * k1)
            k3 = slope(state + step / 2 * k2)
            k4 = slope(state + step * k3)
            after = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            # A runaway ends there, and counts as one.
            state = np.where(hottest < RUNAWAY, after, state)
            hottest = np.maximum(hottest, state[1])
        coolant = action
    return state[2], hottest
