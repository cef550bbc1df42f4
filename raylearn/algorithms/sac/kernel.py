"""The derivative of `SACLoss`, for the compiled path."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from raylearn.exploration.distributions import HIGHEST_LOG_STD, LOWEST_LOG_STD
from raylearn.learning.batches import Transitions
from raylearn.learning.compiled.engine import Kernel
from raylearn.learning.loss import Loss
from raylearn.models.compiled.encoders import Features, NetworkInputs
from raylearn.models.compiled.loops import compiled, f32, in_place, take_rows
from raylearn.models.compiled.network import CompiledNetwork
from raylearn.models.predictions import TEMPERATURE_SPEED

_LOG_STD_RANGE = f32(HIGHEST_LOG_STD - LOWEST_LOG_STD)
_ODDS_AT_ZERO = f32(-HIGHEST_LOG_STD / LOWEST_LOG_STD)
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
    shift_slopes: np.ndarray
    """The derivative of σ·noise by the output that log σ comes from."""
    log_std_slopes: np.ndarray
    """That of log σ."""


class _CriticSums(NamedTuple):
    loss: float
    q: float
    value_loss: float


class _PolicySums(NamedTuple):
    loss: float
    temperature_loss: float
    entropy: float


@compiled
def _draw(outputs: np.ndarray, noise: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the fields of a `_Draw`. As in `SquashedGaussian`, log σ = lowest + range / (1 + odds)."""
    shape = len(rows), noise.shape[1]
    actions = np.empty(shape, np.float32)
    log_probs = np.zeros(len(rows), np.float32)
    shift_slopes, log_std_slopes = np.empty_like(actions), np.empty_like(actions)
    for row, item in enumerate(rows):
        for real in range(shape[1]):
            odds = _ODDS_AT_ZERO * np.exp(min(max(-outputs[row, shape[1] + real], f32(-60)), f32(60)))
            share = f32(1) / (f32(1) + odds)
            log_std = f32(LOWEST_LOG_STD) + _LOG_STD_RANGE * share
            z = noise[item, real]
            shift = np.exp(log_std) * z
            log_std_slopes[row, real] = _LOG_STD_RANGE * share * (odds * share)
            shift_slopes[row, real] = shift * log_std_slopes[row, real]
            u = outputs[row, real] + shift
            decay = np.exp(f32(-2) * abs(u))  # this one exponential gives both tanh u and log(1 − tanh²u)
            actions[row, real] = math.copysign((f32(1) - decay) / (f32(1) + decay), u)
            log_probs[row] += 2 * (abs(u) + np.log(f32(1) + decay)) - 0.5 * z * z - log_std
        log_probs[row] -= shape[1] * _LOG_PROB_OFFSET
    return actions, log_probs, shift_slopes, log_std_slopes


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
) -> tuple[float, float, float]:
    """Returns one critic's `_CriticSums`. Its outputs become their derivatives, and half its error is added to the
    errors."""
    loss = mean_q = value_loss = 0.0
    for row, item in enumerate(rows):
        error = goals[row] - q_tm1[row, 0]
        errors[item] += abs(error) / 2
        loss += 0.5 * weights[item] * error**2 / len(rows)
        value_loss += 0.5 * error**2 / len(rows)
        mean_q += q_tm1[row, 0] / len(rows)
        q_tm1[row, 0] = -weights[item] * error / len(rows)
    return loss, mean_q, value_loss


@in_place
def _policy_loss(
    outputs: np.ndarray, drawn: _Draw, q: np.ndarray, slopes: np.ndarray, batch: _Batch, rows: np.ndarray, alpha: float
) -> tuple[float, float, float]:
    """Returns the `_PolicySums`. The outputs are replaced with their derivatives. The last `slopes` are those of q by
    the actions."""
    reals = drawn.actions.shape[1]
    policy_loss = temperature_loss = entropy = 0.0
    for row, item in enumerate(rows):
        share = batch.policy_weight * batch.weights[item] / len(rows)
        log_prob = drawn.log_probs[row]
        policy_loss += share * (alpha * log_prob - q[row, 0])
        temperature_loss -= share * alpha * (log_prob + batch.target_entropy)
        entropy -= log_prob / len(rows)
        for real in range(reals):
            action = drawn.actions[row, real]
            d_u = share * (2 * alpha * action - slopes[row, real - reals] * (1 - action * action))
            outputs[row, real] = d_u
            from_entropy = share * alpha * drawn.log_std_slopes[row, real]
            outputs[row, reals + real] = d_u * drawn.shift_slopes[row, real] - from_entropy
    return policy_loss, temperature_loss, entropy


