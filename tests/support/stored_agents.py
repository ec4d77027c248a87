"""The agents whose runs lie in tests/fixtures/more_runs_v1."""

import numpy as np

import tfrl

#: Each agent's name, and a function that makes its task.
STORED = {
    "recurrent_trpo": ("TRPO", lambda: "CartPole-v1"),
    "recurrent_bdq": ("BDQ", lambda: "CartPole-v1"),
    "preloaded_bdq": ("BDQ", lambda: "Pendulum-v1"),
    "soap_ppg": ("PPG", tfrl.problems.DifferentialDrive),
    "window_ppg": ("PPG", tfrl.problems.DifferentialDrive),
    "model_based_ppg": ("ModelBasedPPG", lambda: "Pendulum-v1"),
}


def agent_for(name, settings):
    kind, make_task = STORED[name]
    config = getattr(tfrl, f"{kind}Config").from_dict(settings)
    return getattr(tfrl, kind)(make_task(), config, seed=3)


def responses(policy):
    """What a policy makes of three observations in a row: its greedy actions, its states and any probabilities."""
    size = policy.observation_space.shape[0]
    state = policy.initial_state()
    found = {"actions": [], "states": [], "probabilities": []}
    for observation in np.sin(np.arange(3 * size, dtype=np.float32)).reshape(3, size):
        if policy.interface.stochastic and not policy.action_space.shape:
            found["probabilities"].append(policy.probabilities(observation, state=state).tolist())
        action, state = policy.step(observation, state, deterministic=True)
        found["actions"].append(np.asarray(action).tolist())
        found["states"].append(state.tolist())
    return found


def memory_of_agent(agent):
    """The replay memory of BDQ, ModelBasedPPG's real steps, or None."""
    state = agent._engine.local.values[0].state
    return getattr(getattr(state, "experience", state), "memory", None)
