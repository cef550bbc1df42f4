"""What the built-ins' defaults share: sizes that follow the input and the budget."""

import math

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.learning.demonstrations import FUNCTION_STEPS
from raylearn.models.set_costs import most_minibatch_steps, steps_within
from raylearn.replay.shard import ReplaySettings
from raylearn.rollout.task import CALL_SECONDS_PER_WORKER, RolloutSettings

_QUICKEST_STEP_SECONDS = 20e-6  # with acting
_LARGE_PICTURE_PIXELS = 10_000
FEW_WORKERS = 8
FEW_ENVS = 64
FEWEST_STEPS_PER_ENV = 4000
"""With fewer, an env gets through only a few episodes, and the policy changes much within each."""
_FEW_ENVS_PER_WORKER = 4
_USUAL_CAPACITY = ReplaySettings.model_fields["capacity"].default
# The memory that sets may take by default. It does not follow the machine, so that a run is the same on any.
_REPLAY_SET_BYTES = 2 << 30
_DEMONSTRATED_SET_BYTES = 256 << 20
_SET_BYTES_AT_ONCE = 128 << 20  # in a round or a draw, of which several copies are on their way
_SHORTEST_TRAJECTORY_STEPS = 4
_HINDSIGHT_GOALS = 4


def within(lowest: int, value: float, highest: int) -> int:
    """Rounds `value` down and holds it between the bounds. Where they cross, `lowest` wins."""
    return max(lowest, min(int(value), highest))


def has_large_pictures(facts: Facts) -> bool:
    return facts.pixels >= _LARGE_PICTURE_PIXELS


def worker_count(facts: Facts, usual: int) -> int:
    """The user's number of workers, or else `usual` unless the env calls for fewer."""
    if facts.workers:
        return facts.workers
    if facts.is_batched and facts.step_seconds < _QUICKEST_STEP_SECONDS:
        return 1  # with a quick batched simulator, one plays more than the learner can take
    if facts.most_envs:
        return min(usual, facts.most_envs)
    return usual


def cores_beside_replay(facts: Facts) -> int:
    """The cores for the workers of an algorithm with replay."""
    if facts.is_slow:  # the other processes then mostly wait for the env
        return facts.cores
    return max(1, facts.cores - 3)  # the learner, replay and the driver have one each


def has_cheap_steps(facts: Facts, workers: int) -> bool:
    """Whether each worker was given so many quick envs that steps cost less than learning from them."""
    envs = facts.envs_per_worker or 0
    return envs > _FEW_ENVS_PER_WORKER and workers * envs > FEW_ENVS and not facts.is_slow


def total_envs_of(facts: Facts, defaults: Defaults) -> int:
    """The envs of all workers, as the user has set them or else as these defaults have."""
    rollout = RolloutSettings(**defaults["rollout"])
    return rollout.workers * (facts.envs_per_worker or rollout.envs_per_worker)


