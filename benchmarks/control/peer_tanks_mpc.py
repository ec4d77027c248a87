"""The CPU time, in microseconds, of one step of do-mpc on the four tanks, with the true state and model."""

import json
import time

import casadi
import do_mpc
import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.control import four_tanks as tanks

SAMPLES_AHEAD = 20


def planner(plant, set_point):
    model = do_mpc.model.Model("continuous")
    levels = model.set_variable("_x", "levels", (4, 1))
    volts = model.set_variable("_u", "volts", (2, 1))
    outflow = plant["outlets"][0] * casadi.sqrt(2 * tanks.GRAVITY * levels)
    pumped = tanks.PUMPS * volts
    lower = outflow[2:] + plant["valves"][0] * pumped + plant["inflow"][0]
    upper = (1 - plant["valves"][0]) * pumped
    model.set_rhs("levels", (casadi.vertcat(lower, upper[1], upper[0]) - outflow) / tanks.SECTIONS)
    model.setup()

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon = SAMPLES_AHEAD
    mpc.settings.t_step = tanks.SAMPLE_TIME
    mpc.settings.supress_ipopt_output()
    cost = tanks.SAMPLE_TIME * casadi.sumsqr(model.x["levels"][:2] - set_point)
    mpc.set_objective(lterm=cost, mterm=cost)
    mpc.set_rterm(volts=tanks.MOVE_COST)
    mpc.bounds["lower", "_x", "levels"] = 1e-3
    mpc.bounds["lower", "_u", "volts"], mpc.bounds["upper", "_u", "volts"] = tanks.VOLTS
    mpc.setup()
    mpc.x0 = plant["x0"][0]
    mpc.u0 = plant["u0"][0]
    mpc.set_initial_guess()
    return mpc


def main():
    plant = tanks.scenarios(1, 17)
    set_point = plant["first"][0]
    mpc = planner(plant, set_point)

    def rates(t, levels, volts):
        return tanks.rates(levels[None], volts.T, plant)[0]

    levels = plant["x0"][0]
    seconds = []
    for _ in np.arange(0, tanks.SWITCH, tanks.SAMPLE_TIME):
        start = time.process_time()
        volts = mpc.make_step(levels)
        seconds.append(time.process_time() - start)
        levels = solve_ivp(rates, (0, tanks.SAMPLE_TIME), levels, args=(volts,)).y[:, -1]
    np.testing.assert_allclose(levels[:2], set_point, atol=0.1)
    print(json.dumps(1e6 * np.median(seconds)))


if __name__ == "__main__":
    main()
