"""Making environments, and stepping many at once."""

from raylearn.core.errors import EnvError
from raylearn.envs.factory import make_env
from raylearn.envs.simulation import Simulation
from raylearn.envs.vector import make_vector_env
from raylearn.envs.vector.hosted import VectorEnv

__all__ = ["EnvError", "Simulation", "VectorEnv", "make_env", "make_vector_env"]
