"""The equations that losses share, as pure functions."""

import math
from typing import NamedTuple

import numpy as np

from raylearn.core.jit import jit
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.learning.batches import Trajectories


class Estimates(NamedTuple):
    advantages: Tensor
    returns: Tensor
    """What the values should be."""


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """r + γ·V(x′), in any framework. The TD error is this less V(x)."""
    return rewards + discounts * next_values


def discounted_sums(x_t: Tensor, factor_t: Tensor) -> Tensor:
    """s_t = x_t + factor_t·s_{t+1} over [time, sequence], with one more row of zeros for the time after."""
    return _sums_by_steps(x_t, factor_t) if isinstance(x_t, np.ndarray) else _sums_by_doubling(x_t, factor_t)


@jit
def _sums_by_steps(x_t: np.ndarray, factor_t: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(x_t) + 1, x_t.shape[1]), np.float32)
    for t in range(len(x_t) - 1, -1, -1):
        for sequence in range(x_t.shape[1]):
            sums[t, sequence] = x_t[t, sequence] + factor_t[t, sequence] * sums[t + 1, sequence]
    return sums


def _sums_by_doubling(x_t: Tensor, factor_t: Tensor) -> Tensor:
    """Each pass doubles the steps that a sum spans, so a GPU needs few operations for a long sequence."""
    sums, span = x_t.new_zeros((len(x_t) + 1, x_t.shape[1])), 1
    sums[:-1] = x_t
    while span < len(x_t):
        sums[:-span] += factor_t * sums[span:]
        factor_t, span = factor_t[:-span] * factor_t[span:], 2 * span
    return sums


def vtrace(
    trajectories: Trajectories, lambda_: float = 1.0, rho: Tensor | float = 1.0, c: Tensor | float = 1.0
) -> Estimates:
    """V-trace with the truncated importance weights ρ and c (Espeholt et al. 2018, eq. 1 and remark 2).
    The advantages are r + γ·v_{s+1} − V(x_s), not yet weighted. No trace crosses an episode's end.

    With ρ = c = 1 the advantages are GAE(λ) (Schulman et al. 2016), and the returns are λ-returns. The luck
    that paired envs shared is taken from the advantages. The returns keep it, or the values' errors would cancel too.
    """
    delta_t = td_target(trajectories.rewards, trajectories.discounts, trajectories.next_values) - trajectories.values
    trace_t = lambda_ * trajectories.discounts * ~trajectories.ended
    corrections = discounted_sums(rho * delta_t, c * trace_t)  # v_s − V(x_s)
    advantages = delta_t + trace_t * corrections[1:]
    if trajectories.luck is not None:
        advantages = (
            advantages - trajectories.luck - trace_t * discounted_sums(rho * trajectories.luck, c * trace_t)[1:]
        )
    return Estimates(advantages=advantages, returns=trajectories.values + corrections[:-1])


def importance_weights(log_probs: Tensor, behaviour_log_probs: Tensor, at_most: float) -> Tensor:
    """min(π(a) / μ(a), at_most)."""
    ops = framework_of(log_probs)
    return ops.exp(ops.to_float(log_probs - behaviour_log_probs).clip(max=math.log(at_most)))


def capped_weights(log_probs: np.ndarray, behaviour_log_probs: np.ndarray, at_most: float) -> dict[str, float]:
    """The share of the importance weights that are above the cap, as a metric."""
    return {
        "capped_weights": np.count_nonzero(log_probs - behaviour_log_probs > math.log(at_most) + 1e-3) / log_probs.size
    }


def standardized(x: np.ndarray, smallest_deviation: float) -> np.ndarray:
    return (x - x.mean()) / max(x.std(), smallest_deviation)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> dict[str, float]:
    """1 − Var(returns − values) / Var(returns), as a metric. There is none where the returns do not vary."""
    variance = _variance(returns)
    return {"explained_variance": 1 - _variance(returns - values) / variance} if variance > 0 else {}


def _variance(x: np.ndarray) -> float:
    centred = x.ravel() - x.sum() / x.size  # ndarray.var costs several times this on a short array
    return float(centred @ centred) / x.size


def huber(prediction: Tensor, goal: Tensor, delta: float | None) -> Tensor:
    """Half the squared error up to `delta`, if there is one, and linear beyond."""
    from torch.nn.functional import huber_loss  # the compiled path never loads PyTorch

    return huber_loss(prediction, goal, reduction="none", delta=delta or math.inf)


def pinball(quantiles: Tensor, samples: Tensor) -> Tensor:
    """[batch]: the quantile regression loss of [batch, N] quantiles against [batch, M] samples, averaged over both
    (Dabney et al. 2018, eq. 8). It has no Huber part, which would pull quantiles towards expectiles."""
    count = quantiles.shape[1]
    levels = (quantiles.new_ones(count).cumsum(0) - 0.5) / count
    errors = samples[:, None, :] - quantiles[:, :, None]
    return (errors * (levels[:, None] - (errors < 0).float())).mean((1, 2))


def within_reach(values: Tensor, limit: Tensor | None) -> Tensor:
    """Values to bootstrap from, cut to what the rewards could add up to. No loss holds the values of states that replay
    has only just reached, so without this they and their predecessors can raise each other without end."""
    return values if limit is None else values.clamp(-limit, limit)


def soft_value(q: Tensor, temperature: float) -> Tensor:
    """τ·log Σ exp(Q/τ), which is Σ π·(Q − τ·log π) for π = softmax(Q/τ)."""
    return temperature * (q / temperature).logsumexp(1)


def margin_loss(q: Tensor, actions: Tensor, margins: Tensor | float) -> Tensor:
    """max_a [Q(a) + margin·(a ≠ a_E)] − Q(a_E), for the teacher's actions a_E (Hester et al. 2018)."""
    is_other = q.new_ones(q.shape).scatter(1, actions[:, None], 0.0)
    return (q + margins * is_other).max(1).values - q.gather(1, actions[:, None])[:, 0]


def projected(probabilities: Tensor, returns: Tensor, atoms: Tensor) -> Tensor:
    """The distribution over evenly spaced `atoms` that shares the probability of each of [batch, N] `returns` between
    its two neighbours, which keeps the mean of those within reach (Bellemare et al. 2017, eq. 7)."""
    last = len(atoms) - 1
    places = ((returns - atoms[0]) / (atoms[1] - atoms[0])).clamp(0, last)
    below = places.floor().clamp(max=last - 1)
    to_above = probabilities * (places - below)
    shares = probabilities.new_zeros((len(probabilities), last + 1))
    return shares.scatter_add_(1, below.long(), probabilities - to_above).scatter_add_(1, below.long() + 1, to_above)
