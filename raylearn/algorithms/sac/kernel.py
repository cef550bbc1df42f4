"""The derivative of `SACLoss`, for the compiled path."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raylearn.exploration.distributions import HIGHEST_LOG_STD, LOWEST_LOG_STD
from raylearn.learning.batches import Transitions
from raylearn.learning.compiled.engine import Kernel
from raylearn.models.compiled.encoders import Features, NetworkInputs
from raylearn.models.compiled.loops import compiled, f32, in_place, take_rows
from raylearn.models.predictions import TEMPERATURE_SPEED

_LOG_STD_RANGE = HIGHEST_LOG_STD - LOWEST_LOG_STD
_LOG_PROB_OFFSET = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)  # the Gaussian's, and that of log(1 − tanh²u)


class _Batch(NamedTuple):
    """Arrays with a row for each transition, and the loss's settings."""

    a_tm1: np.ndarray
    noise_tm1: np.ndarray
    r_t: np.ndarray
    discount_t: np.ndarray
    noise_t: np.ndarray
    weights: np.ndarray
    value_limit: float
    target_entropy: float
    policy_weight: float


class _Draw(NamedTuple):
    actions: np.ndarray
    log_probs: np.ndarray
    shifts: np.ndarray
    """The noise, multiplied by the standard deviation."""


class _CriticSums(NamedTuple):
    loss: float
    q: float
    value_loss: float


class _PolicySums(NamedTuple):
    loss: float
    temperature_loss: float
    entropy: float


@compiled
def _odds(output: float) -> float:
    """As in `SquashedGaussian`: log σ = lowest + range / (1 + odds)."""
    return -HIGHEST_LOG_STD / LOWEST_LOG_STD * np.exp(min(max(-output, -60.0), 60.0))


@compiled
def _draw(outputs: np.ndarray, noise: np.ndarray) -> _Draw:
    count, reals = noise.shape
    actions, shifts, log_probs = np.empty_like(noise), np.empty_like(noise), np.zeros(count, np.float32)
    for row in range(count):
        for real in range(reals):
            log_std = f32(LOWEST_LOG_STD + _LOG_STD_RANGE / (1 + _odds(outputs[row, reals + real])))
            shifts[row, real] = np.exp(log_std) * noise[row, real]
            u = outputs[row, real] + shifts[row, real]
            decay = np.exp(f32(-2) * abs(u))
            actions[row, real] = math.copysign((1 - decay) / (1 + decay), u)
            log_probs[row] += 2 * (abs(u) + np.log(f32(1) + decay)) - 0.5 * noise[row, real] ** 2 - log_std
        log_probs[row] -= reals * _LOG_PROB_OFFSET
    return _Draw(actions, log_probs, shifts)


@compiled
def _goals(q_t: np.ndarray, log_probs: np.ndarray, batch: _Batch, rows: np.ndarray, alpha: float) -> np.ndarray:
    goals = np.empty(len(rows), np.float32)
    for row, item in enumerate(rows):
        within_reach = min(max(q_t[row, 0], -batch.value_limit), batch.value_limit)
        v_t = within_reach - alpha * (log_probs[row] + batch.target_entropy)
        goals[row] = batch.r_t[item] + batch.discount_t[item] * v_t
    return goals


@in_place
def _critic_loss(
    q_tm1: np.ndarray, goals: np.ndarray, weights: np.ndarray, rows: np.ndarray, errors: np.ndarray
) -> _CriticSums:
    """Returns one critic's loss. Its outputs become their derivatives, and half its error is added to the errors."""
    loss = mean_q = value_loss = 0.0
    for row, item in enumerate(rows):
        error = goals[row] - q_tm1[row, 0]
        errors[item] += abs(error) / 2
        loss += 0.5 * weights[item] * error**2 / len(rows)
        value_loss += 0.5 * error**2 / len(rows)
        mean_q += q_tm1[row, 0] / len(rows)
        q_tm1[row, 0] = -weights[item] * error / len(rows)
    return _CriticSums(loss, mean_q, value_loss)


