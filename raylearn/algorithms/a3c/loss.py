"""The actor-critic gradient, on either path."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Rollout
from raylearn.exploration.distributions import from_outputs
from raylearn.models.network import Network
from raylearn.models.spec import ModelSpec

if TYPE_CHECKING:
    from raylearn.models.compiled.perceptron import Perceptron
    from raylearn.models.model import Model


class Lesson(NamedTuple):
    rollout: Rollout
    first_state: np.ndarray | None
    advantages: np.ndarray
    targets: np.ndarray
    value_weight: float
    entropy_weight: float


Outcome = tuple[np.ndarray, float, float, float]
"""The gradient, then the means of the policy loss, the squared value error and the entropy."""


def gradient_function(spec: ModelSpec, network: Network) -> Callable[[Lesson], Outcome]:
    """Differentiates at whatever weights `network` holds."""
    concrete: Any = network
    return _compiled(spec, concrete) if spec.is_compiled else lambda lesson: _with_torch(concrete.model, lesson)


def _compiled(spec: ModelSpec, perceptron: "Perceptron") -> Callable[[Lesson], Outcome]:
    from raylearn.models.compiled.actor_critic import actor_critic_gradient

    model = (perceptron.layout, perceptron.value_layout, perceptron.tanh, np.array(spec.actions.sizes, np.int64))

    def gradient(lesson: Lesson) -> Outcome:
        observations = lesson.rollout.observations
        inputs = (perceptron.features(observations), perceptron.legal(observations))
        arrays = (*inputs, *spec.actions.split(lesson.rollout.actions), lesson.advantages, lesson.targets)
        return actor_critic_gradient(perceptron.parameters, model, arrays, lesson.value_weight, lesson.entropy_weight)

    shapes = [(1, spec.observations.feature_width), (1, spec.actions.logits), (1, len(spec.actions.sizes))]
    kinds = [np.float32, np.bool_, np.int64, np.float32, np.float32, np.float32]
    blank: Any = tuple(map(np.zeros, [*shapes, (1, spec.actions.reals), (1,), (1,)], kinds))
    actor_critic_gradient(perceptron.parameters, model, blank, 0.0, 0.0)  # compile now
    return gradient


def _with_torch(model: "Model", lesson: Lesson) -> Outcome:
    from raylearn.models.model import to_tensor, to_tensors

    rollout, actions = lesson.rollout, model.spec.actions
    state = ended = None
    if lesson.first_state is not None:
        state = to_tensor(lesson.first_state.copy())
        ended = to_tensor(rollout.ended).view(-1, len(state))
    outputs, _ = model(to_tensors(rollout.observations), state, ended)
    mask = actions.mask(rollout.observations)
    policy = from_outputs(actions.model_space, outputs, None if mask is None else to_tensor(mask))
    log_probs = policy.log_prob(nest.map_leaves(to_tensor, rollout.actions))
    policy_loss = -(to_tensor(lesson.advantages) * log_probs).mean()
    value_loss = (to_tensor(lesson.targets) - outputs[:, -1]).square().mean()
    entropy = policy.entropy().mean()
    loss = policy_loss + lesson.value_weight * value_loss - lesson.entropy_weight * entropy
    return model.gradient(loss).numpy(), policy_loss.item(), value_loss.item(), entropy.item()
