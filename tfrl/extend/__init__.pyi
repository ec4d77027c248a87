from .agent import Agent as Agent, Parts as Parts
from .bases.env_agent import EnvAgent as EnvAgent
from .bases.game_agent import GameAgent as GameAgent
from .bases.replay_agent import ReplayAgent as ReplayAgent
from .config import EnvConfig as EnvConfig, GameConfig as GameConfig, ProblemConfig as ProblemConfig
from .gathered.problem_agent import ProblemAgent as ProblemAgent
from .gathered.settings import (
    Activation as Activation,
    BatchSize as BatchSize,
    Capacity as Capacity,
    Count as Count,
    Fraction as Fraction,
    LayerSize as LayerSize,
    Natural as Natural,
    NonNegative as NonNegative,
    Positive as Positive,
    Range as Range,
    Settings as Settings,
    Sizes as Sizes,
    UpdateRate as UpdateRate,
    checked as checked,
)
from .gathered.tools import (
    Actions as Actions,
    AdjointSolver as AdjointSolver,
    Bundle as Bundle,
    CheckedGradient as CheckedGradient,
    DiscreteActions as DiscreteActions,
    Distributed as Distributed,
    Encoder as Encoder,
    Ensemble as Ensemble,
    EnsembleSteps as EnsembleSteps,
    Estimate as Estimate,
    GameBatch as GameBatch,
    GameTransition as GameTransition,
    LoggedSteps as LoggedSteps,
    LogKind as LogKind,
    LoopKind as LoopKind,
    LoopScales as LoopScales,
    Mean as Mean,
    Metrics as Metrics,
    PreloadedRows as PreloadedRows,
    ProblemKind as ProblemKind,
    RewardNormalizer as RewardNormalizer,
    Scales as Scales,
    Schedule as Schedule,
    StoredNest as StoredNest,
    TargetNetwork as TargetNetwork,
    TaskSpec as TaskSpec,
    Trainer as Trainer,
    Transition as Transition,
    Tuning as Tuning,
    Window as Window,
    first_tuning as first_tuning,
    loop_scales as loop_scales,
    problem_scales as problem_scales,
    unwatched as unwatched,
)
from .rounds import Round as Round
