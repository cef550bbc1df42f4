"""What workers and the evaluator need to know about a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from raylearn.core.seeding import derive_seed
from raylearn.core.settings import AnyCase, Positive, PositiveCount, Settings
from raylearn.envs.factory import EnvFactory
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.native import NativeVectorEnv
from raylearn.exploration.base import Exploration, make_exploration
from raylearn.models.spec import ModelSpec


class RolloutSettings(Settings):
    workers: PositiveCount = 1
    """Rollout workers."""
    envs_per_worker: PositiveCount = 8
    """Envs that a worker acts in at once."""
    vector: Annotated[Literal["inline", "subprocess", "shared_memory", "ray", "native"], AnyCase] = "inline"
    """Where a worker's envs run."""
    processes: PositiveCount | None = None
    """Processes or actors that share a worker's envs. Null: the worker's share of the cores, or one per
    env for `ray` and with `ready_envs`."""
    ready_envs: PositiveCount | None = None
    """Step asynchronously: act as soon as this many envs are ready."""
    ready_timeout_seconds: Positive | None = None
    """With `ready_envs`: after this long, act on however many are ready."""
    block_steps: PositiveCount = 1024
    """Env steps in one call to a worker, rounded up to whole rollouts. Unless the run is deterministic, a
    call also ends after half a second. Without replay, a round is one such block for each worker."""


@dataclass(frozen=True)
class Task:
    env: EnvFactory
    model: ModelSpec
    rollout: RolloutSettings
    exploration: Mapping[str, Any]
    framework: str
    gamma: float
    normalizes_returns: bool
    seed: int
    deterministic: bool
    cores: int
    resources_per_env: Mapping[str, float]
    timeout_seconds: float

    @property
    def stacks_frames(self) -> bool:
        """Whether the observation is one stack of frames, which replay then stores frame by frame."""
        return self.env.settings.frame_stack > 1 and self.model.observations.leaves[0].path == ()

    def block_steps(self, steps_per_env: int = 1, at_least: int = 1) -> int:
        """`rollout.block_steps`, rounded up to whole rollouts of all a worker's envs."""
        unit = steps_per_env * self.rollout.envs_per_worker
        return -(-max(self.rollout.block_steps, at_least) // unit) * unit

    @property
    def call_seconds(self) -> float:
        """When a worker should return early, so that slow envs keep the run responsive."""
        return float("inf") if self.deterministic else 0.5

    def make_exploration(self, worker: int | None, *stream: int) -> Exploration:
        """A worker's strategy, or with None the learner's instance, which never acts."""
        envs = self.rollout.envs_per_worker
        return make_exploration(
            self.exploration,
            self.model.actions.model_space,
            framework="numpy" if worker is None else self.framework,
            seed=derive_seed(self.seed, "exploration", str(worker), *stream),
            num_envs=envs,
            first_env=(worker or 0) * envs,
            total_envs=self.rollout.workers * envs,
            observation_space=self.model.observation_space,
        )

    def make_training_envs(self) -> VectorEnv | NativeVectorEnv:
        if self.rollout.vector == "native":
            return NativeVectorEnv(self.env, self.rollout.envs_per_worker)
        return self.make_envs(self.rollout.envs_per_worker, ("lives",) if self.env.is_atari else ())

    def make_envs(self, count: int, info_keys: tuple[str, ...] = (), render: bool = False) -> VectorEnv:
        rollout = self.rollout
        one_each = rollout.vector == "ray" or rollout.ready_envs
        return VectorEnv(
            [partial(self.env, render)] * count,
            "inline" if rollout.vector == "native" else rollout.vector,
            processes=rollout.processes or (count if one_each else max(1, self.cores // rollout.workers)),
            timeout_seconds=self.timeout_seconds,
            resources_per_env=self.resources_per_env,
            info_keys=info_keys,
        )
