"""The derivative of `DQNLoss`, for the compiled path."""

import math
from typing import NamedTuple

import numpy as np

from raylearn.algorithms.dqn.loss import LOWEST_LOG_POLICY
from raylearn.learning.batches import TeachingTerms, Transitions
from raylearn.learning.compiled.engine import Kernel
from raylearn.learning.compiled.minibatches import HeldInputs, Minibatch, legal_actions
from raylearn.models.compiled.loops import f32, in_place, take_rows
from raylearn.models.heads import QHead


class _Outputs(NamedTuple):
    online: np.ndarray
    evaluator: np.ndarray
    """The target network's, at the next observations."""
    selector: np.ndarray
    """The outputs that choose the next action."""
    previous: np.ndarray
    """With Munchausen: the target network's, at the first observations."""


class _Batch(NamedTuple):
    """Arrays with a row for each transition, and the loss's settings."""

    dueling: bool
    legal_tm1: np.ndarray
    a_tm1: np.ndarray
    r_t: np.ndarray
    discount_t: np.ndarray
    legal_t: np.ndarray
    weights: np.ndarray
    teaching_weights: np.ndarray
    margins: np.ndarray
    value_limit: float
    double: bool
    huber_delta: float
    quantiles: int
    munchausen: bool
    tau: float
    alpha: float
    lowest_log_policy: float


@in_place
def _q_value(outputs: np.ndarray, legal: np.ndarray, action: int, dueling: bool) -> float:
    if not dueling:
        return outputs[action]
    total, count = f32(0), f32(0)
    for other in range(len(legal)):
        total += outputs[other] * legal[other]
        count += legal[other]
    return outputs[action] + outputs[len(legal)] - total / count


@in_place
def _best_action(outputs: np.ndarray, legal: np.ndarray) -> int:
    best, highest = 0, f32(-np.inf)
    for action in range(len(legal)):
        # No CPU could predict a branch on this flag, so the next lines are written to compile without one.
        is_better = legal[action] & (outputs[action] > highest)
        best += is_better * (action - best)
        highest = outputs[action] if is_better else highest
    return best


@in_place
def _soft_margin(outputs: np.ndarray, legal: np.ndarray, best: int, tau: float) -> float:
    """The soft value, less the best Q-value."""
    total = f32(0)
    for action in range(len(legal)):
        if legal[action]:
            total += np.exp(f32((outputs[action] - outputs[best]) / tau))
    return tau * np.log(total)


@in_place
def _munchausen_bonus(outputs: np.ndarray, legal: np.ndarray, action: int, batch: _Batch) -> float:
    best = _best_action(outputs, legal)
    gap = outputs[action] - outputs[best] - _soft_margin(outputs, legal, best, batch.tau)
    return batch.alpha * max(gap, batch.tau * batch.lowest_log_policy)


@in_place
def _margin_loss(
    outputs: np.ndarray, legal: np.ndarray, action: int, margin: float, share: float, d_outputs: np.ndarray
) -> float:
    """Returns one row's margin loss. A difference of Q-values is that of the advantages."""
    rival, excess = action, 0.0
    for other in range(len(legal)):
        if legal[other] and other != action and outputs[other] + margin - outputs[action] > excess:
            rival, excess = other, outputs[other] + margin - outputs[action]
    d_outputs[rival] += share
    d_outputs[action] -= share
    return share * excess


@in_place
def _pinball(
    quantiles: np.ndarray, r_t: float, discount_t: float, later: np.ndarray, share: float, d_quantiles: np.ndarray
) -> float:
    """Returns one row's quantile regression loss, and writes its derivative to `d_quantiles`."""
    count = len(quantiles)
    loss = f32(0)
    for i in range(count):
        level = f32((i + 0.5) / count)
        slope = f32(0)
        for j in range(count):
            error = r_t + discount_t * later[j] - quantiles[i]
            weight = level - f32(error < 0)
            loss += weight * error
            slope += weight
        d_quantiles[i] = -share * slope / count**2
    return share * float(loss) / count**2


