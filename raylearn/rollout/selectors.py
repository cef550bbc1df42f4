"""Ways of choosing the actions of whole episodes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.core.logging import log
from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.exploration.distributions import from_outputs
from raylearn.exploration.frameworks import Generator, get_framework
from raylearn.models.network import ActingNetwork, initial_state, make_network
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import Weights
from raylearn.spaces.observations import Observations
from raylearn.units.returns import ValueScale


class ActionSelector(ABC):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._seeds: list[int] = []
        self._generators: dict[int, Generator] = {}

    def begin(self, seeds: list[int]) -> None:
        """An episode starts in each slot."""
        self._seeds, self._generators = seeds, {}

    def restart(self, slots: np.ndarray) -> None:  # noqa: B027
        """The lives of the agents in these slots begin."""

    @abstractmethod
    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        """Actions as the envs take them, for the slots whose episodes go on."""

    def _generator_for(self, envs: BatchEnv, slots: np.ndarray) -> Generator:
        return self._generator(0) if envs.shares_seed else _RowByRow([*map(self._generator, slots.tolist())])

    def _generator(self, slot: int) -> Generator:
        if slot not in self._generators:  # offset from the env's seed, whose stream it would otherwise repeat
            self._generators[slot] = get_framework("numpy").generator(self._seeds[slot] + 2**32)
        return self._generators[slot]


class ModelSelector(ActionSelector):
    def __init__(self, spec: ModelSpec, network: ActingNetwork, scale: ValueScale | None, sample: bool) -> None:
        super().__init__(spec)
        self._network, self._scale, self._sample = network, scale, sample
        self._states: np.ndarray | None = None

    def begin(self, seeds: list[int]) -> None:
        super().begin(seeds)
        self._states = initial_state(self.spec, len(seeds))

    def restart(self, slots: np.ndarray) -> None:
        if self._states is not None:
            self._states[slots] = 0

    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        outputs, states = self._network.forward(observations, nest.take(self._states, slots))
        if self._states is not None:
            self._states[slots] = states
        policy = self.spec.acting_policy(outputs, self.spec.actions.mask(observations), self._scale)
        actions = policy.sample(self._generator_for(envs, slots)) if self._sample else policy.mode()
        return self.spec.actions.to_env(actions)


def loaded_selectors(specs: Sequence[ModelSpec], weights: Sequence[Weights], sample: bool) -> list[ModelSelector]:
    """A selector for each policy, with a network of its own."""
    selectors = []
    for spec, own in zip(specs, weights):
        network = make_network(spec)
        network.load(own)
        selectors.append(ModelSelector(spec, network, own["value_scale"], sample))
    return selectors


def opponent_selectors(specs: Sequence[ModelSpec], weights: Sequence[Weights]) -> list[ModelSelector]:
    """A past version samples its actions, unless it has only Q-values."""
    return loaded_selectors(specs, weights, sample=True in specs[0].head.sampling_choices)


def act_in_turn(envs: BatchEnv, selector: ActionSelector, step: TimeStep) -> None:
    """Sends an action for each slot of a step whose turn it is. Raises FaultyObservationError."""
    begins_life = step.terminated | step.truncated
    for continues_life in (step.has_acted, step.valid):
        if continues_life is not None:
            begins_life |= ~continues_life
    selector.restart(step.slots[begins_life])
    slots, observations = step.slots, step.observations
    if step.must_act is not None and not step.must_act.all():
        slots, observations = slots[step.must_act], nest.take(observations, step.must_act)
    if len(slots):
        envs.send(selector.select(envs, selector.spec.packer.pack(observations), slots), slots)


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

    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        actions, random = self.spec.actions, self._generator_for(envs, slots)
        outputs = np.zeros((len(slots), actions.logits + 2 * actions.reals), np.float32)
        policy = from_outputs(actions.model_space, outputs, actions.mask(observations))
        if actions.is_bounded:
            return actions.to_env(policy.uniform(actions.model_space, random)[0])
        return actions.to_env(policy.sample(random))


class RuleSelector(ActionSelector):
    """Asks the rule or the dataset that the envs were opened with. `name` is for messages."""

    def __init__(self, spec: ModelSpec, name: str) -> None:
        super().__init__(spec)
        self._name = name
        self._has_clipped = False

    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        return self.select_for_both(envs, observations, slots)[1]

    def select_for_both(
        self, envs: BatchEnv, observations: Observations, slots: np.ndarray
    ) -> tuple[nest.Nest, nest.Nest]:
        """The same actions as the model and as the envs take them."""
        actions = self.spec.actions
        given, mask = envs.rule_actions(slots), actions.mask(observations)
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
