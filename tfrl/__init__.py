"""Reinforcement learning and optimal control on TensorFlow 2 and Keras 3.

Names load on first use, so `import tfrl` does not wait for TensorFlow.
"""

import os
from typing import TYPE_CHECKING

from tfrl.lazy import lazy_attributes
from tfrl.version import __version__ as __version__

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
if (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) == 1:
    # An environment that calls a tf.function would wait for ever for the only thread, on which it runs itself.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")

if TYPE_CHECKING:
    from tfrl import bdq, envs, extend, games, math, ppg, problems
    from tfrl.bdq.agent import BDQ
    from tfrl.bdq.config import BDQConfig
    from tfrl.collection.logs import collect, from_minari
    from tfrl.engine.cluster import multi_worker_strategy
    from tfrl.errors import CheckpointError, NonFiniteError, SolverError
    from tfrl.evaluation.callbacks import PeriodicEvaluation
    from tfrl.evaluation.episodes import Evaluation, evaluate
    from tfrl.evaluation.exploitability import exploitability, nash_conv
    from tfrl.exploiting import PeriodicExploitability, approximate_exploitability
    from tfrl.nfsp.agent import NFSP
    from tfrl.nfsp.config import NFSPConfig
    from tfrl.noise import OrnsteinUhlenbeck
    from tfrl.policies.normalizer import RunningNormalizer
    from tfrl.policies.policy import Policy, load_policy
    from tfrl.ppg.agent import PPG
    from tfrl.ppg.config import ModelBasedPPGConfig, PPGConfig
    from tfrl.ppg.model_based import ModelBasedPPG
    from tfrl.problems import ControlProblem
    from tfrl.replay import Memory, PrioritizedMemory, Reservoir
    from tfrl.runs.stopping import StopAtScore
    from tfrl.trpo.agent import TRPO
    from tfrl.trpo.config import TRPOConfig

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
        "tfrl.bdq.agent": ["BDQ"],
        "tfrl.bdq.config": ["BDQConfig"],
        "tfrl.errors": ["CheckpointError", "NonFiniteError", "SolverError"],
        "tfrl.exploiting": ["PeriodicExploitability", "approximate_exploitability"],
        "tfrl.nfsp.agent": ["NFSP"],
        "tfrl.nfsp.config": ["NFSPConfig"],
        "tfrl.noise": ["OrnsteinUhlenbeck"],
        "tfrl.policies.normalizer": ["RunningNormalizer"],
        "tfrl.policies.policy": ["Policy", "load_policy"],
        "tfrl.ppg.agent": ["PPG"],
        "tfrl.ppg.config": ["ModelBasedPPGConfig", "PPGConfig"],
        "tfrl.ppg.model_based": ["ModelBasedPPG"],
        "tfrl.collection.logs": ["collect", "from_minari"],
        "tfrl.problems": ["ControlProblem"],
        "tfrl.replay": ["Memory", "PrioritizedMemory", "Reservoir"],
        "tfrl.evaluation.callbacks": ["PeriodicEvaluation"],
        "tfrl.runs.stopping": ["StopAtScore"],
        "tfrl.engine.cluster": ["multi_worker_strategy"],
        "tfrl.evaluation.episodes": ["Evaluation", "evaluate"],
        "tfrl.evaluation.exploitability": ["exploitability", "nash_conv"],
        "tfrl.trpo.agent": ["TRPO"],
        "tfrl.trpo.config": ["TRPOConfig"],
    },
)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
