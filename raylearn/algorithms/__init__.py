"""The built-in algorithms, and what one of your own is made of. See docs/own-algorithm.md."""

from raylearn.algorithms.a3c.algorithm import A3C
from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.cautious.algorithm import Cautious
from raylearn.algorithms.dqn.algorithm import DQN
from raylearn.algorithms.impala.algorithm import IMPALA
from raylearn.algorithms.ppo.algorithm import PPO
from raylearn.algorithms.queued import Queued
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sac.algorithm import SAC
from raylearn.learning.batches import Steps, Trajectories, Transitions
from raylearn.learning.engine import Limit, TargetNetwork
from raylearn.learning.equations import Estimates, vtrace
from raylearn.learning.loss import Losses, Network, TrajectoryLoss, TransitionLoss, takes_tensors
from raylearn.models.heads import ActorCriticHead, CategoricalCriticHead, QHead, TwinCriticHead
from raylearn.models.predictions import Prediction
from raylearn.settings.base import Settings
from raylearn.settings.schedules import Scheduled

__all__ = [
    "A3C",
    "DQN",
    "IMPALA",
    "PPO",
    "SAC",
    "ActorCriticHead",
    "Algorithm",
    "CategoricalCriticHead",
    "Cautious",
    "Estimates",
    "Facts",
    "Limit",
    "Losses",
    "Network",
    "Prediction",
    "QHead",
    "Queued",
    "Replayed",
    "Scheduled",
    "Settings",
    "Steps",
    "TargetNetwork",
    "Trajectories",
    "TrajectoryLoss",
    "TransitionLoss",
    "Transitions",
    "TwinCriticHead",
    "takes_tensors",
    "vtrace",
]
