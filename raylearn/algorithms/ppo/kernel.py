"""The derivative of `PPOLoss`, for the compiled path."""

from typing import Any

import numpy as np

from raylearn.algorithms.ppo.loss import MAX_LOG_RATIO
from raylearn.learning.batches import Steps, StepSequences
from raylearn.learning.compiled.actor_critic import PolicyBatch, PolicyGradientKernel, evaluate, to_slopes
from raylearn.models.compiled.loops import compiled


@compiled
def _differentiate(
    outputs: np.ndarray, batch: PolicyBatch, rows: np.ndarray, clip: float, max_log_ratio: float
) -> tuple[float, ...]:
    evaluated = evaluate(outputs, batch, rows)
    d_log_probs = np.empty(len(rows), np.float32)
    policy_loss = kl = clip_share = 0.0
    for row, item in enumerate(rows):
        advantage = batch.advantages[item]
        log_ratio = min(evaluated.log_probs[row] - batch.acting_log_probs[item], max_log_ratio)
        ratio = np.exp(log_ratio)
        clipped_ratio = min(max(ratio, 1 - clip), 1 + clip)
        is_flat = clipped_ratio * advantage < ratio * advantage or log_ratio == max_log_ratio
        if is_flat:
            d_log_probs[row] = 0.0
        else:
            d_log_probs[row] = -ratio * advantage
        policy_loss -= min(ratio * advantage, clipped_ratio * advantage) / len(rows)
        kl += (ratio - 1 - log_ratio) / len(rows)
        clip_share += (ratio != clipped_ratio) / len(rows)
    value_loss = to_slopes(outputs, batch, rows, evaluated, d_log_probs)
    loss = policy_loss + batch.value_weight * value_loss - batch.entropy_weight * evaluated.entropy
    return loss, policy_loss, value_loss, evaluated.entropy, kl, clip_share


class PPOKernel(PolicyGradientKernel):
    METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_share")
    _clip: float

    def hold(self, batch: Steps[Any] | StepSequences, step: int) -> None:
        super().hold(batch, step)
        self._clip = self.settings.clip(step)

    def replace_with_slopes(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[float, ...]:
        return _differentiate(outputs, self.batch, rows, self._clip, MAX_LOG_RATIO)
