"""The parts and defaults of learning from logs."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.cautious.loss import CautiousLoss
from raylearn.algorithms.logged import Logged
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import within
from raylearn.learning.engine import TargetNetwork
from raylearn.models.heads import LoggedHead
from raylearn.settings.base import Settings

_BATCH_SIZE = 256
_EPOCHS = 20


class Cautious(Algorithm[Settings]):
    """The algorithm of a run that has logs and no env. A subclass may replace `Loss`."""

    Loss = CautiousLoss

    def parts(self, settings: Settings) -> Logged:
        return Logged(head=LoggedHead(), loss=self.Loss(settings), target=TargetNetwork(1, 0.05), n_step=3)

    def defaults(self, settings: Settings, facts: Facts) -> Defaults:
        return {
            "stop": {"steps": within(4000, _EPOCHS * facts.logged_steps / _BATCH_SIZE, 50_000)},
            "model": {"hidden": [128, 128] if facts.feature_width > 8 else [64, 64]},
            "learner": {"lr": 2e-3, "batch_size": min(_BATCH_SIZE, facts.logged_steps or 1), "updates_per_call": 64},
            "replay": {"capacity": facts.logged_steps or 1, "alpha": 0.0},
            "checkpoint": {"replay": False},  # a resume reads the log again
        }