def replay_for_many_envs(facts: Facts, usual: Defaults) -> Defaults:
    """Replay should hold whole episodes of each env, and its first items should not all be first steps."""
    envs = total_envs_of(facts, usual)
    if envs <= FEW_ENVS:
        return {}
    if facts.has_images:
        stored_steps_per_env = 64
    else:
        stored_steps_per_env = 512
    workers = usual["rollout"]["workers"]
    # Each env takes four steps on the same weights, or more if the calls would otherwise be the limit.
    steps_of_all_workers = within(1, facts.steps / 50, 4 * envs)
    fewest_blocks = 125 if facts.is_slow else 500  # slow steps leave the learner time to catch up within a block
    longest_steps = min(facts.steps / fewest_blocks / workers, usual["rollout"]["block_steps"])
    efficient_steps = min(steps_per_call(facts, workers), longest_steps)
    return {
        "rollout": {"block_steps": max(1, steps_of_all_workers // workers, int(efficient_steps))},
        "replay": {
            "capacity": max(_USUAL_CAPACITY, envs * stored_steps_per_env),
            "warmup": within(256, facts.steps / 20, max(1000, 16 * envs)),
        },
    }


def replay_for_goals(facts: Facts, usual: Defaults, section: str) -> Defaults:
    """As in Andrychowicz et al. 2017. A goal is near, and later steps of a window were taken for another one."""
    if not facts.has_goals:
        return {}
    capacity = usual["replay"].get("capacity", _USUAL_CAPACITY)
    if not facts.has_images:
        capacity *= 1 + _HINDSIGHT_GOALS
    return {
        "replay": {"hindsight_goals": _HINDSIGHT_GOALS, "capacity": capacity},
        "learner": {"gamma": 0.95},
        section: {"n_step": 1},
    }


def trajectory_steps_for_sets(facts: Facts, usual_steps: int) -> int:
    """Shortens a trajectory or a sequence that a minibatch has to hold whole, until its sets fit into memory."""
    return min(usual_steps, max(_SHORTEST_TRAJECTORY_STEPS, most_minibatch_steps(facts.set_gradient_bytes)))


def replay_for_sets(facts: Facts, usual: Defaults) -> Defaults:
    """Lowers the `usual` sizes of minibatches, calls and replay to what fits into memory with the trial's sets."""
    if not facts.set_bytes:
        return {}
    transition_bytes = 2 * facts.set_bytes  # an observation and the next
    at_once = steps_within(_SET_BYTES_AT_ONCE, transition_bytes)
    capacity = min(usual["replay"].get("capacity", _USUAL_CAPACITY), steps_within(_REPLAY_SET_BYTES, transition_bytes))
    batch_size = min(usual["learner"]["batch_size"], most_minibatch_steps(facts.set_gradient_bytes))
    return {
        "rollout": {"block_steps": within(1, at_once / usual["rollout"]["workers"], usual["rollout"]["block_steps"])},
        "learner": {
            "batch_size": batch_size,
            "updates_per_call": within(1, at_once / batch_size, usual["learner"]["updates_per_call"]),
        },
        "replay": {"capacity": capacity, "warmup": within(1, capacity / 2, usual["replay"]["warmup"])},
    }


def rounds_for_sets(facts: Facts, usual: Defaults, section: str, rollout_steps: int, stay_whole: bool) -> Defaults:
    """Lowers the `usual` sizes of minibatches and rounds to what fits into memory with the trial's sets.
    `rollout_steps` is the setting in `section`, and `stay_whole` says that a minibatch is whole trajectories."""
    if not facts.set_bytes:
        return {}
    rollout = usual["rollout"]
    rollout_steps = usual[section].get("rollout_steps", rollout_steps)
    worker_steps = max(1, steps_within(_SET_BYTES_AT_ONCE, facts.set_bytes) // rollout["workers"])
    env_steps = worker_steps // (facts.envs_per_worker or rollout["envs_per_worker"])
    rollout_steps = min(rollout_steps, max(_SHORTEST_TRAJECTORY_STEPS, env_steps))
    if stay_whole:
        rollout_steps = trajectory_steps_for_sets(facts, rollout_steps)
    return {
        "rollout": {"block_steps": min(rollout.get("block_steps", 1), worker_steps)},
        "learner": {"batch_size": min(usual["learner"]["batch_size"], most_minibatch_steps(facts.set_gradient_bytes))},
        section: {"rollout_steps": rollout_steps},
    }


def envs_per_worker(facts: Facts, workers: int, total: int, at_least: int) -> int:
    """More envs share the cost of acting. But slow ones are kept few, and so are those of many workers, so that each
    gets through whole episodes."""
    most_total = max(total, facts.steps / FEWEST_STEPS_PER_ENV)
    at_least = within(1, most_total / workers, at_least)
    if facts.is_slow:
        total = min(total, facts.steps // 2000)  # each env gets 2,000 steps
        at_least = 1
        if workers == 1:
            at_least = 2
    envs = max(at_least, total // workers)
    if facts.most_envs:
        return within(1, facts.most_envs / workers, envs)
    return envs


def steps_per_call(facts: Facts, workers: int, learner_steps_per_second: float = math.inf) -> float:
    """The fewest steps that a call to a worker should play. With fewer, the driver would be the limit before the
    workers or the learner are. Two workers are not counted, since they share their cores with the driver anyway."""
    steps_per_second = (workers - 2) / max(facts.step_seconds, _QUICKEST_STEP_SECONDS)
    return CALL_SECONDS_PER_WORKER * min(steps_per_second, learner_steps_per_second)


def _network(facts: Facts) -> dict[str, object]:
    if not facts.has_images:
        if facts.feature_width <= 64:
            return {"hidden": [64, 64]}
        return {"hidden": [128, 64]}
    if not facts.has_plain_convolutions:
        if has_large_pictures(facts):
            return {"hidden": [512]}
        return {"hidden": [128]}
    if facts.has_grids_only:  # Young and Tian 2019
        return {"conv": [(16, 3, 1)], "hidden": [128]}
    if not has_large_pictures(facts):
        return {"hidden": [128]}
    if facts.has_gpu:
        return {"conv": [(32, 8, 4), (64, 4, 2), (64, 3, 1)], "hidden": [512]}  # Mnih et al. 2015
    return {
        "conv": [(16, 8, 4), (32, 4, 2)],  # Mnih et al. 2013
        "hidden": [256],
        # Where much of a picture moves there is no work to skip, and PyTorch has more threads.
        "compiled": facts.moving_share <= 0.15,
    }


def _demonstrations(facts: Facts) -> dict[str, int]:
    # Before 50,000 steps, Q-values are too rough to do without a teacher.
    defaults = {"fade_steps": within(50_000, facts.steps, 10**12)}
    most_steps = steps_within(_DEMONSTRATED_SET_BYTES, facts.set_bytes)
    if most_steps < FUNCTION_STEPS:
        defaults["steps"] = most_steps
    return defaults


def common_defaults(facts: Facts) -> Defaults:
    """A network and demonstrations whose sizes fit the input and the budget."""
    return {"model": _network(facts), "demonstrations": _demonstrations(facts)}


def layered(*layers: Defaults) -> Defaults:
    """Merges layers of defaults, of which the later ones win."""
    merged: Defaults = {}
    for defaults in layers:
        for section, values in defaults.items():
            merged[section] = {**merged.get(section, {}), **values}
    return merged
