"""What workers and the evaluator need to know about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from raylearn.core.errors import ContractError
from raylearn.core.seeding import derive_seed, seed_global_generators
from raylearn.core.settings import AnyCase, Positive, PositiveCount, Settings, at_most
from raylearn.core.spaces import space_layout
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.infos import FINAL_NUMBERS
from raylearn.envs.vector.native import NativeVectorEnv
from raylearn.exploration.base import Exploration, make_exploration
from raylearn.models.spec import ModelSpec

_MOST_ENVS = 65_536
MAX_SIDE_BY_SIDE = 16
CALL_SECONDS_PER_WORKER = 0.004
"""If calls to workers last this long for each worker that there is, they take about half of the driver's time."""


class RolloutSettings(Settings):
    workers: Annotated[PositiveCount, at_most(10_000)] = 1
    """Rollout workers."""
    envs_per_worker: Annotated[PositiveCount, at_most(_MOST_ENVS)] = 8
    """Envs that a worker acts in at once."""
    vector: Annotated[Literal["inline", "subprocess", "shared_memory", "ray", "native"], AnyCase] = "inline"
    """Where a worker's envs run."""
    processes: Annotated[PositiveCount | None, at_most(_MOST_ENVS)] = None
    """Processes or actors that share a worker's envs. Null: the worker's share of the cores, or one per
    env for `ray` and with `ready_envs`."""
    ready_envs: Annotated[PositiveCount | None, at_most(_MOST_ENVS)] = None
    """Step asynchronously: act as soon as this many envs are ready."""
    ready_timeout_seconds: Positive | None = None
    """With `ready_envs`: after this long, act on however many are ready."""
    block_steps: Annotated[PositiveCount, at_most(10_000_000)] = 1024
    """Env steps in one call to a worker, rounded up to whole rollouts. Unless the run is deterministic, a
    call also ends after half a second, or 4 ms for each worker if that is longer. Without replay, a round is one such
    block for each worker."""

    @property
    def is_hosted(self) -> bool:
        """Whether the envs run outside the worker's process."""
        return self.vector not in ("inline", "native")

    @property
    def episodes_at_once(self) -> int:
        """In an evaluation. Hosted or single envs may not bear company, so they keep a worker's count."""
        return self.envs_per_worker if self.is_hosted or self.envs_per_worker == 1 else MAX_SIDE_BY_SIDE

    def evaluator_identities(self, count: int, seed: int | None) -> list[EnvIdentity]:
        return self.identities(self.workers, count, seed)

    def scoring_identities(self, count: int, seed: int | None) -> list[EnvIdentity]:
        """For the evaluate command, and a loaded policy."""
        return self.identities(self.workers + 1, count, seed)

    def identities(self, owner: int, count: int, seed: int | None) -> list[EnvIdentity]:
        """`owner` counts the workers from 0, and then those two."""
        first = min(owner, self.workers) * self.envs_per_worker + max(0, owner - self.workers) * self.episodes_at_once
        seeds = [None if seed is None else derive_seed(seed, row) for row in range(count)]
        return [EnvIdentity(first + row, owner + 1, row, self.workers, seeds[row]) for row in range(count)]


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
    wait_seconds: float
    """For resources that the cluster lacks."""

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
        return float("inf") if self.deterministic else max(0.5, CALL_SECONDS_PER_WORKER * self.rollout.workers)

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

    @property
    def env_processes(self) -> int:
        """Those that a worker's envs are spread over."""
        rollout = self.rollout
        if not rollout.is_hosted:
            return 1
        one_each = rollout.vector == "ray" or rollout.ready_envs
        default = rollout.envs_per_worker if one_each else max(1, self.cores // rollout.workers)
        return min(rollout.envs_per_worker, rollout.processes or default)

    def make_training_envs(self, worker: int, stream: int) -> VectorEnv | NativeVectorEnv:
        count, seed = self.rollout.envs_per_worker, derive_seed(self.seed, "global", worker, stream)
        if self.rollout.vector == "native":
            seed_global_generators(seed)
            return NativeVectorEnv(self.env, count)
        copies = [EnvCopy(self.env, identity) for identity in self.rollout.identities(worker, count, seed)]
        return self.make_envs(copies, (FINAL_NUMBERS, "lives") if self.env.is_atari else (FINAL_NUMBERS,))

    def make_envs(self, copies: Sequence[EnvCopy], info_keys: tuple[str, ...] = ()) -> VectorEnv:
        envs = VectorEnv(
            copies,
            self.rollout.vector if self.rollout.is_hosted else "inline",
            processes=self.env_processes,
            timeout_seconds=self.timeout_seconds,
            resources_per_env=self.resources_per_env,
            info_keys=info_keys,
            wait_seconds=self.wait_seconds,
        )
        self.require_own_spaces(envs)
        return envs

    def require_own_spaces(self, envs: VectorEnv) -> None:
        for role in ("observation", "action"):
            expected, found = getattr(self.model, f"{role}_space"), getattr(envs, f"single_{role}_space")
            if space_layout(found, role) != space_layout(expected, role):
                envs.close()
                raise ContractError(f"one copy of {self.env.name} has the {role} space {found}, another {expected}")
