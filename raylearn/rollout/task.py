"""What workers and the evaluator need to know about a run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from raylearn.core.seeding import derive_seed
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions
from raylearn.envs.watch import Watch
from raylearn.exploration.base import Exploration, make_exploration
from raylearn.models.spec import ModelSpec
from raylearn.rollout.costs import Bound, Stretches
from raylearn.settings.base import AnyCase, Positive, PositiveCount, Settings, at_most
from raylearn.settings.needs import Needs

_MOST_ENVS = 65_536
_FEWEST_TURNS = 8
MAX_SIDE_BY_SIDE = 16
CALL_SECONDS_PER_WORKER = 0.004
"""If calls to workers last this long for each worker that there is, they take about half of the driver's time."""


class RolloutSettings(Settings):
    workers: Annotated[PositiveCount, at_most(10_000)] = 1
    """Rollout workers."""
    envs_per_worker: Annotated[PositiveCount, at_most(_MOST_ENVS)] = 8
    """Envs that a worker acts in at once. By default, a batched simulator keeps its own number of copies."""
    vector: Annotated[Literal["inline", "subprocess", "shared_memory", "ray", "native"], AnyCase] = "inline"
    """Where a worker's envs run. A batched simulator is always `native`."""
    processes: Annotated[PositiveCount | None, at_most(_MOST_ENVS), Needs.HOSTED_ENVS] = None
    """Processes or actors that share a worker's envs. Null: the worker's share of the cores, or one per
    env for `ray` and with `ready_envs`."""
    ready_envs: Annotated[PositiveCount | None, at_most(_MOST_ENVS), Needs.HOSTED_ENVS] = None
    """Step asynchronously: act as soon as this many envs are ready."""
    ready_timeout_seconds: Annotated[Positive | None, Needs.READY_ENVS] = None
    """With `ready_envs`: after this long, act on however many are ready."""
    paired_envs: Annotated[PositiveCount, at_most(_MOST_ENVS)] = 1
    """Groups of so many of a worker's envs play the same seeds, which cancels their common luck from the advantages.
    It is 4 for policy gradients on inline envs with one agent, and a worker stops it where it does not pay."""
    device: Annotated[Literal["cpu", "auto", "cuda"], AnyCase] = "cpu"
    """Where workers run the model to act. `auto` is the learner's GPU, if it has one and reserves no more than half of
    it. Not with `a3c`."""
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
        """How many an evaluation plays side by side. Envs that may need a process each keep a worker's count."""
        if self.is_hosted or self.envs_per_worker == 1:
            return self.envs_per_worker
        if self.vector == "native":  # a batched simulator may have many more
            return max(self.envs_per_worker, MAX_SIDE_BY_SIDE)
        return MAX_SIDE_BY_SIDE

    @property
    def local_backend(self) -> str:
        """Where the envs run outside training. One that is hosted there may need a process of its own."""
        if self.is_hosted:
            return "subprocess"
        return "inline"

    def env_processes(self, cores: int) -> int:
        """How many processes a worker's envs are spread over."""
        if not self.is_hosted:
            return 1
        if self.vector == "ray" or self.ready_envs:
            default = self.envs_per_worker
        else:
            default = max(1, cores // self.workers)
        return min(self.envs_per_worker, self.processes or default)

    def evaluator_identities(self, count: int, seed: int | None) -> list[EnvIdentity]:
        return self.identities(self.workers, count, seed)

    def scoring_identities(self, count: int, seed: int | None) -> list[EnvIdentity]:
        """The identities of the envs of the evaluate command, and of a loaded policy."""
        return self.identities(self.workers + 1, count, seed)

    def identities(self, owner: int, count: int, seed: int | None) -> list[EnvIdentity]:
        """`owner` counts the workers from 0, then the evaluator, and then the evaluate command."""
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
    most_threads: int
    """For one process: the cores, unless the user's OMP_NUM_THREADS says fewer."""
    resources_per_env: Mapping[str, float]
    timeout_seconds: float
    wait_seconds: float
    """How long to wait for resources that the cluster lacks."""
    policy: str = ""
    """The name of the policy, if the env has several agents. Each policy of a run has a task."""
    pool_share: float = 0.0
    """The share of the games that are played against past versions."""
    sparring_rule: object = None
    """The user's rule, if some games are played against it."""
    bounds: tuple[Bound, ...] = ()
    """The sides of the limits that learning pays for."""
    stretches: Stretches = Stretches()  # noqa: RUF009
    elapsed_key: str | None = None
    """The number in `info` that says how long a step took. With it, `gamma` is for each unit of time."""

    @property
    def watch(self) -> Watch:
        """The numbers of the bounds come first, and then the elapsed time."""
        names = tuple(bound.name for bound in self.bounds)
        overs = tuple(bound.over for bound in self.bounds)
        if self.elapsed_key is not None:
            return Watch((*names, self.elapsed_key), (*overs, "sum"))
        turns_per_step = 1.0
        if self.env.roster.is_turn_based:
            turns_per_step /= len(self.env.roster.agents)
        return Watch(names, overs, step_discount=self.gamma**turns_per_step)

    @property
    def agents(self) -> tuple[str, ...]:
        return self.env.roster.policies[self.policy]

    @property
    def slots(self) -> int:
        """How many slots a worker has, counting those of the other policies' agents."""
        return self.rollout.envs_per_worker * len(self.env.roster.agents)

    @property
    def actions_per_step(self) -> int:
        """The most actions that this policy takes in one step of an env."""
        if self.env.roster.is_turn_based:
            return 1
        return len(self.agents)

    def sequence_steps(self, env_steps: int) -> int:
        """About how many turns an agent has in so many steps of its env."""
        if not self.env.roster.is_turn_based:
            return env_steps
        return max(min(env_steps, _FEWEST_TURNS), math.ceil(env_steps / len(self.env.roster.agents)))

    @property
    def steps_native_twin(self) -> bool:
        """Whether workers step the vector env that a single env's registration names, in place of its copies."""
        return self.rollout.vector == "native" and not self.env.layout.steps_together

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
        if self.deterministic:
            return float("inf")
        return max(0.5, CALL_SECONDS_PER_WORKER * self.rollout.workers)

    def make_exploration(self, worker: int | None, *stream: int) -> Exploration:
        """A worker's strategy, or with None the learner's instance, which never acts."""
        envs, framework = self.slots, self.framework
        if worker is None:
            framework = "numpy"
        return make_exploration(
            self.exploration,
            self.model.actions.model_space,
            framework=framework,
            seed=derive_seed(self.seed, "exploration", str(worker), *stream),
            num_envs=envs,
            first_env=(worker or 0) * envs,
            total_envs=self.rollout.workers * envs,
            observation_space=self.model.observations.space,
        )

    @property
    def env_options(self) -> EnvOptions:
        rollout = self.rollout
        return EnvOptions(
            backend=rollout.vector,
            processes=rollout.env_processes(self.cores),
            timeout_seconds=self.timeout_seconds,
            resources_per_env=self.resources_per_env,
            wait_seconds=self.wait_seconds,
            ready_envs=rollout.ready_envs,
            ready_timeout_seconds=rollout.ready_timeout_seconds,
        )
