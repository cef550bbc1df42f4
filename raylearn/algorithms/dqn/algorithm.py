"""DQN's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.dqn.loss import DQNLoss
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sizing import (
    FEW_ENVS,
    FEWEST_STEPS_PER_ENV,
    common_defaults,
    cores_beside_replay,
    envs_per_worker,
    has_cheap_steps,
    layered,
    replay_for_goals,
    replay_for_many_envs,
    replay_for_sets,
    total_envs_of,
    trajectory_steps_for_sets,
    within,
    worker_count,
)
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.items.replay_sequences import SequenceLengths
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import QHead

_KERNEL = KernelReference("raylearn.algorithms.dqn.kernel:DQNKernel", checksum=2912000592)
_EASY_SAMPLES_PER_SECOND = 250_000  # about a quarter of what the compiled path learns from


class DQN(Algorithm[DQNSettings]):
    """Ape-X DQN, and with an LSTM R2D2. A subclass may replace `Loss`, and extend `Settings`."""

    section = "dqn"
    Settings = DQNSettings
    Loss = DQNLoss
    default_exploration = "per_worker_epsilon_greedy"

    def parts(self, settings: DQNSettings) -> Replayed:
        return Replayed(
            head=QHead(
                dueling=settings.dueling,
                quantiles=settings.quantiles,
                stream_width=settings.stream_width,
                rescaled=settings.rescale_values,
            ),
            loss=self.Loss(settings),
            n_step=settings.n_step,
            sequencing=SequenceLengths(settings.sequence_steps, settings.burn_in_steps),
            target=TargetNetwork(settings.target_every, settings.target_tau),
            kernel=_KERNEL,
        )

    def defaults(self, settings: DQNSettings, facts: Facts) -> Defaults:
        workers = _worker_count(facts)
        rollout = {"workers": workers, "envs_per_worker": envs_per_worker(facts, workers, total=16, at_least=2)}
        total_envs = total_envs_of(facts, {"rollout": rollout})
        if facts.has_images:
            defaults = _for_pictures(facts)
        else:
            defaults = _for_numbers(facts, workers)
        if facts.is_recurrent:
            defaults = layered(defaults, _for_sequences(settings, facts, defaults))
        if has_cheap_steps(facts, workers) and not facts.has_images:
            defaults = layered(defaults, _for_many_quick_envs(facts, defaults, total_envs))
        elif total_envs > FEW_ENVS and facts.can_be_compiled and not facts.has_images:
            defaults = layered(defaults, _for_few_episodes(facts, defaults, total_envs))
        defaults = layered(defaults, {"rollout": rollout}, _for_budget(facts, defaults, workers))
        defaults = layered(defaults, replay_for_many_envs(facts, defaults))
        defaults = layered(defaults, replay_for_goals(facts, defaults, "dqn"))
        if facts.has_agents:  # a longer return would take in more of the other agents' exploring moves
            defaults["dqn"]["n_step"] = 1
        if self.default_exploration == DQN.default_exploration and not facts.starts_trained:
            defaults["exploration"] = _exploration(facts, total_envs)
        return layered(common_defaults(facts), defaults, replay_for_sets(facts, defaults))

    def implied_defaults(self, settings: DQNSettings) -> dict[str, Defaults]:
        implied: dict[str, Defaults] = {}
        if settings.target_tau < 1:
            implied["dqn.target_tau"] = {"dqn": {"target_every": 1}}
        if "double" in settings.model_fields_set:
            implied["dqn.double"] = {"dqn": {"munchausen": False}}
        if settings.rescale_values:
            implied["dqn.rescale_values"] = {"learner": {"normalize_returns": False}}
        return implied

    def idle_settings(self, settings: DQNSettings, facts: Facts) -> dict[str, str]:
        idle: dict[str, str] = {}
        if not facts.is_recurrent:
            idle |= dict.fromkeys(["sequence_steps", "burn_in_steps"], "without model.lstm")
        if not settings.munchausen:
            idle |= dict.fromkeys(["munchausen_temperature", "munchausen_share"], "without dqn.munchausen")
        return idle


def _worker_count(facts: Facts) -> int:
    workers = worker_count(facts, usual=min(32, cores_beside_replay(facts)))
    if facts.is_recurrent and not facts.workers:  # a worker sends its sequences to one shard, and each shard needs some
        return max(workers, facts.shards)
    return workers


def _for_numbers(facts: Facts, workers: int) -> Defaults:
    batch_size = 64
    minibatch_bytes = batch_size * 2 * (4 * facts.feature_width + facts.set_bytes)
    if facts.can_be_compiled:
        most_updates_per_call = _longest_block_steps(facts) // 4
    else:
        most_updates_per_call = 64
    return {
        # Without layer norm, a greedy policy can go round in a loop of overrated states for most of a run.
        "model": {"layer_norm": not facts.is_recurrent},
        "learner": {
            "gamma": 0.995,
            "batch_size": batch_size,
            # The minibatches of one call take at most 32 MiB.
            "updates_per_call": within(1, 32 * 2**20 / minibatch_bytes, most_updates_per_call),
        },
        "replay": {
            "samples_per_insert": _samples_per_insert(facts, workers),
            # With less, the steps without a reward are hardly drawn at first, and all values rush towards the
            # rewarded ones.
            "epsilon": 0.1,
        },
        "dqn": {
            "target_every": 50,
            # The best action often leads by less than the Q-values' noise, unless Munchausen's targets widen the gap.
            "munchausen": not facts.is_recurrent,
        },
    }


def _samples_per_insert(facts: Facts, workers: int) -> int:
    """A short run replays each step more often, so as to learn from a million samples, where that costs little beside
    the env. So does a learner that would otherwise mostly wait for a slow env."""
    wanted = 1_000_000 / facts.steps
    if facts.is_slow and facts.can_be_compiled:
        affordable = _EASY_SAMPLES_PER_SECOND * facts.step_seconds / workers
        return within(within(16, affordable, 64), wanted, 128)
    if facts.is_slow:
        return within(16, wanted, 128)
    if facts.can_be_compiled:
        return within(16, wanted, 32)
    return 16


def _for_pictures(facts: Facts) -> Defaults:
    if facts.has_grids_only:
        return {
            "model": {"layer_norm": True},
            "learner": {"lr": 1e-3, "batch_size": 64, "updates_per_call": 32},
            # A short run replays each step more often, so as to learn from a million samples.
            "replay": {"samples_per_insert": within(4, 1_000_000 / facts.steps, 16)},
            "dqn": {"target_every": 100},
        }
    if facts.has_gpu:  # there a larger minibatch costs hardly more
        return {
            "learner": {"lr": 5e-4, "batch_size": within(64, facts.steps / 2000, 256), "updates_per_call": 32},
            "replay": {"samples_per_insert": 8},
            "dqn": {"target_every": 250},
        }
    return {
        "learner": {"lr": 5e-4, "batch_size": 64, "updates_per_call": 8},
        "replay": {"samples_per_insert": 6},
        "dqn": {"target_every": 250},
    }


def _for_sequences(settings: DQNSettings, facts: Facts, usual: Defaults) -> Defaults:
    # A minibatch has one sequence for each 5,000 steps of the budget, so that a short run still makes many updates.
    affordable_sequences = facts.steps / 5000
    padding_factor = 1
    if facts.episode_steps:
        # Sizes count padding, which is most of a sequence where episodes are short. A minibatch then has more
        # sequences, with room for episodes to grow to twice the length that the trial saw.
        padding = settings.sequence_steps / (2 * facts.episode_steps)
        padding_factor = within(1, min(padding, affordable_sequences), 4)
    sequences = padding_factor * within(2, affordable_sequences, 16)
    defaults: Defaults = {
        "learner": {"batch_size": sequences * settings.sequence_steps, "updates_per_call": 8},
        "replay": {"samples_per_insert": padding_factor * usual["replay"]["samples_per_insert"]},
        "dqn": {},
    }
    if not facts.has_images:
        defaults["model"] = {"hidden": [64]}
        defaults["learner"]["lr"] = 2e-3
        defaults["dqn"]["target_every"] = 20
        # The rewards of later exploring actions drown what a memory is worth to this one.
        defaults["dqn"]["n_step"] = 1
    if facts.set_bytes:
        defaults["dqn"]["sequence_steps"] = trajectory_steps_for_sets(facts, settings.sequence_steps)
    return defaults


def _for_many_quick_envs(facts: Facts, usual: Defaults, total_envs: int) -> Defaults:
    """Their steps are cheap, so each is replayed less often, in larger minibatches."""
    return {
        "learner": {"batch_size": max(usual["learner"]["batch_size"], min(total_envs, 256))},
        "replay": {"samples_per_insert": within(4, 8_000_000 / facts.steps, usual["replay"]["samples_per_insert"])},
    }


def _for_few_episodes(facts: Facts, usual: Defaults, total_envs: int) -> Defaults:
    """If each env gets through only a few episodes, more has to be learned from each before the next begins."""
    shortfall = FEWEST_STEPS_PER_ENV * total_envs / facts.steps
    usual_samples = usual["replay"]["samples_per_insert"]
    return {"replay": {"samples_per_insert": within(usual_samples, 16 * shortfall, 64)}}


def _for_budget(facts: Facts, usual: Defaults, workers: int) -> Defaults:
    batch_size = usual["learner"]["batch_size"]
    updates = facts.steps * usual["replay"]["samples_per_insert"] / batch_size
    return {
        "rollout": {
            # Each worker plays at least 50 blocks, so that a short run acts on what it has learned.
            "block_steps": within(1, facts.steps / 50 / workers, _most_block_steps(facts, workers)),
        },
        "replay": {"warmup": within(batch_size, facts.steps / 20, 1000)},
        # Each copy to the target network carries values back by n steps, so even a short run aims at 1,000 copies.
        "dqn": {"target_every": within(10, updates / 1000, usual["dqn"]["target_every"])},
    }


def _most_block_steps(facts: Facts, workers: int) -> int:
    if facts.has_images and not (facts.has_grids_only or facts.has_gpu):
        return 128
    longest = _longest_block_steps(facts)
    return within(256, 2 * longest / workers, longest)


def _longest_block_steps(facts: Facts) -> int:
    """Ray's calls for a block cost as much as several hundred quick steps with their updates. So a long run has longer
    blocks, which are still so small a part of it that the workers act on what has been learned."""
    if facts.has_images or facts.is_slow:
        return 1024
    return 1024 * within(1, facts.steps / 250_000, 4)


def _exploration(facts: Facts, total_envs: int) -> dict[str, object]:
    """Until Q means something, its best action is one arbitrary action, and a sparse reward is never found."""
    decay_steps = within(1, facts.steps / 5, max(50_000, 200 * total_envs))
    exploration: dict[str, object] = {
        "epsilon": {"start": 1.0, "end": 0.4, "steps": decay_steps},
        "from_first_reward": True,
    }
    if facts.is_competitive:  # nearly greedy players would repeat a few games, and meet no other opening
        exploration["alpha"] = 1
    return exploration
