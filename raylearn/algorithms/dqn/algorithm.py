"""DQN's parts and defaults."""

import math

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.dqn.loss import DQNLoss
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    layered,
    many_envs,
    replay_for_many_envs,
    replay_for_sets,
    trajectory_steps_for_sets,
    within,
    worker_count,
)
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.items.replay_sequences import SequenceLengths
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import QHead

_KERNEL = KernelReference("raylearn.algorithms.dqn.kernel:DQNKernel", checksum=2912000592)
_ENVS = 16
_BATCH_SIZE = 64
_SEQUENCES = 16
_MOST_PADDING_FACTOR = 4
_FEWEST_STEPS_PER_SEQUENCE = 5000  # of the budget, so that a short run still makes many updates
_BLOCK_BYTES = 32 << 20
_BLOCKS = 50  # at least, so that a short run acts on what it has learned
_FEWEST_SAMPLES = 1_000_000
_TARGET_COPIES = 1000
# With less, the steps without a reward are hardly drawn at first, and all values rush towards the rewarded ones.
_PRIORITY_FLOOR = 0.1
_SHORTEST_TARGET_PERIOD = 10


class DQN(Algorithm[DQNSettings]):
    """Ape-X DQN, and with an LSTM R2D2. A subclass may replace `Loss`, and extend `Settings`."""

    section = "dqn"
    Settings = DQNSettings
    Loss = DQNLoss
    default_exploration = "per_worker_epsilon_greedy"

    def parts(self, settings: DQNSettings) -> Replayed:
        return Replayed(
            head=QHead(settings.dueling, settings.quantiles, settings.stream_width, settings.rescale_values),
            loss=self.Loss(settings),
            n_step=settings.n_step,
            sequencing=SequenceLengths(settings.sequence_steps, settings.burn_in_steps),
            target=TargetNetwork(settings.target_every, settings.target_tau),
            kernel=_KERNEL,
        )

    def defaults(self, settings: DQNSettings, facts: Facts) -> Defaults:
        own = _for_pictures(facts) if facts.has_images else _for_numbers(facts)
        if facts.is_recurrent:
            own = layered(own, _for_sequences(settings, facts, own["replay"]["samples_per_insert"]))
        workers = worker_count(facts, min(32, max(1, facts.cores if facts.is_slow else facts.cores - 3)))
        if facts.is_recurrent and not facts.workers:  # each sends to one shard
            workers = max(workers, facts.shards)
        if total := many_envs(facts, workers):
            own = layered(own, _for_many_envs(facts, own, total))
        learner, samples_per_insert = own["learner"], own["replay"]["samples_per_insert"]
        updates = facts.steps * samples_per_insert / learner["batch_size"]
        # Each copy carries values back by n steps, so even a short run needs some hundreds of them.
        target_every = within(_SHORTEST_TARGET_PERIOD, updates / _TARGET_COPIES, own["dqn"]["target_every"])
        sized: Defaults = {
            "rollout": {
                "workers": workers,
                "envs_per_worker": envs_per_worker(facts, workers, _ENVS, at_least=2),
                "block_steps": within(1, facts.steps / _BLOCKS / workers, _longest_block(facts, workers)),
            },
            "replay": {"warmup": within(learner["batch_size"], facts.steps / 20, 1000)},
            "dqn": {"target_every": target_every},
        }
        if self.default_exploration == DQN.default_exploration and not facts.starts_trained:
            # Until Q means something, its best action is one arbitrary action, and a sparse reward is never found.
            epsilon = {"start": 1.0, "end": 0.4, "steps": within(1, facts.steps / 5, max(50_000, 200 * total))}
            sized["exploration"] = {"epsilon": epsilon, "from_first_reward": True}
            if facts.is_competitive:  # nearly greedy players would repeat a few games, and meet no other opening
                sized["exploration"]["alpha"] = 1
        if facts.has_agents:  # a longer return would take in more of the other agents' exploring moves
            sized["dqn"]["n_step"] = 1
        if facts.is_recurrent and facts.set_bytes:
            sized["dqn"]["sequence_steps"] = trajectory_steps_for_sets(facts, settings.sequence_steps)
        defaults = layered(common_defaults(facts), own, sized)
        if total:
            defaults = layered(defaults, replay_for_many_envs(facts, total, workers))
        return layered(defaults, replay_for_sets(facts, defaults))

    def implied_defaults(self, settings: DQNSettings) -> dict[str, Defaults]:
        return {
            "dqn.target_tau": {"dqn": {"target_every": 1}} if settings.target_tau < 1 else {},
            "dqn.double": {"dqn": {"munchausen": False}} if "double" in settings.model_fields_set else {},
            "dqn.rescale_values": {"learner": {"normalize_returns": False}} if settings.rescale_values else {},
        }

    def idle_settings(self, settings: DQNSettings, facts: Facts) -> dict[str, str]:
        idle = {} if facts.is_recurrent else dict.fromkeys(["sequence_steps", "burn_in_steps"], "without model.lstm")
        if not settings.munchausen:
            idle |= dict.fromkeys(["munchausen_temperature", "munchausen_share"], "without dqn.munchausen")
        return idle


