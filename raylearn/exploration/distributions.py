"""Batches of action distributions, in any framework. Discrete choices count from 0."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.exploration.frameworks import Framework, Generator, Tensor, framework_of, get_framework
from raylearn.spaces.actions import RowWithReals, SquashedBox
from raylearn.spaces.structure import categories

ILLEGAL = -1e30
"""The logit of a masked action: finite, so that probability × log-probability stays 0, not NaN."""
LOWEST_LOG_STD, HIGHEST_LOG_STD = -7.0, 1.0
"""The range of the log standard deviation of a model's squashed Gaussian."""
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def _operations(tensor: Tensor, framework: str | None) -> Framework:
    if framework is None:
        return framework_of(tensor)
    return get_framework(framework)


class Distribution(ABC):
    """One distribution per row. The framework is that of the tensors it is made from."""

    ops: Framework
    env_ids: Any = None
    """Which env each row belongs to, for strategies that keep state per env. None: row i is env i."""

    @abstractmethod
    def zeros(self) -> Tensor:
        """Returns a float32 zero for each row."""

    @abstractmethod
    def mode(self) -> nest.Nest: ...

    @abstractmethod
    def sample(self, random: Generator) -> nest.Nest: ...

    @abstractmethod
    def log_prob(self, actions: nest.Nest) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    @abstractmethod
    def reshaped(self, temperature: Any, std: Any = None) -> "Distribution":
        """With logits divided by `temperature` and standard deviations (`std`, if given) times it."""

    @abstractmethod
    def uniform(self, space: Any, random: Generator) -> tuple[nest.Nest, Tensor]:
        """Legal actions drawn uniformly, and their log-probabilities."""

    def select(self, condition: Tensor, actions: nest.Nest, otherwise: nest.Nest) -> nest.Nest:
        """Row by row, `actions` where `condition` holds."""

        def choose(first: Tensor, second: Tensor) -> Tensor:
            if len(first.shape) == 1:
                return self.ops.where(condition, first, second)
            return self.ops.where(condition[:, None], first, second)

        return nest.map_leaves(choose, actions, otherwise)

    def same(self, actions: nest.Nest, others: nest.Nest) -> Tensor:
        """bool [batch]: whether the whole action is the same."""
        equal_parts = []
        for (_, first), (_, second) in zip(nest.leaves(actions), nest.leaves(others)):
            if len(first.shape) == 1:
                equal_parts.append(first == second)
            else:
                equal_parts.append(self.ops.sum(self.ops.to_float(first != second)) == 0)
        return reduce(operator.and_, equal_parts)


class Categorical(Distribution):
    """Takes logits or Q-values of [batch, choices]. Nonzero entries of `mask` are the legal choices."""

    def __init__(self, logits: Tensor, mask: Tensor = None, *, framework: str | None = None) -> None:
        self.ops = _operations(logits, framework)
        self._framework = framework
        self.logits = self._unmasked = self.ops.to_float(logits)
        self.mask = None
        if mask is not None:
            self.mask = self.ops.to_float(mask) != 0
            self.logits = self.ops.where(self.mask, self._unmasked, ILLEGAL)

    def zeros(self) -> Tensor:
        return self.ops.zeros_like(self.logits[:, 0])

    def mode(self) -> Tensor:
        return self.ops.argmax(self.logits)

    def sample(self, random: Generator) -> Tensor:
        # Gumbel-max. The offset keeps the logarithm finite.
        return self.ops.argmax(self.logits - self.ops.log(-self.ops.log(random.uniform(self.logits) + 1e-30)))

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.ops.pick(self.ops.log_softmax(self.logits), actions)

    def entropy(self) -> Tensor:
        log_probs = self.ops.log_softmax(self.logits)
        return -self.ops.sum(self.ops.exp(log_probs) * log_probs)

    def reshaped(self, temperature: Any, std: Any = None) -> "Categorical":
        return Categorical(self._unmasked / temperature, self.mask, framework=self._framework)

    def uniform(self, space: Any, random: Generator) -> tuple[Tensor, Tensor]:
        draws = random.uniform(self.logits)
        if self.mask is None:
            return self.ops.argmax(draws), self.zeros() - math.log(self.logits.shape[-1])
        legal_count = self.ops.sum(self.ops.to_float(self.mask))
        return self.ops.argmax(self.ops.where(self.mask, draws, -1.0)), -self.ops.log(legal_count)


