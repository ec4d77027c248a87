"""Learns better prices from a table of past offers, and estimates what they are worth before any is tried."""

import argparse

import numpy as np

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2_000, help="updates")
flags = parser.parse_args()

# In place of your own file: 3,000 flights, each with 5 seats to sell in 10 days. The old prices were mostly 100.
generator = np.random.default_rng(0)
flight = np.arange(3_000)
seats = np.full(3_000, 5)
days = []
for days_left in range(10, 0, -1):
    price = generator.choice([50, 100, 150, 200], len(flight), p=[0.1, 0.6, 0.15, 0.15])
    sold = generator.random(len(flight)) < 1 - price / 280
    ended = (seats == sold) | (days_left == 1)
    days.append([flight, np.full(len(flight), -days_left), seats, price, price * sold, ended])
    seats = (seats - sold)[~ended]
    flight = flight[~ended]
table = dict(zip(["flight", "day", "seats", "price", "revenue", "ended"], np.hstack(days), strict=True))

log = tfrl.from_table(
    table,
    episode="flight",
    time="day",
    observation=["day", "seats"],
    action="price",
    reward="revenue",
    terminated="ended",
    categories={"price": [50, 100, 150, 200]},
)
agent = tfrl.BDQ(log, seed=0)
agent.learn(flags.steps)
print(f"A flight earns {tfrl.estimate_value(agent.policy, log)}")
print(f"With 3 days and 1 seat left, ask {log.categories['price'][agent.policy.act([-3, 1])]}.")
