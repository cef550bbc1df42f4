"""Ways of choosing the actions of whole games."""

from abc import ABC, abstractmethod

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.core.observations import Observations
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.exploration.distributions import Distribution, from_outputs
from raylearn.exploration.frameworks import Generator, get_framework
from raylearn.models.network import ActingNetwork, initial_state
from raylearn.models.spec import ModelSpec


class Chooser(ABC):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._seeds: list[int] = []
        self._generators: dict[int, Generator] = {}

    def begin(self, seeds: list[int]) -> None:
        """A game starts in each lane."""
        self._seeds, self._generators = seeds, {}

    @abstractmethod
    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        """Actions as the envs take them, for the lanes whose games go on."""

    def _generator(self, lane: int) -> Generator:
        if lane not in self._generators:  # offset from the env's seed, whose stream it would otherwise repeat
            self._generators[lane] = get_framework("numpy").generator(self._seeds[lane] + 2**32)
        return self._generators[lane]


class ModelChooser(Chooser):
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
        mask = self.spec.actions.mask(observations)

        def policy(rows: slice) -> Distribution:
            return self.spec.read(outputs[rows], nest.take(mask, rows)).policy

        if not self._sample:
            return self.spec.actions.to_env(policy(slice(None)).mode())
        each = [policy(slice(row, row + 1)).sample(self._generator(lane)) for row, lane in enumerate(lanes.tolist())]
        return self.spec.actions.to_env(nest.concatenate(each))


class RandomChooser(Chooser):
    """Uniform over the legal actions. If a real one has no bounds, the reals are standard normal."""

    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        actions, each = self.spec.actions, []
        mask, outputs = actions.mask(observations), np.zeros((1, actions.logits + 2 * actions.reals), np.float32)
        for row, lane in enumerate(lanes.tolist()):
            policy = from_outputs(actions.model_space, outputs, nest.take(mask, slice(row, row + 1)))
            random = self._generator(lane)
            each.append(policy.uniform(actions.model_space, random)[0] if actions.is_bounded else policy.sample(random))
        return actions.to_env(nest.concatenate(each))


class ScriptChooser(Chooser):
    """Asks envs that have a `scripted_action`. `name` is for messages."""

    def __init__(self, spec: ModelSpec, envs: VectorEnv, name: str) -> None:
        super().__init__(spec)
        self._envs, self._name = envs, name

    def choose(self, observations: Observations, lanes: np.ndarray) -> nest.Nest:
        return self.choose_for_both(observations, lanes)[1]

    def choose_for_both(self, observations: Observations, lanes: np.ndarray) -> tuple[nest.Nest, nest.Nest]:
        """The same actions as the model and as the envs take them."""
        actions = self.spec.actions
        given, mask = self._envs.call("scripted_action", ids=lanes), actions.mask(observations)
        try:
            conformed = nest.concatenate([actions.conform(action) for action in given])
            for_model = actions.from_env(conformed)
        except ValueError as error:
            raise ContractError(f"{self._name} gave an action that {error}") from None
        if mask is not None and (illegal := np.flatnonzero(~actions.are_legal(for_model, mask))).size:
            raise ContractError(f"{self._name} gave the action {given[illegal[0]]!r:.80}, which the mask forbids")
        return for_model, conformed
