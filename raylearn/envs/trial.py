"""Trying an env for a moment as training will use it, before anything expensive starts."""

import time
from typing import NamedTuple

import numpy as np

from raylearn.core.actions import ActionSpec
from raylearn.core.errors import ContractError, EnvError, SettingError, TrainingError
from raylearn.core.logging import log
from raylearn.core.machine import keeping_directory
from raylearn.core.observations import NOT_FLAGS, Observations, ObservationSpec
from raylearn.core.seeding import OwnGenerators
from raylearn.core.watchdog import watching_for_hangs
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.exploration.distributions import from_outputs

_STEPS = 20
_SECONDS = 0.25


class TrialResult(NamedTuple):
    step_seconds: float
    moving_share: float = 0.0
    """The share of the images' pixels that differ between the middle of the trial and its end."""


def try_env(
    factory: EnvFactory,
    identities: list[EnvIdentity],
    options: EnvOptions,
    spec: ObservationSpec,
    actions: ActionSpec,
    start_seconds: float,
) -> TrialResult:
    """A failure after the first step may be a rare one, which training survives, so it only gets a warning."""
    with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(start_seconds):
        try:
            try:
                return _play(factory, identities, options, spec, actions, seed=0)
            except TrainingError as error:
                # It may be chance, so another seed is tried, unless that could cost another timeout.
                if isinstance(error.__cause__ and error.__cause__.__cause__, TimeoutError):
                    raise
                return _play(factory, identities, options, spec, actions, seed=1)
        except ContractError as error:
            raise SettingError("env", str(error)) from error


def _play(
    factory: EnvFactory,
    identities: list[EnvIdentity],
    options: EnvOptions,
    spec: ObservationSpec,
    actions: ActionSpec,
    seed: int,
) -> TrialResult:
    try:
        envs = open_envs(factory, identities, options)
    except EnvError as error:
        raise SettingError("env", str(error)) from error
    if envs.slots != len(identities):
        envs.close()
        raise SettingError(
            "rollout.envs_per_worker", f"is {len(identities):,}, but {factory.name} has {envs.slots:,} copies"
        )
    generator = np.random.default_rng(seed)
    step_seconds: list[float] = []
    seen: list[Observations] = []
    try:
        step = envs.reset(range(seed * envs.slots, (seed + 1) * envs.slots))
        while len(step_seconds) < _STEPS and (len(step_seconds) < 2 or sum(step_seconds) < _SECONDS):
            if fault := spec.find_fault(step.observations):
                raise (ContractError if NOT_FLAGS in fault[1] else EnvError)(
                    f"env {fault[0]} ({factory.name}): {fault[1]}"
                )
            outputs = generator.uniform(-1, 1, (envs.slots, actions.logits + 2 * actions.reals)).astype(np.float32)
            legal = from_outputs(actions.model_space, outputs, actions.mask(step.observations), "numpy").mode()
            began_at = time.monotonic()
            envs.send(actions.to_env(legal), step.slots)
            step = envs.receive()
            step_seconds.append(time.monotonic() - began_at)
            seen.append({leaf.name: step.observations[leaf.name] for leaf in spec.images})
    except ContractError:
        raise
    except EnvError as error:
        if not step_seconds:
            raise TrainingError(str(error)) from error
        log.warning("In a trial before training, %s", error)
    finally:
        envs.close()
    moved = [np.mean(earlier != seen[-1][name]) for name, earlier in seen[(len(seen) - 1) // 2].items()]
    # The first step may load or compile something, and any other may have waited for a core.
    return TrialResult(min(step_seconds) * options.processes / envs.slots, float(max(moved, default=0)))