def _for_sequences(settings: DQNSettings, facts: Facts, samples_per_insert: int) -> Defaults:
    """Sizes count padding, which is most of a sequence where episodes are short. A minibatch then has more sequences,
    with room for episodes to grow to twice the length that the trial saw."""
    affordable = facts.steps / _FEWEST_STEPS_PER_SEQUENCE
    padding = settings.sequence_steps / (2 * (facts.episode_steps or math.inf))
    factor = within(1, min(padding, affordable), _MOST_PADDING_FACTOR)
    sequences = factor * within(2, affordable, _SEQUENCES)
    defaults: Defaults = {
        "learner": {"batch_size": sequences * settings.sequence_steps, "updates_per_call": 8},
        "replay": {"samples_per_insert": factor * samples_per_insert},
    }
    if not facts.has_images:
        defaults["model"] = {"hidden": [64]}
        defaults["learner"] |= {"lr": 2e-3}
        # The rewards of later exploring actions drown what a memory is worth to this one.
        defaults["dqn"] = {"target_every": 20, "n_step": 1}
    return defaults


def _for_many_envs(facts: Facts, usual: Defaults, envs: int) -> Defaults:
    """Their steps are cheap, so each is replayed less often, in larger minibatches."""
    if facts.is_slow or facts.has_images:
        return {}
    return {
        "learner": {"batch_size": max(usual["learner"]["batch_size"], min(envs, 256))},
        "replay": {
            "samples_per_insert": within(4, 8 * _FEWEST_SAMPLES / facts.steps, usual["replay"]["samples_per_insert"])
        },
    }


def _for_pictures(facts: Facts) -> Defaults:
    if facts.has_grids_only:
        return {
            "model": {"layer_norm": True},
            "learner": {"lr": 1e-3, "batch_size": _BATCH_SIZE, "updates_per_call": 32},
            "replay": {"samples_per_insert": within(4, _FEWEST_SAMPLES / facts.steps, 16)},
            "dqn": {"target_every": 100},
        }
    if facts.has_gpu:  # on which a larger minibatch costs hardly more
        return {
            "learner": {"lr": 5e-4, "batch_size": within(_BATCH_SIZE, facts.steps / 2000, 256), "updates_per_call": 32},
            "replay": {"samples_per_insert": 8},
            "dqn": {"target_every": 250},
        }
    return {
        "learner": {"lr": 5e-4, "batch_size": _BATCH_SIZE, "updates_per_call": 8},
        "replay": {"samples_per_insert": 6},
        "dqn": {"target_every": 250},
    }


def _for_numbers(facts: Facts) -> Defaults:
    minibatch_bytes = _BATCH_SIZE * 2 * (4 * facts.feature_width + facts.set_bytes)
    updates_per_call = within(1, _BLOCK_BYTES / minibatch_bytes, 256 if facts.can_be_compiled else 64)
    # Few steps are replayed more often, where that costs little beside the env.
    highest_ratio = 128 if facts.is_slow else 32 if facts.can_be_compiled else 16
    return {
        # Without layer norm, a greedy policy can go round in a loop of overrated states for most of a run.
        "model": {"layer_norm": not facts.is_recurrent},
        "learner": {"gamma": 0.995, "batch_size": _BATCH_SIZE, "updates_per_call": updates_per_call},
        "replay": {
            "samples_per_insert": within(16, _FEWEST_SAMPLES / facts.steps, highest_ratio),
            "epsilon": _PRIORITY_FLOOR,
        },
        # The best action often leads by less than the Q-values' noise, unless Munchausen's targets widen the gap.
        "dqn": {"target_every": 50, "munchausen": not facts.is_recurrent},
    }


def _longest_block(facts: Facts, workers: int) -> int:
    return (
        128 if facts.has_images and not (facts.has_grids_only or facts.has_gpu) else within(256, 2048 / workers, 1024)
    )
