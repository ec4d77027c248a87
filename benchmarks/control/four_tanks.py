"""The quadruple tank of Johansson (2000) at its minimum-phase point, in NumPy alone: cm, V and s.

Each plant starts at rest, meets an unmeasured inflow, and follows two set points in turn.
"""

import numpy as np
from scipy.optimize import minimize

SECTIONS = np.array([28.0, 32, 28, 32])
OUTLETS = np.array([0.071, 0.057, 0.071, 0.057])
PUMPS = np.array([3.33, 3.35])  # The flow for each volt.
VALVES = np.array([0.7, 0.6])  # The share of it that goes to the lower tank.
GRAVITY = 981.0
SPREAD = 0.2
HORIZON = 400.0
SWITCH = 200.0
SAMPLE_TIME = 5.0
MAX_MOVE = 0.5
MOVE_COST = 5.0
VOLTS = (0.0, 10.0)
NOISE = 0.05


def at_rest(levels, outlets, valves, inflow):
    """The pumps' voltages, and all four levels, with which the lower tanks stay at `levels`."""
    needed = outlets[:, :2] * np.sqrt(2 * GRAVITY * levels) - inflow
    first, second = valves.T
    shares = np.array([[first, 1 - second], [1 - first, second]]).transpose(2, 0, 1)
    volts = np.linalg.solve(shares * PUMPS, needed[..., None])[..., 0]
    upper_flows = ((1 - valves) * PUMPS * volts)[:, ::-1]
    return volts, np.hstack([levels, (upper_flows / outlets[:, 2:]) ** 2 / (2 * GRAVITY)])


def scenarios(count, seed):
    """Plants whose set points can all be reached."""
    generator = np.random.default_rng(seed)
    drawn = 6 * count
    outlets = OUTLETS * generator.uniform(1 - SPREAD, 1 + SPREAD, (drawn, 4))
    valves = VALVES * generator.uniform(1 - SPREAD, 1 + SPREAD, (drawn, 2))
    inflow = generator.uniform(0, 2, (drawn, 2))
    start, first, second = generator.uniform(10, 15, (3, drawn, 2))
    u0, x0 = at_rest(start, outlets, valves, 0)
    volts = np.hstack([u0, *(at_rest(levels, outlets, valves, inflow)[0] for levels in (first, second))])
    kept = np.flatnonzero(((volts > 0.5) & (volts < 7)).all(axis=1))[:count]
    plants = {
        "x0": x0,
        "u0": u0,
        "outlets": outlets,
        "valves": valves,
        "inflow": inflow,
        "first": first,
        "second": second,
    }
    return {name: values[kept] for name, values in plants.items()}


def rates(levels, volts, plants):
    outflow = plants["outlets"] * np.sqrt(2 * GRAVITY * np.maximum(levels, 0))
    pumped = PUMPS * volts
    lower = outflow[:, 2:] + plants["valves"] * pumped + plants["inflow"]
    upper = ((1 - plants["valves"]) * pumped)[:, ::-1]
    return (np.hstack([lower, upper]) - outflow) / SECTIONS


def play(controller, plants, horizon=HORIZON, noise=NOISE):
    """The costs, and the errors [sample, plant, 2]. The action `controller(y, r, u)` applies a sample later."""
    generator = np.random.default_rng(1)
    step = SAMPLE_TIME
    levels = plants["x0"]
    volts = plants["u0"]
    cost = 0
    errors = []
    for t in np.arange(0, horizon, step):
        set_point = plants["first"] if t < SWITCH else plants["second"]
        measured = levels[:, :2] + noise * generator.standard_normal(set_point.shape)
        move = np.clip(controller(measured, set_point, volts) - volts, -MAX_MOVE, MAX_MOVE)

        k1 = rates(levels, volts, plants)
        k2 = rates(levels + step / 2 * k1, volts, plants)
        k3 = rates(levels + step / 2 * k2, volts, plants)
        k4 = rates(levels + step * k3, volts, plants)
        after = levels + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        middle = (levels + after) / 2 + step / 8 * (k1 - k4)
        squares = np.square(np.array([levels, middle, after])[..., :2] - set_point).sum(axis=2)
        cost = cost + step / 6 * np.array([1, 4, 1]) @ squares + MOVE_COST * np.square(move).sum(axis=1)

        levels = after
        volts = np.clip(volts + move, *VOLTS)
        errors.append(set_point - levels[:, :2])
    return cost, np.array(errors)


def score(new_controller):
    """The mean cost on 500 plants, and each one's largest error from 3,500 to 4,000 s without noise."""
    plants = scenarios(500, 7)
    cost, _ = play(new_controller(plants), plants)
    _, errors = play(new_controller(plants), plants, horizon=4000.0, noise=0.0)
    return cost.mean(), np.abs(errors[-100:]).max(axis=(0, 2))


def two_pi_loops(gains, integral_times):
    """In the velocity form. They were running before the first set point came, and answer it as a step."""
    last_error = 0

    def controller(measured, set_point, volts):
        nonlocal last_error
        error = set_point - measured
        move = gains * (error - last_error + SAMPLE_TIME / integral_times * error)
        last_error = error
        return volts + move

    return controller


def tuned_pi_loops():
    """A maker of the two PI loops with the least cost on 128 other plants."""
    training = scenarios(128, 0)

    def cost(logarithms):
        return play(two_pi_loops(*np.exp(logarithms).reshape(2, 2)), training)[0].mean()

    best = minimize(cost, np.log([2.0, 2, 40, 40]), method="L-BFGS-B", options={"maxfun": 150, "eps": 1e-4})
    return lambda plants: two_pi_loops(*np.exp(best.x).reshape(2, 2))