@in_place
def _policy_loss(
    outputs: np.ndarray, drawn: _Draw, q: np.ndarray, slopes: np.ndarray, batch: _Batch, rows: np.ndarray, alpha: float
) -> _PolicySums:
    """The outputs are replaced with their derivatives. The last `slopes` are those of q by the actions."""
    reals = drawn.actions.shape[1]
    policy_loss = temperature_loss = entropy = 0.0
    for row, item in enumerate(rows):
        share, log_prob = batch.policy_weight * batch.weights[item] / len(rows), drawn.log_probs[row]
        policy_loss += share * (alpha * log_prob - q[row, 0])
        temperature_loss -= share * alpha * (log_prob + batch.target_entropy)
        entropy -= log_prob / len(rows)
        for real in range(reals):
            action = drawn.actions[row, real]
            d_u = share * (2 * alpha * action - slopes[row, real - reals] * (1 - action * action))
            d_log_std, odds = d_u * drawn.shifts[row, real] - share * alpha, _odds(outputs[row, reals + real])
            outputs[row, real] = d_u
            outputs[row, reals + real] = d_log_std * _LOG_STD_RANGE * odds / (1 + odds) ** 2
    return _PolicySums(policy_loss, temperature_loss, entropy)


class SACKernel(Kernel):
    METRICS = ("loss", "q", "value_loss", "entropy", "entropy_weight")
    _batch: _Batch
    _take_before: Callable[[np.ndarray], NetworkInputs]
    _take_after: Callable[[np.ndarray], NetworkInputs]

    def hold(self, batch: Transitions, step: int) -> None:
        assert batch.noise is not None
        self._take_before = self.online.encoder.hold(batch.observations.leaves)
        self._take_after = self.online.encoder.hold(batch.next_observations.leaves)
        self._batch = _Batch(
            # Copies, since numba would compile again for read-only or strided arrays.
            a_tm1=batch.actions.astype(np.float32, "C"),
            noise_tm1=batch.noise[:, 0].copy(),
            r_t=batch.returns.astype(np.float32),
            discount_t=batch.discounts.astype(np.float32),
            noise_t=batch.noise[:, 1].copy(),
            weights=batch.weights.astype(np.float32),
            value_limit=math.inf if batch.value_limit is None else float(batch.value_limit),
            target_entropy=self.settings.target_entropy * batch.actions.shape[1],
            policy_weight=float(batch.policy_weight),
        )

    def differentiate(self, sequences: np.ndarray) -> tuple[float, ...]:
        online, rows = self.online, sequences
        alpha = self.settings.initial_temperature * float(np.exp(TEMPERATURE_SPEED * online.free[0]))
        goals = self._goals(rows, alpha)
        encoded = online.encoder.forward(self._take_before(rows))
        first, second = self._train_critics(encoded, rows, goals)
        policy = self._train_policy(encoded, rows, alpha)
        online.encoder.backward(encoded)
        online.d_free[0] = TEMPERATURE_SPEED * policy.temperature_loss
        loss = first.loss + second.loss + policy.loss + policy.temperature_loss
        return loss, (first.q + second.q) / 2, first.value_loss + second.value_loss, policy.entropy, alpha

    def _goals(self, rows: np.ndarray, alpha: float) -> np.ndarray:
        online, target, seen = self.online, self.target, self._take_after(rows)
        drawn = _draw(online.trunk.forward(online.encoder.forward(seen)), take_rows(self._batch.noise_t, rows))
        judged = target.encoder.with_actions(target.encoder.forward(seen), drawn.actions)
        first, second = (critic.forward(judged) for critic in target.values)
        return _goals(np.minimum(first, second), drawn.log_probs, self._batch, rows, alpha)

    def _train_critics(self, encoded: Features, rows: np.ndarray, goals: np.ndarray) -> list[_CriticSums]:
        judged, sums = self.online.encoder.with_actions(encoded, take_rows(self._batch.a_tm1, rows)), []
        self.errors[rows] = 0
        for critic in self.online.values:
            q_tm1 = critic.forward(judged)
            sums.append(_critic_loss(q_tm1, goals, self._batch.weights, rows, self.errors))
            critic.backward(q_tm1)
        return sums

    def _train_policy(self, encoded: Features, rows: np.ndarray, alpha: float) -> _PolicySums:
        online, (first, second) = self.online, self.online.values
        outputs = online.trunk.forward(online.encoder.detached(encoded))
        drawn = _draw(outputs, take_rows(self._batch.noise_tm1, rows))
        judged = online.encoder.with_actions(encoded, drawn.actions)
        first_q, second_q = first.forward(judged), second.forward(judged)
        is_first_lower = (first_q <= second_q).astype(np.float32)
        by_second = second.backward(1 - is_first_lower, trains=False)
        slopes = first.backward(is_first_lower, trains=False) + by_second
        sums = _policy_loss(outputs, drawn, np.minimum(first_q, second_q), slopes, self._batch, rows, alpha)
        online.trunk.backward(outputs)
        return sums
