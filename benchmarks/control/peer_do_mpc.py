"""do-mpc on some scenarios of the reactor, with the true state and rate constant, and the delay predicted."""

import json
import sys
import time

import casadi
import do_mpc
import numpy as np

from benchmarks.control import stirred_tank as tank

HORIZON = 30  # Samples.
COST_UNIT = 1e4


def controller(known):
    """An MPC whose model has the rate constant `known["rate_constant"]`, and a function that solves one hold."""
    model = do_mpc.model.Model("continuous")
    state = [model.set_variable("_x", name) for name in ("concentration", "temperature")]
    coolant = model.set_variable("_u", "coolant")
    rate_constant = model.set_variable("_p", "rate_constant")
    *slopes, _ = tank.rates(*state, coolant, rate_constant, casadi.exp)
    model.set_rhs("concentration", slopes[0])
    model.set_rhs("temperature", slopes[1])
    ode = {"x": casadi.vertcat(*state), "p": casadi.vertcat(coolant, rate_constant), "ode": casadi.vertcat(*slopes)}
    hold = casadi.integrator("hold", "rk", ode, 0, tank.SAMPLE_TIME)
    model.setup()

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon = HORIZON
    mpc.settings.t_step = tank.SAMPLE_TIME
    mpc.settings.supress_ipopt_output()
    concentration = model.x["concentration"]  # Setting up has made new symbols.
    *_, cost = tank.rates(concentration, model.x["temperature"], model.u["coolant"], 0, casadi.exp)
    mpc.set_objective(lterm=cost / COST_UNIT, mterm=(concentration - 500) ** 2 / COST_UNIT)
    mpc.set_rterm(coolant=0)
    mpc.bounds["lower", "_u", "coolant"], mpc.bounds["upper", "_u", "coolant"] = tank.COOLANT
    mpc.bounds["upper", "_x", "temperature"] = tank.LIMIT
    mpc.scaling["_x", "concentration"] = 500
    mpc.scaling["_x", "temperature"] = 350
    mpc.scaling["_u", "coolant"] = 300
    parameters = mpc.get_p_template(1)

    def present_parameters(t):
        parameters["_p", 0] = known["rate_constant"]
        return parameters

    mpc.set_p_fun(present_parameters)
    mpc.setup()
    return mpc, hold


def main():
    starts, rate_constants = tank.scenarios(int(sys.argv[1]))
    known = {"rate_constant": rate_constants[0]}
    mpc, hold = controller(known)

    def act(x, measured, coolant):
        predicted = hold(x0=x[0], p=[coolant[0], known["rate_constant"]])["xf"]
        return mpc.make_step(np.array(predicted))[0]

    started = time.process_time()
    results = []
    for start, rate_constant in zip(starts, rate_constants, strict=True):
        known["rate_constant"] = rate_constant
        mpc.reset_history()
        mpc.x0 = start
        mpc.u0 = np.array([300.0])
        mpc.set_initial_guess()
        results.append(tank.play(act, start[None], rate_constant))
    costs, hottest = np.hstack(results).tolist()
    seconds = (time.process_time() - started) / len(starts) / tank.SAMPLES
    print(json.dumps({"costs": costs, "hottest": hottest, "seconds": seconds}))


if __name__ == "__main__":
    main()
