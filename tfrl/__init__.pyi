from . import bdq as bdq, envs as envs, extend as extend, games as games, math as math, ppg as ppg, problems as problems
from .agents.bdq.agent import BDQ as BDQ
from .agents.bdq.config import BDQConfig as BDQConfig
from .agents.exploiting import (
    PeriodicExploitability as PeriodicExploitability,
    approximate_exploitability as approximate_exploitability,
)
from .agents.nfsp.agent import NFSP as NFSP
from .agents.nfsp.config import NFSPConfig as NFSPConfig
from .agents.ppg.agent import PPG as PPG
from .agents.ppg.config import ModelBasedPPGConfig as ModelBasedPPGConfig, PPGConfig as PPGConfig
from .agents.ppg.model_based import ModelBasedPPG as ModelBasedPPG
from .agents.trpo.agent import TRPO as TRPO
from .agents.trpo.config import TRPOConfig as TRPOConfig
from .core.devices.cluster import multi_worker_strategy as multi_worker_strategy
from .core.errors import (
    CheckpointError as CheckpointError,
    NonFiniteError as NonFiniteError,
    SolverError as SolverError,
)
from .data.logs.from_table import from_table as from_table
from .data.noise import OrnsteinUhlenbeck as OrnsteinUhlenbeck
from .data.replay import Memory as Memory, PrioritizedMemory as PrioritizedMemory, Reservoir as Reservoir
from .envs.offline.estimate import ValueEstimate as ValueEstimate, estimate_value as estimate_value
from .extend.callbacks import PeriodicEvaluation as PeriodicEvaluation
from .extend.collect import collect as collect, from_minari as from_minari
from .extend.evaluation import evaluate as evaluate
from .extend.runs.stopping import StopAtScore as StopAtScore
from .games.exploitability import exploitability as exploitability, nash_conv as nash_conv
from .policies.evaluation import Evaluation as Evaluation
from .policies.normalizer import RunningNormalizer as RunningNormalizer
from .policies.policy import Policy as Policy, load_policy as load_policy
from .problems import ControlLoop as ControlLoop, ControlProblem as ControlProblem, analyze as analyze
from .problems.identification.identify import identify as identify, load_model as load_model

__version__: str
