"""Reinforcement learning and optimal control on TensorFlow 2 and Keras 3.

Names load on first use, so `import tfrl` does not wait for TensorFlow.
"""

import os
from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes
from tfrl.core.version import __version__ as __version__

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
if (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) == 1:
    # An environment that calls a tf.function would wait for ever for the only thread, on which it runs itself.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")

if TYPE_CHECKING:
    from tfrl import bdq, envs, extend, games, math, ppg, problems
    from tfrl.agents.bdq.agent import BDQ
    from tfrl.agents.bdq.config import BDQConfig
    from tfrl.agents.exploiting import PeriodicExploitability, approximate_exploitability
    from tfrl.agents.nfsp.agent import NFSP
    from tfrl.agents.nfsp.config import NFSPConfig
    from tfrl.agents.ppg.agent import PPG
    from tfrl.agents.ppg.config import ModelBasedPPGConfig, PPGConfig
    from tfrl.agents.ppg.model_based import ModelBasedPPG
    from tfrl.agents.trpo.agent import TRPO
    from tfrl.agents.trpo.config import TRPOConfig
    from tfrl.core.devices.cluster import multi_worker_strategy
    from tfrl.core.errors import CheckpointError, NonFiniteError, SolverError
    from tfrl.data.noise import OrnsteinUhlenbeck
    from tfrl.data.replay import Memory, PrioritizedMemory, Reservoir
    from tfrl.extend.callbacks import PeriodicEvaluation
    from tfrl.extend.collect import collect, from_minari
    from tfrl.extend.evaluation import evaluate
    from tfrl.extend.runs.stopping import StopAtScore
    from tfrl.games.exploitability import exploitability, nash_conv
    from tfrl.policies.evaluation import Evaluation
    from tfrl.policies.normalizer import RunningNormalizer
    from tfrl.policies.policy import Policy, load_policy
    from tfrl.problems import ControlProblem

__all__ = [
    "BDQ",
    "NFSP",
    "PPG",
    "TRPO",
    "BDQConfig",
    "CheckpointError",
    "ControlProblem",
    "Evaluation",
    "Memory",
    "ModelBasedPPG",
    "ModelBasedPPGConfig",
    "NFSPConfig",
    "NonFiniteError",
    "OrnsteinUhlenbeck",
    "PPGConfig",
    "PeriodicEvaluation",
    "PeriodicExploitability",
    "Policy",
    "PrioritizedMemory",
    "Reservoir",
    "RunningNormalizer",
    "SolverError",
    "StopAtScore",
    "TRPOConfig",
    "approximate_exploitability",
    "bdq",
    "collect",
    "envs",
    "evaluate",
    "exploitability",
    "extend",
    "from_minari",
    "games",
    "load_policy",
    "math",
    "multi_worker_strategy",
    "nash_conv",
    "ppg",
    "problems",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl": ["bdq", "envs", "extend", "games", "math", "ppg", "problems"],
        "tfrl.agents.bdq.agent": ["BDQ"],
        "tfrl.agents.bdq.config": ["BDQConfig"],
        "tfrl.core.errors": ["CheckpointError", "NonFiniteError", "SolverError"],
        "tfrl.agents.exploiting": ["PeriodicExploitability", "approximate_exploitability"],
        "tfrl.agents.nfsp.agent": ["NFSP"],
        "tfrl.agents.nfsp.config": ["NFSPConfig"],
        "tfrl.data.noise": ["OrnsteinUhlenbeck"],
        "tfrl.policies.normalizer": ["RunningNormalizer"],
        "tfrl.policies.policy": ["Policy", "load_policy"],
        "tfrl.agents.ppg.agent": ["PPG"],
        "tfrl.agents.ppg.config": ["ModelBasedPPGConfig", "PPGConfig"],
        "tfrl.agents.ppg.model_based": ["ModelBasedPPG"],
        "tfrl.extend.collect": ["collect", "from_minari"],
        "tfrl.problems": ["ControlProblem"],
        "tfrl.data.replay": ["Memory", "PrioritizedMemory", "Reservoir"],
        "tfrl.extend.callbacks": ["PeriodicEvaluation"],
        "tfrl.extend.runs.stopping": ["StopAtScore"],
        "tfrl.core.devices.cluster": ["multi_worker_strategy"],
        "tfrl.extend.evaluation": ["evaluate"],
        "tfrl.policies.evaluation": ["Evaluation"],
        "tfrl.games.exploitability": ["exploitability", "nash_conv"],
        "tfrl.agents.trpo.agent": ["TRPO"],
        "tfrl.agents.trpo.config": ["TRPOConfig"],
    },
)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
