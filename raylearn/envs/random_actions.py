"""Legal actions that no model has chosen."""

import numpy as np

from raylearn.core import nest
from raylearn.exploration.distributions import from_outputs
from raylearn.spaces.actions import ActionSpec


def random_actions(
    actions: ActionSpec, rows: int, mask: np.ndarray | None, generator: np.random.Generator
) -> nest.Nest:
    """Legal actions of `actions.model_space`, with reals in [-1, 1]."""
    outputs = generator.uniform(-1, 1, (rows, actions.policy_width)).astype(np.float32)
    return from_outputs(actions.model_space, outputs, mask, "numpy").mode()


def any_legal_actions(actions: ActionSpec, rows: int, mask: np.ndarray | None) -> nest.Nest:
    """Actions in the env's own types, for copies that have to step though nobody plays them."""
    outputs = np.zeros((rows, actions.policy_width), np.float32)
    return actions.to_env(from_outputs(actions.model_space, outputs, mask).mode())
