"""Trying an env for a moment as training will use it, before anything expensive starts."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, SettingError, TrainingError
from raylearn.core.logging import log
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.agents.scripted import random_actions
from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.observations import Observations, SetSizes
from raylearn.spaces.packer import FaultyObservationError, Packer

_STEPS = 20
_SECONDS = 0.25
_DRAWN_AHEAD = 256


@dataclass
class TrialResult:
    step_seconds: float
    moving_share: float = 0.0
    """The share of the images' pixels that differ between the middle of the trial and its end."""
    set_sizes: SetSizes = field(default_factory=SetSizes)
    """The most that an observation's sets held."""
    step_calls: int = 0
    episode_steps: int = 0
    """How far the first episode got."""
    has_ended: bool = False
    """Whether that was its end."""


@dataclass(frozen=True)
class Trial:
    factory: EnvFactory
    identities: list[EnvIdentity]
    options: EnvOptions
    packer: Packer
    actions: ActionSpec
    further_calls: Callable[[float], int]
    """From a step's seconds to the calls that may be spent on seeing an episode end."""

    def run(self, start_seconds: float) -> TrialResult:
        """A failure after the first step may be a rare one, which training survives, so it only gets a warning."""
        with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(start_seconds):
            try:
                try:
                    return self._play(seed=0)
                except TrainingError as error:
                    # It may be chance, so another seed is tried, unless that could cost another timeout.
                    if isinstance(error.__cause__ and error.__cause__.__cause__, TimeoutError):
                        raise
                    return self._play(seed=1)
            except ContractError as error:
                raise SettingError("env", str(error)) from error

    def _open(self) -> BatchEnv:
        try:
            envs = open_envs(self.factory, self.identities, self.options)
        except EnvError as error:
            raise SettingError("env", str(error)) from error
        if envs.slots != len(self.identities):
            envs.close()
            cause = f"is {len(self.identities):,}, but {self.factory.name} has {envs.slots:,} copies"
            raise SettingError("rollout.envs_per_worker", cause)
        return envs

    def _play(self, seed: int) -> TrialResult:
        envs, generator, result = self._open(), np.random.default_rng(seed), TrialResult(0.0)
        step_seconds: list[float] = []
        seen: list[Observations] = []
        try:
            step = envs.reset(range(seed * envs.slots, (seed + 1) * envs.slots))
            while len(step_seconds) < _STEPS and (len(step_seconds) < 2 or sum(step_seconds) < _SECONDS):
                observations = self._packed(step.observations)
                self._note_sets(observations, result)
                legal = random_actions(self.actions, envs.slots, self.actions.mask(observations), generator)
                began_at = time.monotonic()
                envs.send(self.actions.to_env(legal), step.slots)
                step = envs.receive()
                step_seconds.append(time.monotonic() - began_at)
                # The first step may load or compile something, and any other may have waited for a core.
                result.step_seconds = min(step_seconds) * self.options.processes / envs.slots
                seen.append({leaf.name: step.observations[leaf.name] for leaf in self.packer.observations.images})
                _follow_first_episode(step, result)
            self._play_on(envs, step, generator, result)
        except ContractError:
            raise
        except EnvError as error:
            if not step_seconds:
                raise TrainingError(str(error)) from error
            log.warning("In a trial before training, %s", error)
        finally:
            envs.close()
        moved = [np.mean(earlier != seen[-1][name]) for name, earlier in seen[(len(seen) - 1) // 2].items()]
        result.moving_share, result.step_calls = float(max(moved, default=0)), envs.step_calls
        return result

    def _play_on(self, envs: BatchEnv, step: TimeStep, generator: np.random.Generator, result: TrialResult) -> None:
        """The first copy goes on alone. Its actions are drawn ahead where no mask can forbid them, which is quicker.
        Its sets are still measured, since they may grow in the course of an episode."""
        actions, first = self.actions, np.arange(1)
        last_call = envs.step_calls + self.further_calls(result.step_seconds)
        drawn = actions.to_env(random_actions(actions, _DRAWN_AHEAD, None, generator))
        while not result.has_ended and envs.step_calls < last_call:
            chosen = nest.take(drawn, generator.integers(_DRAWN_AHEAD, size=1))
            if actions.masks or self.packer.observations.sets:
                observations = self._packed(nest.take(step.observations, first))
                self._note_sets(observations, result)
                if actions.masks:
                    chosen = actions.to_env(random_actions(actions, 1, actions.mask(observations), generator))
            envs.send(chosen, first)
            step = envs.receive()
            _follow_first_episode(step, result)

    def _note_sets(self, packed: Observations, result: TrialResult) -> None:
        result.set_sizes = result.set_sizes.at_least(self.packer.observations.largest_sets(packed))

    def _packed(self, observations: Observations) -> Observations:
        try:
            return self.packer.pack(observations)
        except FaultyObservationError as error:
            kind = ContractError if error.fault.breaks_contract else EnvError
            raise kind(f"env {error.fault.row} ({self.factory.name}): {error}") from None


def _follow_first_episode(step: TimeStep, result: TrialResult) -> None:
    if not result.has_ended:
        result.episode_steps += 1
        result.has_ended = bool(step.terminated[0] or step.truncated[0])
