"""What an agent's algorithm is made of."""

from tfrl.core.averaging import WeightAverage as WeightAverage
from tfrl.core.devices.replicas import Distributed as Distributed
from tfrl.core.reports import Mean as Mean, Metrics as Metrics
from tfrl.core.spaces.actions import Actions as Actions, DiscreteActions as DiscreteActions
from tfrl.core.spaces.goals import GoalLayout as GoalLayout
from tfrl.core.state import StoredNest as StoredNest
from tfrl.core.storage.bundles import Bundle as Bundle
from tfrl.core.trainer import TargetNetwork as TargetNetwork, Trainer as Trainer
from tfrl.data.logs.preloaded import PreloadedRows as PreloadedRows
from tfrl.envs.collection.rollout import Transition as Transition
from tfrl.envs.goals.judge import GoalSteps as GoalSteps, Verdict as Verdict
from tfrl.envs.goals.tasks import GoalUse as GoalUse
from tfrl.envs.offline.kind import LogKind as LogKind
from tfrl.envs.offline.steps import LoggedSteps as LoggedSteps
from tfrl.games.batches import GameBatch as GameBatch
from tfrl.games.self_play import GameTransition as GameTransition
from tfrl.math.schedules import Schedule as Schedule
from tfrl.policies.encoder import Encoder as Encoder
from tfrl.policies.rewards import RewardNormalizer as RewardNormalizer
from tfrl.policies.task_spec import TaskSpec as TaskSpec
from tfrl.policies.teams.spec import TeamSpec as TeamSpec
from tfrl.problems.gradients.closed_loop import CheckedGradient as CheckedGradient, Window as Window
from tfrl.problems.kind import Estimate as Estimate, ProblemKind as ProblemKind
from tfrl.problems.learned.ensemble import Ensemble as Ensemble, EnsembleSteps as EnsembleSteps
from tfrl.problems.loops.kind import LoopKind as LoopKind
from tfrl.problems.loops.scales import LoopScales as LoopScales, loop_scales as loop_scales
from tfrl.problems.loops.tuning import Tuning as Tuning, first_tuning as first_tuning
from tfrl.problems.ode.switches.finding import unwatched as unwatched
from tfrl.problems.scales import Scales as Scales, problem_scales as problem_scales
from tfrl.problems.solver import AdjointSolver as AdjointSolver
