"""Reading values from a model's outputs, in any framework."""

import numpy as np

from raylearn.exploration.distributions import ILLEGAL
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.models.spec import Head


def q_values(head: Head, outputs: Tensor, mask: Tensor = None) -> Tensor:
    """Illegal actions get a hugely negative value, and stay out of the dueling mean."""
    ops = framework_of(outputs)
    q = outputs
    if head == "dueling_q":  # Q = V + A − mean A (Wang et al. 2016, eq. 9)
        advantages = outputs[:, :-1]
        if mask is None:
            mean = ops.sum(advantages) / advantages.shape[-1]
        else:
            mean = ops.sum(ops.where(mask, advantages, 0.0)) / ops.sum(ops.to_float(mask))
        q = advantages + (outputs[:, -1] - mean)[:, None]
    return q if mask is None else ops.where(mask, q, ILLEGAL)


def state_values(head: Head, outputs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return outputs[:, -1] if head == "actor_critic" else q_values(head, outputs, mask).max(1)
