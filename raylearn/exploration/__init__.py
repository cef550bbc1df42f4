"""Exploration strategies, written once for NumPy, PyTorch and TensorFlow."""

from raylearn.exploration.base import Exploration, make_exploration
from raylearn.exploration.distributions import (
    Categorical,
    DiagonalGaussian,
    Distribution,
    MultiCategorical,
    TupleDistribution,
)
from raylearn.exploration.epsilon_greedy import EpsilonGreedy
from raylearn.exploration.ez_greedy import EzGreedy
from raylearn.exploration.frameworks import Framework
from raylearn.exploration.gaussian_noise import GaussianNoise
from raylearn.exploration.ornstein_uhlenbeck import OrnsteinUhlenbeck
from raylearn.exploration.parameter_noise import ParameterNoise
from raylearn.exploration.per_worker_epsilon_greedy import PerWorkerEpsilonGreedy
from raylearn.exploration.random import Random
from raylearn.exploration.rnd import RandomNetworkDistillation
from raylearn.exploration.soft_q import SoftQ
from raylearn.exploration.stochastic_sampling import StochasticSampling
from raylearn.settings.schedules import Scheduled

__all__ = [
    "Categorical",
    "DiagonalGaussian",
    "Distribution",
    "EpsilonGreedy",
    "Exploration",
    "EzGreedy",
    "Framework",
    "GaussianNoise",
    "MultiCategorical",
    "OrnsteinUhlenbeck",
    "ParameterNoise",
    "PerWorkerEpsilonGreedy",
    "Random",
    "RandomNetworkDistillation",
    "Scheduled",
    "SoftQ",
    "StochasticSampling",
    "TupleDistribution",
    "make_exploration",
]
