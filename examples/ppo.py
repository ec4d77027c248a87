"""A fifth agent, written on `tfrl.extend`: proximal policy optimisation (Schulman et al. 2017).

Run it as a script, or from this folder as `tfrl train ppo:PPO CartPole-v1`.
"""

import argparse
import dataclasses
from typing import Annotated, Any, NamedTuple

import keras
import tensorflow as tf

import tfrl
from tfrl import extend

Fraction = Annotated[float, extend.Range(0, 1)]
Positive = Annotated[float, extend.Range(0, above=True)]
Count = Annotated[int, extend.Range(1)]

#: With `recurrent_size`, gradients flow back through so many steps.
SEQUENCE_LENGTH = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(extend.EnvConfig):
    discount: Fraction = 0.97
    gae_lambda: Fraction = 0.9
    clip_range: Fraction = 0.2
    value_weight: Positive = 0.5
    epochs: Count = 10
    batch_size: Count = 128
    learning_rate: Positive = 1e-3
    max_gradient_norm: Positive = 0.5
    hidden_sizes: tuple[Count, ...] = (64, 64)
    # The kit applies these two.
    normalize_actions: bool = True
    recurrent_size: Count | None = None

    fixed_settings = ("hidden_sizes", "normalize_actions", "recurrent_size")


class Samples(NamedTuple):
    """Steps that are ready to learn from. Each field is [row, ...]."""

    features: Any
    action_mask: tf.Tensor
    action: tf.Tensor
    log_prob: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor
    weight: tf.Tensor  # 0 for a step that is no transition


class PPO(extend.EnvAgent):
    """On-policy learning with a clipped objective. It acts as an `EnvAgent` does by default: it samples its policy."""

    config_class = PPOConfig

    def build(self, spec):
        config = self.config
        self.spec = spec
        self.encoder = spec.encoder()
        self.actor = spec.actor(self.encoder, config.hidden_sizes, "tanh")
        self.critic = spec.critic(self.encoder, config.hidden_sizes, "tanh")
        optimizer = keras.optimizers.Adam(config.learning_rate)
        self.trainer = extend.Trainer([self.actor, self.critic], optimizer, max_gradient_norm=config.max_gradient_norm)
        self.reward_normalizer = extend.RewardNormalizer(config.discount)
        self.reward_scaler = tfrl.RunningNormalizer(center=False, clip=None)
        state = {
            "encoder": self.encoder,
            "actor": self.actor,
            "critic": self.critic,
            "optimizer": self.trainer,
            "reward_normalizer": self.reward_normalizer,
            "reward_scaler": self.reward_scaler,
        }
        return extend.Parts(spec.policy(self.actor, self.encoder, stochastic=True), state)

    def update(self, data, round):
        config = self.config
        # Free the rewards of their units, and scale them so that returns are of size 1.
        data = self.reward_normalizer.standardized(data)
        self.reward_scaler.absorb(data.moments(self.returns).about_zero())

        # Estimate each step's advantage, and standardise them over all devices.
        samples = data.map(self.estimate_advantages)
        spread = samples.moments(lambda rows: (rows.advantage, rows.weight))
        samples = samples.map(standardize, spread)

        # Descend the clipped loss, for some epochs.
        samples = samples.map(self.spec.sequences, data, SEQUENCE_LENGTH)
        metrics = self.trainer.fit_epochs(
            self.loss, samples, epochs=config.epochs, batch_size=config.batch_size, seed=round.seed
        )

        # Last, since the old probabilities must be those of the features that the policy acted on.
        self.encoder.update(data)
        return metrics

    def returns(self, steps):
        """The returns within a rollout, whose size scales the rewards."""
        nothing = tf.zeros_like(steps.reward)
        returns = tfrl.math.discounted_returns(
            steps.reward, nothing, steps.terminated, steps.truncated, discount=self.config.discount
        )
        return returns, steps.valid

    def estimate_advantages(self, steps):
        rows = steps.rows()
        features = self.encoder(rows.observation)
        value = self.critic(features)[:, 0]
        next_value = self.critic(self.encoder(rows.next_observation))[:, 0]
        advantage = tfrl.math.generalized_advantages(
            self.reward_scaler(steps.reward),
            tf.reshape(value, steps.reward.shape),
            tf.reshape(next_value, steps.reward.shape),
            steps.terminated,
            steps.truncated,
            discount=self.config.discount,
            gae_lambda=self.config.gae_lambda,
        )
        advantage = tf.reshape(advantage, [-1])
        policy = self.spec.distribution(self.actor(features), rows.action_mask)
        log_prob = policy.log_prob(rows.action)
        weight = tf.cast(rows.valid, tf.float32)
        return Samples(features, rows.action_mask, rows.action, log_prob, advantage, advantage + value, weight)

    def loss(self, rows):
        config = self.config
        policy = self.spec.distribution(self.actor(rows.features), rows.action_mask)
        ratio = tf.exp(policy.log_prob(rows.action) - rows.log_prob)
        clipped = tf.clip_by_value(ratio, 1 - config.clip_range, 1 + config.clip_range)
        objective = tf.minimum(ratio * rows.advantage, clipped * rows.advantage)
        value_error = tf.square(self.critic(rows.features)[:, 0] - rows.value_target)
        loss = tf.reduce_mean(rows.weight * (config.value_weight * value_error - objective))
        return loss, {"entropy": tf.reduce_mean(policy.entropy())}


def standardize(rows, spread):
    mean = tf.cast(spread.mean, tf.float32)
    std = tf.cast(tf.sqrt(spread.variance), tf.float32)
    return rows._replace(advantage=(rows.advantage - mean) / (std + 1e-8))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    with PPO(arguments.task, seed=arguments.seed) as agent:
        agent.learn(arguments.steps)
    print(tfrl.evaluate(agent.policy, arguments.task))
