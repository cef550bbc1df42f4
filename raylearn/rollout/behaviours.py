"""The one interface for acting in slots, and those who have it: a network, random moves and a rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.envs.batch import BatchEnv
from raylearn.envs.rules import ActionChecker
from raylearn.exploration.distributions import from_outputs
from raylearn.exploration.frameworks import Generator, get_framework
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import Weights
from raylearn.spaces.observations import Observations

_SEED_OFFSET = 2**32  # from an env's seed, whose stream a behaviour would otherwise repeat
_NO_OUTPUTS = np.zeros(0, np.float32)


class Situation(NamedTuple):
    """Slots that wait for an action, and what `Behaviour.forward` has made of their observations."""

    env_ids: np.ndarray
    observations: Observations
    mask: np.ndarray | None
    states: np.ndarray | None
    outputs: np.ndarray


class Choice(NamedTuple):
    actions: nest.Nest
    """The actions as the model sees them."""
    env_actions: nest.Nest
    """The same actions as the envs take them."""
    log_probs: np.ndarray
    """Under the exploration strategy. They are zeros if no strategy chose."""
    behaviour_outputs: np.ndarray


class Behaviour(ABC):
    """Whatever chooses actions. A `Recorder` plays it for experience, and a `Performer` for a score. Both keep the
    recurrent states. Acting has two halves, since a step that is recorded needs the outputs for what it led to."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        """It is about to play in these envs, with a seed for each slot."""
        self._envs = envs
        self._seeds = seeds
        self._generators: dict[int, Generator] = {}

    def on_episode_start(self, slots: np.ndarray) -> None:  # noqa: B027
        """Only an exploration strategy has anything to forget."""

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the model's outputs and its next recurrent states. Without a network there are no outputs."""
        return _NO_OUTPUTS, states

    @abstractmethod
    def choose(self, situation: Situation, timestep: int) -> Choice: ...

    def _generator_for(self, slots: np.ndarray) -> Generator:
        if self._envs.steps_together:
            return self._generator(0)
        return _RowByRow([self._generator(slot) for slot in slots.tolist()])

    def _generator(self, slot: int) -> Generator:
        if slot not in self._generators:
            self._generators[slot] = get_framework("numpy").generator(self._seeds[slot] + _SEED_OFFSET)
        return self._generators[slot]

    def _choice_of(self, actions: nest.Nest, situation: Situation) -> Choice:
        log_probs = np.zeros(len(situation.env_ids), np.float32)
        return Choice(actions, self.spec.actions.to_env(actions), log_probs, situation.outputs)


class _RowByRow:
    """Draws each row from its own episode's generator, so that no episode depends on the others in its batch."""

    state = None

    def __init__(self, generators: list[Generator]) -> None:
        self._generators = generators

    def uniform(self, like: np.ndarray) -> np.ndarray:
        return np.array([generator.uniform(row) for generator, row in zip(self._generators, like)])

    def normal(self, like: np.ndarray) -> np.ndarray:
        return np.array([generator.normal(row) for generator, row in zip(self._generators, like)])


class NetworkBehaviour(Behaviour):
    """Finished weights, which do not explore: a checkpoint in an evaluation, a past version, or a loaded policy."""

    def __init__(self, spec: ModelSpec, weights: Weights, samples: bool) -> None:
        super().__init__(spec)
        self.samples = samples
        self.value_scale = weights["value_scale"]
        self._network = make_network(spec)
        self._network.load(weights)

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._network.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        generator = None
        if self.samples:
            generator = self._generator_for(situation.env_ids)
        return self._choice_of(self.actions_for(situation.outputs, situation.mask, generator), situation)

    def actions_for(self, outputs: np.ndarray, mask: np.ndarray | None, generator: Generator | None) -> nest.Nest:
        """The actions as the model sees them. They are sampled with a generator, and greedy without one."""
        policy = self.spec.acting_policy(outputs, mask, self.value_scale)
        if generator is None:
            return policy.mode()
        return policy.sample(generator)


def network_behaviours(specs: Sequence[ModelSpec], weights: Sequence[Weights], samples: bool) -> list[Behaviour]:
    """One for each policy."""
    return [NetworkBehaviour(spec, own, samples) for spec, own in zip(specs, weights)]


def past_version(specs: Sequence[ModelSpec], weights: Sequence[Weights]) -> list[Behaviour]:
    """As an opponent, a past version samples its actions, unless it has only Q-values."""
    return network_behaviours(specs, weights, samples=True in specs[0].head.sampling_choices)


class RandomBehaviour(Behaviour):
    """Uniform over the legal actions. If a real one has no bounds, the reals are standard normal."""

    def choose(self, situation: Situation, timestep: int) -> Choice:
        spec = self.spec.actions
        generator = self._generator_for(situation.env_ids)
        outputs = np.zeros((len(situation.env_ids), spec.policy_width), np.float32)
        policy = from_outputs(spec.model_space, outputs, situation.mask)
        if spec.is_bounded:
            actions, _ = policy.uniform(spec.model_space, generator)
        else:
            actions = policy.sample(generator)
        return self._choice_of(actions, situation)


class RuleBehaviour(Behaviour):
    """Asks the rule that the envs were opened with. `name` is for messages."""

    def __init__(self, spec: ModelSpec, name: str) -> None:
        super().__init__(spec)
        self._checker = ActionChecker(spec.actions, name)

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Its steps are learned from, so they need outputs of the model's shape."""
        rows = len(next(iter(observations.values())))
        return np.zeros((rows, self.spec.head_shape.output_width), np.float32), states

    def choose(self, situation: Situation, timestep: int) -> Choice:
        actions = self._checker.checked(self._envs.rule_actions(situation.env_ids), situation.mask)
        log_probs = np.zeros(len(situation.env_ids), np.float32)
        return Choice(actions.for_model, actions.for_env, log_probs, situation.outputs)


class ApprenticeBehaviour(Behaviour):
    """A network plays, and what is recorded as its action is what a rule would have done (DAgger, Ross et al. 2011)."""

    def __init__(self, network: NetworkBehaviour, rule: RuleBehaviour) -> None:
        super().__init__(network.spec)
        self._network = network
        self._rule = rule

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        self._network.begin(envs, seeds)
        self._rule.begin(envs, seeds)

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._network.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        asked = self._rule.choose(situation, timestep)
        if self.spec.action_range:  # as the rule's own steps are, since a wrapper may clip what lies beyond
            actions = self.spec.actions
            useful = np.array([own or (-np.inf, np.inf) for own in self.spec.action_range]).T
            asked = asked._replace(
                actions=actions.with_env_reals(asked.actions, actions.env_reals(asked.actions).clip(*useful))
            )
        return asked._replace(env_actions=self._network.choose(situation, timestep).env_actions)