class DiagonalGaussian(Distribution):
    """From `mean` [batch, size] and a `log_std` that broadcasts to it. Samples are not clipped."""

    def __init__(self, mean: Tensor, log_std: Tensor, *, framework: str | None = None) -> None:
        self.ops = _operations(mean, framework)
        self._framework = framework
        self.mean = self.ops.to_float(mean)
        self.log_std = self.ops.zeros_like(self.mean) + log_std

    def zeros(self) -> Tensor:
        return self.ops.zeros_like(self.mean[:, 0])

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, random: Generator) -> Tensor:
        return self.mean + self.ops.exp(self.log_std) * random.normal(self.mean)

    def log_prob(self, actions: Tensor) -> Tensor:
        standardized = (actions - self.mean) * self.ops.exp(-self.log_std)
        return self.ops.sum(-0.5 * standardized * standardized - self.log_std - _HALF_LOG_TWO_PI)

    def entropy(self) -> Tensor:
        return self.ops.sum(self.log_std + (0.5 + _HALF_LOG_TWO_PI))

    def reshaped(self, temperature: Any, std: Any = None) -> "DiagonalGaussian":
        spread = self.ops.zeros_like(self.mean) + temperature
        if std is None:
            log_std = self.log_std + self.ops.log(spread)
        else:
            log_std = self.ops.log(spread * std)
        return DiagonalGaussian(self.mean, log_std, framework=self._framework)

    def uniform(self, space: Any, random: Generator) -> tuple[Tensor, Tensor]:
        low = np.ravel(space.low).astype(np.float32)
        width = np.ravel(space.high - space.low).astype(np.float32)
        actions = self.ops.constant(low, self.mean)
        actions = actions + self.ops.constant(width, self.mean) * random.uniform(self.mean)
        return actions, self.zeros() - float(np.log(width[width > 0]).sum())


class Draw(NamedTuple):
    actions: Tensor
    log_probs: Tensor


class SquashedGaussian(Distribution):
    """The tanh of a diagonal Gaussian (Haarnoja et al. 2018, appendix C)."""

    def __init__(self, mean: Tensor, log_std: Tensor, *, framework: str | None = None) -> None:
        self.ops = _operations(mean, framework)
        self._framework = framework
        self._gaussian = DiagonalGaussian(mean, log_std, framework=framework)
        self.log_std = self._gaussian.log_std

    def zeros(self) -> Tensor:
        return self._gaussian.zeros()

    def mode(self) -> Tensor:
        return self._tanh(self._gaussian.mean)

    def sample(self, random: Generator) -> Tensor:
        return self._tanh(self._gaussian.sample(random))

    def draw(self, noise: Tensor) -> Draw:
        """A sample from standard normal noise, through which gradients flow."""
        gaussian = self._gaussian
        u = gaussian.mean + self.ops.exp(gaussian.log_std) * noise
        log_density = self.ops.sum(-0.5 * noise * noise - gaussian.log_std - _HALF_LOG_TWO_PI)
        return Draw(self._tanh(u), log_density - self._log_slope(u))

    def log_prob(self, actions: Tensor) -> Tensor:
        inside = self.ops.clip(actions, -1 + 1e-6, 1 - 1e-6)
        u = 0.5 * self.ops.log((1 + inside) / (1 - inside))
        return self._gaussian.log_prob(u) - self._log_slope(u)

    def entropy(self) -> Tensor:
        """It has no closed form; this is Gauss-Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        mean = self._gaussian.mean
        std = self.ops.exp(self._gaussian.log_std)
        pairs = zip(nodes.tolist(), (weights / weights.sum()).tolist())
        return self._gaussian.entropy() + sum(weight * self._log_slope(mean + node * std) for node, weight in pairs)

    def reshaped(self, temperature: Any, std: Any = None) -> Distribution:
        """A given `std` is of the action itself, and so applies after the tanh."""
        if std is not None:
            return DiagonalGaussian(self.mode(), 0.0, framework=self._framework).reshaped(temperature, std)
        wider = self._gaussian.reshaped(temperature)
        return SquashedGaussian(wider.mean, wider.log_std, framework=self._framework)

    def uniform(self, space: Any, random: Generator) -> tuple[Tensor, Tensor]:
        return self._gaussian.uniform(space, random)

    def _tanh(self, u: Tensor) -> Tensor:
        return 1 - 2 / (self.ops.exp(2 * self.ops.clip(u, -20.0, 20.0)) + 1)

    def _log_slope(self, u: Tensor) -> Tensor:
        """Σ log(1 − tanh² u), in a form that stays finite."""
        return 2 * self.ops.sum(math.log(2) - abs(u) - self.ops.log(1 + self.ops.exp(-2 * abs(u))))


class TupleDistribution(Distribution):
    """Independent parts. An action is a tuple of theirs."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.parts = tuple(parts)
        self.ops = self.parts[0].ops

    def _join(self, actions: Sequence[nest.Nest]) -> nest.Nest:
        return tuple(actions)

    def _split(self, actions: nest.Nest) -> Sequence[nest.Nest]:
        return actions

    def zeros(self) -> Tensor:
        return self.parts[0].zeros()

    def mode(self) -> nest.Nest:
        return self._join([part.mode() for part in self.parts])

    def sample(self, random: Generator) -> nest.Nest:
        return self._join([part.sample(random) for part in self.parts])

    def log_prob(self, actions: nest.Nest) -> Tensor:
        return sum(part.log_prob(action) for part, action in zip(self.parts, self._split(actions)))

    def entropy(self) -> Tensor:
        return sum(part.entropy() for part in self.parts)

    def reshaped(self, temperature: Any, std: Any = None) -> "TupleDistribution":
        reshaped = object.__new__(type(self))  # a subclass's constructor takes other arguments
        TupleDistribution.__init__(reshaped, [part.reshaped(temperature, std) for part in self.parts])
        return reshaped

    def uniform(self, space: Any, random: Generator) -> tuple[nest.Nest, Tensor]:
        children: Sequence[Any] = [None] * len(self.parts)  # a categorical part needs no space
        if isinstance(space, spaces.Tuple):
            children = space
        actions, log_probs = zip(*[part.uniform(child, random) for part, child in zip(self.parts, children)])
        return self._join(actions), sum(log_probs)


