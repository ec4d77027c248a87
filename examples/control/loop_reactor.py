"""The reactor of ppg_reactor.py as a plant would run it: from a thermometer alone, sampled every 2 s, a sample late.

The rate constant is known to within 5%. The set point is unstable, and the temperature is to stay below 352 K.
"""

import argparse

import tensorflow as tf

import tfrl

SET_POINT = 350.0  # K
LIMIT = 352.0  # K
STEPS = 1000


def scenarios(count, seed):
    draws = tf.random.stateless_uniform([count, 3], seed, [800.0, 320.0, 0.95], [900.0, 330.0, 1.05])
    coolant = tf.fill([count, 1], 300.0)
    return draws[:, :2], coolant, {"rate_constant": 1.2e9 * draws[:, 2]}


def dynamics(t, x, u, p):
    concentration, temperature = tf.unstack(x, axis=1)  # mol/m³ and K
    reaction = p["rate_constant"] * tf.exp(-8750 / temperature) * concentration  # mol/(m³ s)
    heating = 5e4 * reaction + 8333 * (u[:, 0] - temperature)  # W/m³
    return tf.stack([(1000 - concentration) / 60 - reaction, (350 - temperature) / 60 + heating / 2.39e5], axis=1)


def reactor():
    return tfrl.ControlLoop(
        dynamics=dynamics,
        cost=lambda t, x, u, p: (x[:, 0] - 500) ** 2 + 2 * (u[:, 0] - 300) ** 2,
        scenarios=scenarios,
        measure=lambda t, x, p: x[:, 1:],
        set_point=lambda t, p: tf.ones_like(t)[:, None] * SET_POINT,
        horizon=240.0,
        sample_time=2.0,
        delay=1,
        noise=0.05,
        action_bounds=(250.0, 350.0),
        constraints=lambda t, x, u, p: x[:, 1:] - LIMIT,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--controller", choices=["network", "pid"], default="network")
    parser.add_argument("--scenarios", type=int, default=1000)
    parser.add_argument("--picture", default="loop_reactor.png")
    args = parser.parse_args()

    loop = reactor()
    agent = tfrl.PPG(loop, tfrl.PPGConfig(controller=args.controller), seed=0)
    agent.learn(args.steps)

    report = tfrl.analyze(agent.policy, loop, scenarios=args.scenarios)
    print(report)
    report.plot(args.picture)


if __name__ == "__main__":
    main()
