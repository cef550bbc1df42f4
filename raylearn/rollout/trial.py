"""Trying an env for a moment as training will use it, before anything expensive starts."""

import time
from contextlib import closing, nullcontext
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, SettingError, TrainingError
from raylearn.core.logging import log
from raylearn.core.machine import keeping_directory
from raylearn.core.observations import NOT_FLAGS
from raylearn.core.seeding import seeded_globally
from raylearn.envs.factory import EnvCopy
from raylearn.envs.probe import time_limited
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.exploration.distributions import from_outputs
from raylearn.rollout.task import Task

_STEPS = 20
_SECONDS = 0.25


class TrialResult(NamedTuple):
    step_seconds: float
    moving_share: float = 0.0
    """Of the images' pixels, how many differ between the middle of the trial and its end."""


UNTRIED = TrialResult(0.0)


@keeping_directory()
def try_env(task: Task, copies: int, shares_process: bool, start_seconds: float) -> TrialResult:
    """A failure after the first step may be a rare one, which training survives, so it only gets a warning."""
    # Envs in other processes have a limit of their own.
    limit = nullcontext() if task.rollout.is_hosted else time_limited(copies * start_seconds)
    with seeded_globally(task.seed), limit:
        try:
            try:
                return _play(task, copies, shares_process, seed=0)
            except TrainingError as error:
                # It may be chance, so another seed is tried; but not after the time limit, which fires only once.
                if isinstance(error.__cause__ and error.__cause__.__cause__, TimeoutError):
                    raise
                return _play(task, copies, shares_process, seed=1)
        except ContractError as error:
            raise SettingError("env", str(error)) from error


def _play(task: Task, copies: int, shares_process: bool, seed: int) -> TrialResult:
    with closing(_make(task, copies, shares_process)) as envs:
        generator = np.random.default_rng(seed)
        step_seconds: list[float] = []
        seen: list[nest.Nest] = []
        try:
            batch, _ = envs.reset(seed=seed * copies)
            while len(step_seconds) < _STEPS and (len(step_seconds) < 2 or sum(step_seconds) < _SECONDS):
                actions, began_at = _legal_actions(task, batch, generator), time.monotonic()
                batch, *_ = envs.step(actions)
                step_seconds.append(time.monotonic() - began_at)
                seen.append(batch)
        except ContractError:
            raise
        except EnvError as error:
            if not step_seconds:
                raise TrainingError(str(error)) from error
            log.warning("In a trial before training, %s", error)
    # The first step may load or compile something, and any other may have waited for a core.
    seconds = min(step_seconds) / (copies if shares_process else 1)
    earlier, later = seen[(len(seen) - 1) // 2], seen[-1]
    paths = [leaf.path for leaf in task.model.observations.images]
    moved = [np.mean(nest.at(earlier, path) != nest.at(later, path)) for path in paths]
    return TrialResult(seconds, float(max(moved, default=0)))


def _make(task: Task, copies: int, shares_process: bool) -> VectorEnv:
    factories = [EnvCopy(task.env, identity) for identity in task.rollout.identities(0, copies, task.seed)]
    backend = "subprocess" if task.rollout.is_hosted else "inline"
    processes = 1 if shares_process else copies
    try:
        envs = VectorEnv(factories, backend, processes=processes, timeout_seconds=task.timeout_seconds, info_keys=())
    except EnvError as error:
        raise SettingError("env", str(error)) from error
    task.require_own_spaces(envs)
    return envs


def _legal_actions(task: Task, batch: object, generator: np.random.Generator) -> object:
    spec, actions = task.model.observations, task.model.actions
    observations = spec.flatten(batch)
    if fault := spec.find_fault(observations):
        kind = ContractError if NOT_FLAGS in fault[1] else EnvError
        raise kind(f"env {fault[0]} ({task.env.name}): {fault[1]}")
    rows = len(observations[spec.leaves[0].name])
    outputs = generator.uniform(-1, 1, (rows, actions.logits + 2 * actions.reals)).astype(np.float32)
    return actions.to_env(from_outputs(actions.model_space, outputs, actions.mask(observations), "numpy").mode())