class SACKernel(Kernel):
    """The critics' loss and the policy's reach different weights, so two threads can differentiate them at once."""

    METRICS = ("loss", "q", "value_loss", "entropy", "entropy_weight")
    _batch: _Batch
    _take_before: Callable[[np.ndarray], NetworkInputs]
    _take_after: Callable[[np.ndarray], NetworkInputs]

    def __init__(self, online: CompiledNetwork, target: CompiledNetwork, loss: Loss[Any], threads: int) -> None:
        super().__init__(online, target, loss, threads)
        self._second_thread: ThreadPoolExecutor | None = None
        self._for_policy = online
        if threads > 1:
            self._second_thread = ThreadPoolExecutor(1)
            # This network has the same weights, and activations of its own.
            self._for_policy = CompiledNetwork(online.spec, online.vectors)

    def hold(self, batch: Transitions, step: int) -> None:
        assert batch.noise is not None
        self._take_before = self.online.encoder.hold(batch.observations.leaves)
        self._take_after = self.online.encoder.hold(batch.next_observations.leaves)
        value_limit = math.inf
        if batch.value_limit is not None:
            value_limit = float(batch.value_limit)
        self._batch = _Batch(
            # Copies, since numba would compile again for read-only or strided arrays.
            a_tm1=batch.actions.astype(np.float32, "C"),
            noise_tm1=batch.noise[:, 0].copy(),
            r_t=batch.returns.astype(np.float32),
            discount_t=batch.discounts.astype(np.float32),
            noise_t=batch.noise[:, 1].copy(),
            weights=batch.weights.astype(np.float32),
            value_limit=value_limit,
            target_entropy=self.settings.target_entropy * batch.actions.shape[1],
            policy_weight=float(batch.policy_weight),
        )

    def differentiate(self, sequences: np.ndarray) -> tuple[float, ...]:
        online = self.online
        rows = sequences  # without memory, each sequence is one row
        alpha = self.settings.initial_temperature * float(np.exp(TEMPERATURE_SPEED * online.free[0]))
        # An encoder keeps the activations of its latest pass, which has to be the one that is trained.
        seen_after = self._take_after(rows)
        after = online.encoder.forward(seen_after)
        before = online.encoder.forward(self._take_before(rows))
        pending = None
        if self._second_thread is not None:
            pending = self._second_thread.submit(self._train_policy, before, rows, alpha)
        first, second = self._train_critics(before, rows, self._goals(seen_after, after, rows, alpha))
        if pending is None:
            policy = self._train_policy(before, rows, alpha)
        else:
            policy = pending.result()
        online.encoder.backward(before)
        online.d_free[0] = TEMPERATURE_SPEED * policy.temperature_loss
        loss = first.loss + second.loss + policy.loss + policy.temperature_loss
        return loss, (first.q + second.q) / 2, first.value_loss + second.value_loss, policy.entropy, alpha

    def _goals(self, seen: NetworkInputs, encoded: Features, rows: np.ndarray, alpha: float) -> np.ndarray:
        target = self.target
        actions, log_probs, *_ = _draw(self.online.trunk.forward(encoded), self._batch.noise_t, rows)
        judged = target.encoder.with_actions(target.encoder.forward(seen), actions)
        first, second = (critic.forward(judged) for critic in target.values)
        return _goals(np.minimum(first, second), log_probs, self._batch, rows, alpha)

    def _train_critics(self, encoded: Features, rows: np.ndarray, goals: np.ndarray) -> list[_CriticSums]:
        judged = self.online.encoder.with_actions(encoded, take_rows(self._batch.a_tm1, rows))
        sums = []
        self.errors[rows] = 0
        for critic in self.online.values:
            q_tm1 = critic.forward(judged)
            sums.append(_CriticSums(*_critic_loss(q_tm1, goals, self._batch.weights, rows, self.errors)))
            critic.backward(q_tm1)
        return sums

    def _train_policy(self, encoded: Features, rows: np.ndarray, alpha: float) -> _PolicySums:
        network = self._for_policy
        first, second = network.values
        outputs = network.trunk.forward(network.encoder.detached(encoded))
        drawn = _Draw(*_draw(outputs, self._batch.noise_tm1, rows))
        judged = network.encoder.with_actions(encoded, drawn.actions)
        first_q, second_q = first.forward(judged), second.forward(judged)
        is_first_lower = (first_q <= second_q).astype(np.float32)
        by_second = second.backward(1 - is_first_lower, trains=False)
        slopes = first.backward(is_first_lower, trains=False) + by_second
        sums = _policy_loss(outputs, drawn, np.minimum(first_q, second_q), slopes, self._batch, rows, alpha)
        network.trunk.backward(outputs)
        return _PolicySums(*sums)
