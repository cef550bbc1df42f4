"""DQN's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.dqn.loss import DQNLoss
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.learning.engine import KernelOffer, TargetNetwork
from raylearn.models.heads import QHead

_KERNEL = KernelOffer("raylearn.algorithms.dqn.kernel:DQNKernel", checksum=2216787412)
_BLOCK_BYTES = 32 << 20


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
        workers = facts.workers or min(32, max(1, facts.cores - 3))
        rollout = {"workers": workers, "envs_per_worker": max(2, 16 // workers)}
        polyak = {"target_every": 1} if settings.target_tau < 1 else {}
        if facts.has_images:
            return {
                "rollout": {**rollout, "block_steps": 128},
                "model": {"hidden": [512]},
                "learner": {"lr": 1e-4, "batch_size": 32, "updates_per_call": 8},
                "replay": {"samples_per_insert": 8},
                "dqn": {"target_every": 1000, **polyak},
            }
        minibatch_bytes = 64 * 2 * 4 * facts.feature_width
        updates = min(256 if facts.is_perceptron else 64, max(1, _BLOCK_BYTES // minibatch_bytes))
        return {
            "rollout": {**rollout, "block_steps": min(1024, max(128, 2048 // workers))},
            "learner": {"updates_per_call": updates},
            "dqn": polyak,
        }
