"""The adapter for a batched simulator, whose copies are the slots. In training, nothing here loops over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, EnvLostError, describe
from raylearn.envs import masks
from raylearn.envs.adapters.solo import SoloEnvs
from raylearn.envs.batch import TimeStep
from raylearn.envs.batched.attributes import Attributes
from raylearn.envs.batched.autoreset import FINAL_KEYS, Infos, PartialReset, Simulator
from raylearn.envs.batched.making import frame_of
from raylearn.envs.batched.numbers import copied_numbers, numbers_of
from raylearn.envs.batched.wrappers import BatchedRule
from raylearn.envs.episodes import SOLE_AGENT, EpisodeEnd
from raylearn.envs.factory import EnvFactory
from raylearn.envs.goals import REWARD_METHOD, goal_rewards
from raylearn.envs.infos import row_with_every_key
from raylearn.envs.random_actions import any_legal_actions
from raylearn.envs.tallies import InfoLog
from raylearn.envs.watch import Watch
from raylearn.envs.wrapper_stack import layers_of
from raylearn.process import heartbeat
from raylearn.settings.serialization import own_copy
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import Observations, ObservationSpec


class BatchedEnvs(SoloEnvs):
    """All copies step together. In a slot that was sent no action, any legal one is played."""

    steps_together = True

    def __init__(self, simulator: Simulator, factory: EnvFactory, watch: Watch) -> None:
        super().__init__(simulator)
        self._watch = watch
        self._simulator, self._name, self._attributes = simulator, factory.name, Attributes(simulator)
        self._resets_on_next_step = simulator.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
        self._mask = factory.mask
        self._late_mask = masks.LateMaskCheck(self.action_space)
        self.observation_space = self._mask.space(self.observation_space)
        self._spec = ObservationSpec(self.observation_space)
        self._actions = ActionSpec(self.action_space, self._spec, joint=False)
        self._rule = next((layer for layer in layers_of(simulator) if isinstance(layer, BatchedRule)), None)
        self._has_lives = factory.is_atari
        self._observations: Observations = {}
        self._awaits_reset = np.zeros(self.slots, np.bool_)
        self._sent: tuple[nest.Nest, np.ndarray] = None, np.arange(0)
        self._latest_infos: Infos = {}
        self._final_numbers: Callable[[int], dict[str, float]] = _no_numbers
        self._info_log = InfoLog((), self.slots)

    def reset(self, seeds: Sequence[int]) -> list[TimeStep]:
        """The simulator takes one seed for all its copies, which is the first."""
        with self._failing("reset"):
            batch, infos = self._simulator.reset(seed=seeds[0])
            self._observations = self._read(batch, infos)
        flags = self._awaits_reset = np.zeros(self.slots, np.bool_)
        first = TimeStep(
            slots=np.arange(self.slots),
            observations=self._observations,
            rewards=np.zeros(self.slots),
            terminated=flags,
            truncated=flags,
            next_observations={},
            final_numbers=_no_numbers,
            lives=self._lives(infos),
        )
        return [_rows_of(first, np.arange(min(len(seeds), self.slots)))]

    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        if len(slots) < self.slots:
            given, actions = actions, self._any_legal_actions()
            for path, leaf in nest.leaves(actions):
                leaf[slots] = nest.at(given, path)
        self._sent = actions, slots

    def receive(self) -> list[TimeStep]:
        actions, slots = self._sent
        with self._failing("step"):
            step = self._step(actions)
        heartbeat.beat()
        return [_rows_of(step, slots)]

    def latest_numbers(self, slots: np.ndarray) -> Sequence[dict[str, float]]:
        columns = copied_numbers(self._latest_infos, np.zeros(self.slots, np.bool_))
        return [numbers_of(columns, slot) for slot in slots.tolist()]

    def set_attribute(self, name: str, value: object) -> None:
        with self._failing(f"setting {name}"):
            self._attributes.set(name, value)

    def call_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        with self._failing(name):
            self._attributes.call(name, *own_copy(arguments), **own_copy(keywords))

    def rule_actions(self, slots: np.ndarray) -> Sequence[Any]:
        assert self._rule is not None
        ignored = self._any_legal_actions()
        actions = []
        try:
            for slot in slots.tolist():
                if self._awaits_reset[slot]:
                    actions.append(nest.take(ignored, slot))
                else:
                    actions.append(self._rule.action(slot))
        except (Exception, SystemExit) as error:
            raise EnvError(f"the rule failed on a copy of {self._name}: {describe(error)}") from error
        return actions

    def goal_rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        with self._failing(REWARD_METHOD):
            return goal_rewards(self._attributes.get(REWARD_METHOD), achieved, desired)

    def render(self, slot: int) -> np.ndarray:
        with self._failing("render"):
            return frame_of(self._simulator.render(), slot)

    def _reset_for_episodes(self, seeds: Mapping[int, int]) -> list[TimeStep]:
        self._info_log = InfoLog(self._setup.tallied, self.slots)
        return self.reset([*seeds.values()])

    def _episode_ends(self, copies: Sequence[int]) -> Sequence[EpisodeEnd]:
        """A failure of the simulator is not one copy's, and raises EnvLostError."""
        return [
            EpisodeEnd("", self._final_numbers(copy), {SOLE_AGENT: self._info_log.tallies(copy, self._lengths[copy])})
            for copy in copies
        ]

    def close(self) -> None:
        with suppress(Exception, SystemExit):  # as for single envs
            self._simulator.close()
        self._simulator.closed = True

    def _step(self, actions: nest.Nest) -> TimeStep:
        batch, rewards, terminated, truncated, infos = self._simulator.step(actions)
        self.step_calls, self._latest_infos = self.step_calls + self.slots, infos
        observations = final = self._read(batch, infos)
        ended, was_resetting, valid = terminated | truncated, self._awaits_reset, None
        numbers: Callable[[int], dict[str, float]] = _no_numbers
        if np.count_nonzero(was_resetting):
            valid, rewards = ~was_resetting, np.where(was_resetting, 0.0, rewards)
            self._require_next_step_reset(not (ended & was_resetting).any())
        if np.count_nonzero(ended) or self._setup.max_steps:  # an evaluation may cut an episode at any step
            numbers = self._final_numbers = partial(numbers_of, copied_numbers(infos, ended))
        if self._setup.tallied:
            self._info_log.add_batch(infos, ended)
        watched = None
        if self._watch.names:
            watched = self._watch.read_batch(infos, ended)
        self._awaits_reset = ended & self._resets_on_next_step
        if self._resets_on_next_step and np.count_nonzero(ended):
            self._require_next_step_reset(not any(key in infos for key in FINAL_KEYS))
            if ended.all():  # no copy has anything to do until it has been reset
                self._observations, self._awaits_reset = final, ~ended
                batch, _, *flags, infos = self._simulator.step(self._any_legal_actions())
                self.step_calls += self.slots
                self._require_next_step_reset(not np.any(flags))
                observations = self._read(batch, infos)
        elif np.count_nonzero(ended):
            observations = self._reset_copies(ended, final)
        self._observations = observations
        return TimeStep(
            slots=np.arange(self.slots),
            observations=observations,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            next_observations=final,
            final_numbers=numbers,
            lives=self._lives(infos),
            valid=valid,
            watched=watched,
        )

    def _reset_copies(self, ended: np.ndarray, before: Observations) -> Observations:
        if ended.all():
            return self._read(*self._simulator.reset())
        first = self._read(*self._simulator.reset(options=PartialReset(reset_mask=ended.copy())))
        observations = {name: values.copy() for name, values in before.items()}
        for name, values in observations.items():
            values[ended] = first[name][ended]
        return observations

    def _require_next_step_reset(self, holds: bool) -> None:
        if not holds:
            cause = (
                "it declares AutoresetMode.NEXT_STEP, but does not spend the step after an episode's end on the reset"
            )
            raise ContractError(f"{cause}; correct its metadata")

    def _read(self, batch: nest.Nest, infos: Infos) -> Observations:
        if self._mask.refuses_later and not self._late_mask.harmless_keys.issuperset(infos):
            # The keys that are no values of a copy, such as the flags of presence, are as harmless as an empty one.
            self._late_mask.check(dict.fromkeys(infos, 0) | row_with_every_key(infos))
        if self._mask.width:
            batch = self._mask.joined(batch, infos[MASK_KEY].reshape(self.slots, -1))
        return self._spec.flatten(batch)

    def _any_legal_actions(self) -> nest.Nest:
        return any_legal_actions(self._actions, self.slots, self._actions.mask(self._observations))

    def _lives(self, infos: Infos) -> np.ndarray | None:
        if self._has_lives:
            return infos["lives"]
        return None

    @contextmanager
    def _failing(self, where: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if isinstance(self._simulator.unwrapped, gymnasium.vector.AsyncVectorEnv):
                for process in self._simulator.unwrapped.processes:  # closing would wait for one that hangs
                    process.kill()
            self.close()
            message = f"{self._name} failed in {where}: {describe(error)}"
            if isinstance(error, ContractError):
                raise ContractError(message) from error
            raise EnvLostError(message) from error


def _rows_of(step: TimeStep, slots: np.ndarray) -> TimeStep:
    if len(slots) == len(step.slots):
        return step
    numbers = step.final_numbers
    rows = nest.take(step._replace(final_numbers=None, player=None), slots)  # type: ignore[arg-type]
    return rows._replace(final_numbers=lambda row: numbers(slots[row]), player=step.player)


def _no_numbers(row: int) -> dict[str, float]:
    return {}