class MultiCategorical(TupleDistribution):
    """For MultiDiscrete and MultiBinary: `logits` and `mask` hold the groups of `sizes` side by side.
    Actions are [batch, groups]."""

    def __init__(
        self, logits: Tensor, sizes: Sequence[int], mask: Tensor = None, *, framework: str | None = None
    ) -> None:
        parts = []
        for size, end in zip(sizes, np.cumsum(sizes)):
            group = slice(int(end - size), int(end))
            group_mask = None if mask is None else mask[:, group]
            parts.append(Categorical(logits[:, group], group_mask, framework=framework))
        super().__init__(parts)

    def _join(self, actions: Sequence[Tensor]) -> Tensor:
        return self.ops.stack(actions)

    def _split(self, actions: Tensor) -> Sequence[Tensor]:
        return [actions[:, group] for group in range(len(self.parts))]


class RowAndReals(Distribution):
    """A choice, and Gaussian reals whose means [batch, choices × reals] depend on it. An action is a pair."""

    def __init__(self, choice: Categorical, means: Tensor, spread: DiagonalGaussian) -> None:
        """`spread` is the distribution of the reals around their mean."""
        self.ops = choice.ops
        self._choice = choice
        self._means = means
        self._spread = spread

    def _mean_for(self, choices: Tensor) -> Tensor:
        reals = self._spread.mean.shape[1]
        return self.ops.stack([self.ops.pick(self._means[:, entry::reals], choices) for entry in range(reals)])

    def zeros(self) -> Tensor:
        return self._choice.zeros()

    def mode(self) -> nest.Nest:
        choices = self._choice.mode()
        return choices, self._mean_for(choices)

    def sample(self, random: Generator) -> nest.Nest:
        choices = self._choice.sample(random)
        return choices, self._mean_for(choices) + self._spread.sample(random)

    def log_prob(self, actions: nest.Nest) -> Tensor:
        choices, reals = actions
        return self._choice.log_prob(choices) + self._spread.log_prob(reals - self._mean_for(choices))

    def entropy(self) -> Tensor:
        return self._choice.entropy() + self._spread.entropy()

    def reshaped(self, temperature: Any, std: Any = None) -> "RowAndReals":
        return RowAndReals(self._choice.reshaped(temperature), self._means, self._spread.reshaped(temperature, std))

    def uniform(self, space: Any, random: Generator) -> tuple[nest.Nest, Tensor]:
        return TupleDistribution([self._choice, self._spread]).uniform(space, random)


def _bounded(log_std: Tensor, ops: Framework) -> Tensor:
    """A sigmoid through 0. Beyond a hard clip there would be no gradient, and the temperature would grow for ever."""
    odds = -HIGHEST_LOG_STD / LOWEST_LOG_STD * ops.exp(ops.clip(-log_std, -60.0, 60.0))
    return LOWEST_LOG_STD + (HIGHEST_LOG_STD - LOWEST_LOG_STD) / (1 + odds)


def _categorical(space: Any, outputs: Tensor, mask: Tensor, framework: str | None) -> Categorical:
    count = int(space.n)
    if mask is not None:  # a choice among rows may be of any size
        count = mask.shape[1]
    return Categorical(outputs[:, :count], mask, framework=framework)


def from_outputs(space: Any, outputs: Tensor, mask: Tensor = None, framework: str | None = None) -> Distribution:
    """The distribution that a model's outputs describe: logits, then means, then log standard
    deviations. `space` is an `ActionSpec.model_space`."""
    if isinstance(space, spaces.Discrete):
        return _categorical(space, outputs, mask, framework)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(outputs, space.nvec.tolist(), mask, framework=framework)
    if isinstance(space, spaces.Box):
        size = space.shape[0]
        mean, log_std = outputs[:, :size], outputs[:, size : 2 * size]
        if isinstance(space, SquashedBox):
            return SquashedGaussian(mean, _bounded(log_std, _operations(outputs, framework)), framework=framework)
        return DiagonalGaussian(mean, log_std, framework=framework)
    choices, reals = space
    if isinstance(space, RowWithReals):
        choice = _categorical(choices, outputs, mask, framework)
        count, size = choice.logits.shape[1], reals.shape[0]
        end = count * (1 + size)
        log_std = outputs[:, end : end + size]
        spread = DiagonalGaussian(_operations(outputs, framework).zeros_like(log_std), log_std, framework=framework)
        return RowAndReals(choice, outputs[:, count:end], spread)
    after_logits = outputs[:, int(categories(choices)[0].sum()) :]
    parts = (from_outputs(choices, outputs, mask, framework), from_outputs(reals, after_logits, None, framework))
    return TupleDistribution(parts)