@in_place
def _differentiate(
    online: np.ndarray,
    evaluator: np.ndarray,
    selector: np.ndarray,
    previous: np.ndarray,
    batch: _Batch,
    rows: np.ndarray,
    errors: np.ndarray,
    d_outputs: np.ndarray,
) -> tuple[float, float]:
    """Adds the derivative by `online` to `d_outputs`. Returns the loss and the mean Q-value."""
    dueling = batch.dueling
    loss = mean_q = 0.0
    for row, item in enumerate(rows):
        legal, next_legal = batch.legal_tm1[item], batch.legal_t[item]
        action, r_t, discount_t = batch.a_tm1[item], batch.r_t[item], batch.discount_t[item]
        share = batch.weights[item] / len(rows)
        a_t = _best_action(selector[row], next_legal)
        q_t = _q_value(evaluator[row], next_legal, a_t, dueling)
        goal = r_t + discount_t * min(max(q_t, -f32(batch.value_limit)), f32(batch.value_limit))
        if batch.munchausen:
            goal += discount_t * _soft_margin(evaluator[row], next_legal, a_t, batch.tau)
            goal += _munchausen_bonus(previous[row], legal, action, batch)
        q_tm1 = _q_value(online[row], legal, action, dueling)
        error = goal - q_tm1
        errors[item] = error
        quadratic = min(abs(error), batch.huber_delta)
        loss += share * quadratic * (abs(error) - 0.5 * quadratic)
        mean_q += q_tm1 / len(rows)
        d_q = -share * math.copysign(quadratic, error)
        d_outputs[row, action] = d_q
        if dueling:
            d_outputs[row, len(legal)] = d_q
            count = 0
            for other in range(len(legal)):
                count += legal[other]
            for other in range(len(legal)):
                d_outputs[row, other] -= d_q / count * legal[other]
        teaching_share = share * batch.teaching_weights[item]
        if teaching_share > 0:
            loss += _margin_loss(online[row], legal, action, batch.margins[item], teaching_share, d_outputs[row])
        if batch.quantiles:
            first = len(legal) + int(dueling)  # the quantiles follow the actions' outputs and the state's value
            later = evaluator[row, first + a_t * batch.quantiles :]
            own = slice(first + action * batch.quantiles, first + (action + 1) * batch.quantiles)
            loss += _pinball(online[row][own], r_t, discount_t, later, share, d_outputs[row][own])
    return loss, mean_q


class DQNKernel(Kernel):
    METRICS = ("loss", "q")
    _batch: _Batch
    _before: HeldInputs
    _after: HeldInputs
    _times: np.ndarray | None
    """With sequences: the time of each row's observation. It is None for single transitions."""
    _next_times: np.ndarray

    def hold(self, batch: Transitions, step: int) -> None:
        head = self.online.spec.head
        assert isinstance(head, QHead)
        settings = self.settings
        before, after = batch.observations, batch.next_observations
        self._before = HeldInputs(self.online, before)
        self._times = before.times
        if before.times is None or after.times is None:
            self._after = HeldInputs(self.online, after)
            legal_tm1 = legal_actions(self.online, before)
            legal_t = legal_actions(self.online, after)
        else:
            self._next_times = after.times
            legal = legal_actions(self.online, before)
            legal_tm1 = legal[_picks(before.times, before.sequences)]
            legal_t = legal[_picks(after.times, before.sequences)]
        teaching = batch.teaching or TeachingTerms(weights=np.zeros(before.rows), margins=np.zeros(before.rows))
        value_limit = math.inf
        if batch.value_limit is not None:
            value_limit = float(batch.value_limit)
        self._batch = _Batch(
            dueling=head.dueling,
            legal_tm1=legal_tm1,
            # Copies, since numba would compile again for read-only arrays.
            a_tm1=batch.actions.astype(np.int64),
            r_t=batch.returns.astype(np.float32),
            discount_t=batch.discounts.astype(np.float32),
            legal_t=legal_t,
            weights=batch.weights.astype(np.float32),
            teaching_weights=teaching.weights.astype(np.float32),
            margins=teaching.margins.astype(np.float32),
            value_limit=value_limit,
            double=settings.double and not settings.munchausen,
            huber_delta=settings.huber_delta or math.inf,
            quantiles=head.quantiles or 0,
            munchausen=settings.munchausen,
            tau=settings.munchausen_temperature,
            alpha=settings.munchausen_share,
            lowest_log_policy=LOWEST_LOG_POLICY,
        )

    def differentiate(self, sequences: np.ndarray) -> tuple[float, ...]:
        before = self._before.take(sequences)
        if self._times is None:
            outputs = self._of_transitions(before, self._after.take(sequences))
        else:
            outputs = self._of_sequences(before, self._times, len(sequences))
        d_outputs = np.zeros(outputs.evaluator.shape, np.float32)
        loss, mean_q = _differentiate(*outputs, self._batch, before.rows, self.errors, d_outputs)
        self.online.backward(d_outputs)
        return loss, mean_q

    def _of_transitions(self, before: Minibatch, after: Minibatch) -> _Outputs:
        # A network keeps the activations of its latest pass, so the pass that is trained comes last.
        evaluator = selector = previous = after.through(self.target)
        if self._batch.double:
            selector = after.through(self.online)
        if self._batch.munchausen:
            previous = before.through(self.target)
        return _Outputs(online=before.through(self.online), evaluator=evaluator, selector=selector, previous=previous)

    def _of_sequences(self, minibatch: Minibatch, times: np.ndarray, count: int) -> _Outputs:
        """Only padding is picked from another time than its own, and that has no gradient."""
        now = _picks(times[minibatch.rows], count)
        later = _picks(self._next_times[minibatch.rows], count)
        by_target = minibatch.through(self.target)
        by_online = minibatch.through(self.online)
        evaluator = selector = take_rows(by_target, later)
        if self._batch.double:
            selector = take_rows(by_online, later)
        return _Outputs(
            online=take_rows(by_online, now), evaluator=evaluator, selector=selector, previous=take_rows(by_target, now)
        )


def _picks(times: np.ndarray, sequences: int) -> np.ndarray:
    """For each row of [time, sequence], the row of the same sequence at `times`."""
    return (times.reshape(-1, sequences) * sequences + np.arange(sequences)).ravel()
