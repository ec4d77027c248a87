"""CasADi's open-loop optimum from each start, for constraints.py. The last line printed is JSON.

Direct collocation (Radau, degree 3) on 120 intervals, solved by IPOPT. One action of model predictive control is one
such solve, which is timed here warm-started from the optimum of the start before.
"""

import json
import sys
import time

import casadi
import numpy as np

INTERVALS = 120
DEGREE = 3


def reactor(x, u):
    reaction = 1.2e9 * casadi.exp(-8750 / x[1]) * x[0]
    heating = 5e4 * reaction + 8333 * (u - x[1])
    slope = casadi.vertcat((1000 - x[0]) / 60 - reaction, (350 - x[1]) / 60 + heating / 2.39e5)
    return slope, (x[0] - 500) ** 2 + 2 * (u - 300) ** 2, x[1] - 352, 0


def bryson_denham(x, u):
    return casadi.vertcat(x[1], u), u**2 / 2, x[0] - 1 / 9, 2000 * (x[0] ** 2 + (x[1] + 1) ** 2)


#: The functions, the horizon, the action's bounds, a guess of the state and the action, and the cost's size.
PROBLEMS = {
    "reactor": (reactor, 240.0, (250, 350), ([500, 350], 300), 1e6),
    "bryson_denham": (bryson_denham, 1.0, (-100, 100), ([0, 0], 0), 1),
}


def main(name, starts):
    functions, horizon, bounds, guess, size = PROBLEMS[name]
    derivative, _, weights = casadi.collocation_coeff(casadi.collocation_points(DEGREE, "radau"))
    step = horizon / INTERVALS
    nlp = casadi.Opti()
    x = start = nlp.parameter(2)
    total = 0
    for _ in range(INTERVALS):
        u = nlp.variable()
        inner = nlp.variable(2, DEGREE)
        nlp.set_initial(u, guess[1])
        nlp.set_initial(inner, np.tile(guess[0], [DEGREE, 1]).T)
        nlp.subject_to(nlp.bounded(bounds[0], u, bounds[1]))
        slopes = casadi.horzcat(x, inner) @ derivative
        for node in range(DEGREE):
            slope, cost, limit, _ = functions(inner[:, node], u)
            nlp.subject_to([slopes[:, node] == step * slope, limit <= 0])
            total += step * weights[node] * cost
        x = inner[:, -1]
    total += functions(x, 0)[3]
    nlp.minimize(total / size)
    nlp.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes"})
    costs = []
    seconds = []
    for each in starts:
        nlp.set_value(start, each)
        began = time.perf_counter()
        solution = nlp.solve()
        seconds.append(time.perf_counter() - began)
        costs.append(float(solution.value(total)))
        nlp.set_initial(solution.value_variables())
    return {"costs": costs, "seconds": float(np.median(seconds[1:]))}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
