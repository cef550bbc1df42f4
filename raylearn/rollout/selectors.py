"""Ways of choosing the actions of whole episodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.core.logging import log
from raylearn.core.observations import Observations
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.exploration.distributions import from_outputs
from raylearn.exploration.frameworks import Generator, get_framework
from raylearn.models.network import ActingNetwork, initial_state
from raylearn.models.spec import ModelSpec


class ActionSelector(ABC):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._seeds: list[int] = []
        self._generators: dict[int, Generator] = {}

    def begin(self, seeds: list[int]) -> None:
        """An episode starts in each lane."""
        self._seeds, self._generators = seeds, {}

    @abstractmethod
    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        """Actions as the envs take them, for the lanes whose episodes go on."""

    def _generator(self, lane: int) -> Generator:
        if lane not in self._generators:  # offset from the env's seed, whose stream it would otherwise repeat
            self._generators[lane] = get_framework("numpy").generator(self._seeds[lane] + 2**32)
        return self._generators[lane]


class ModelSelector(ActionSelector):
    def __init__(self, spec: ModelSpec, network: ActingNetwork, sample: bool = False) -> None:
        super().__init__(spec)
        self._network, self._sample = network, sample
        self._states: np.ndarray | None = None

    def begin(self, seeds: list[int]) -> None:
        super().begin(seeds)
        self._states = initial_state(self.spec, len(seeds))

    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        outputs, states = self._network.forward(observations, nest.take(self._states, lanes))
        if self._states is not None:
            self._states[lanes] = states
        policy = self.spec.read(outputs, self.spec.actions.mask(observations)).policy
        random = _RowByRow([self._generator(lane) for lane in lanes.tolist()]) if self._sample else None
        return self.spec.actions.to_env(policy.mode() if random is None else policy.sample(random))


class _RowByRow:
    """Draws each row from its own episode's generator, so that no episode depends on the others in its batch."""

    state = None

    def __init__(self, generators: list[Generator]) -> None:
        self._generators = generators

    def uniform(self, like: np.ndarray) -> np.ndarray:
        return np.array([generator.uniform(row) for generator, row in zip(self._generators, like)])

    def normal(self, like: np.ndarray) -> np.ndarray:
        return np.array([generator.normal(row) for generator, row in zip(self._generators, like)])


class RandomSelector(ActionSelector):
    """Uniform over the legal actions. If a real one has no bounds, the reals are standard normal."""

    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        actions, each = self.spec.actions, []
        mask, outputs = actions.mask(observations), np.zeros((1, actions.logits + 2 * actions.reals), np.float32)
        for row, lane in enumerate(lanes.tolist()):
            policy = from_outputs(actions.model_space, outputs, nest.take(mask, slice(row, row + 1)))
            random = self._generator(lane)
            each.append(policy.uniform(actions.model_space, random)[0] if actions.is_bounded else policy.sample(random))
        return actions.to_env(nest.concatenate(each))


class RuleSelector(ActionSelector):
    """Asks envs that have a `scripted_action`. `name` is for messages."""

    def __init__(self, spec: ModelSpec, envs: Callable[[], VectorEnv], name: str) -> None:
        super().__init__(spec)
        self._envs, self._name = envs, name
        self._has_clipped = False

    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        return self.choose_for_both(observations, lanes)[1]

    def choose_for_both(self, observations: Observations, lanes: np.ndarray) -> tuple[nest.Nest, nest.Nest]:
        """The same actions as the model and as the envs take them."""
        actions = self.spec.actions
        given, mask = self._envs().call("scripted_action", ids=lanes), actions.mask(observations)
        try:
            conformed, were_clipped = zip(*map(actions.conform, given))
            for_env = nest.concatenate(conformed)
            for_model = actions.from_env(for_env)
        except ValueError as error:
            raise ContractError(f"{self._name} gave an action that {error}") from None
        if any(were_clipped) and not self._has_clipped:
            self._has_clipped = True
            first = f"{given[were_clipped.index(True)]!r:.80}"
            log.info("Actions of %s that are beyond the bounds, such as %s, are clipped to them", self._name, first)
        if mask is not None and (illegal := np.flatnonzero(~actions.are_legal(for_model, mask))).size:
            raise ContractError(f"{self._name} gave the action {given[illegal[0]]!r:.80}, which the mask forbids")
        return for_model, for_env
