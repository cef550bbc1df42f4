"""DQN's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.dqn.loss import DQNLoss
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sizing import common_defaults, envs_per_worker, has_large_pictures, layered, within
from raylearn.learning.engine import KernelOffer, TargetNetwork
from raylearn.models.heads import QHead

_KERNEL = KernelOffer("raylearn.algorithms.dqn.kernel:DQNKernel", checksum=3782160637)
_ENVS = 16
_BATCH_SIZE = 64
_BLOCK_BYTES = 32 << 20
_BLOCKS = 50  # at least, so that a short run acts on what it has learned
_FEWEST_SAMPLES = 1_000_000
_TARGET_COPIES = 1000
_SHORTEST_TARGET_PERIOD = 10


class DQN(Algorithm[DQNSettings]):
    """Ape-X DQN. A subclass may replace `Loss`, and extend `Settings`."""

    section = "dqn"
    Settings = DQNSettings
    Loss = DQNLoss
    default_exploration = "per_worker_epsilon_greedy"

    def parts(self, settings: DQNSettings) -> Replayed:
        return Replayed(
            head=QHead(settings.dueling),
            loss=self.Loss(settings),
            n_step=settings.n_step,
            target=TargetNetwork(settings.target_every, settings.target_tau),
            kernel=_KERNEL,
        )

    def defaults(self, settings: DQNSettings, facts: Facts) -> Defaults:
        own = _for_pictures(facts) if facts.has_images else _for_numbers(facts)
        learner, samples_per_insert = own["learner"], own["replay"]["samples_per_insert"]
        updates = facts.steps * samples_per_insert / learner["batch_size"]
        # Each copy carries values back by n steps, so even a short run needs some hundreds of them.
        target_every = within(_SHORTEST_TARGET_PERIOD, updates / _TARGET_COPIES, own["dqn"]["target_every"])
        workers = facts.workers or min(32, max(1, facts.cores if facts.is_slow else facts.cores - 3))
        sized: Defaults = {
            "rollout": {
                "workers": workers,
                "envs_per_worker": envs_per_worker(facts, workers, _ENVS, at_least=2),
                "block_steps": within(1, facts.steps / _BLOCKS / workers, _longest_block(facts, workers)),
            },
            "replay": {"warmup": within(learner["batch_size"], facts.steps / 20, 1000)},
            "dqn": {"target_every": 1 if settings.target_tau < 1 else target_every},
        }
        if self.default_exploration == DQN.default_exploration:
            # Until Q means something, its best action is one arbitrary action, and a sparse reward is never found.
            epsilon = {"start": 1.0, "end": 0.4, "steps": within(1, facts.steps / 5, 50_000)}
            sized["exploration"] = {"epsilon": epsilon, "from_first_reward": True}
        return layered(common_defaults(facts), own, sized)


def _for_pictures(facts: Facts) -> Defaults:
    is_large = has_large_pictures(facts)
    return {
        "learner": {"lr": 1e-4 if is_large else 5e-4, "batch_size": 32, "updates_per_call": 8},
        "replay": {"samples_per_insert": 8},
        "dqn": {"target_every": 1000 if is_large else 250},
    }


def _for_numbers(facts: Facts) -> Defaults:
    minibatch_bytes = _BATCH_SIZE * 2 * 4 * facts.feature_width
    updates_per_call = within(1, _BLOCK_BYTES / minibatch_bytes, 256 if facts.is_perceptron else 64)
    # Few steps are replayed more often, where that costs little beside the env.
    highest_ratio = 128 if facts.is_slow else 32 if facts.is_perceptron else 16
    return {
        "learner": {"gamma": 0.995, "batch_size": _BATCH_SIZE, "updates_per_call": updates_per_call},
        "replay": {"samples_per_insert": within(16, _FEWEST_SAMPLES / facts.steps, highest_ratio)},
        "dqn": {"target_every": 50},
    }


def _longest_block(facts: Facts, workers: int) -> int:
    return 128 if facts.has_images else within(128, 2048 / workers, 1024)
