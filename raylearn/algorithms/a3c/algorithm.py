"""A3C's parts and defaults."""

from raylearn.algorithms.a3c.loss import A3CLoss
from raylearn.algorithms.a3c.parts import SharedGradients
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.learning.policy_gradient import POLICY_GRADIENT_KERNEL
from raylearn.models.heads import ActorCriticHead


class A3C(Algorithm[A3CSettings]):
    """Asynchronous advantage actor-critic. A subclass may replace `Loss`, and extend `Settings`."""

    section = "a3c"
    Settings = A3CSettings
    Loss = A3CLoss

    def parts(self, settings: A3CSettings) -> SharedGradients:
        return SharedGradients(
            head=ActorCriticHead(), loss=self.Loss(settings), settings=settings, kernel=POLICY_GRADIENT_KERNEL
        )

    def defaults(self, settings: A3CSettings, facts: Facts) -> Defaults:
        workers = facts.workers or min(16, facts.cores)
        learner = {"lr": 7e-4, "optimizer_epsilon": 1e-5, "max_grad_norm": 0.5}
        a3c = {"max_staleness": max(64, 16 * workers)}
        in_memory = settings.sharing == "memory"
        if facts.has_images:
            return {
                "rollout": {"workers": workers, "block_steps": 1024 if in_memory else 1},
                "model": {"hidden": [512]},
                "learner": learner,
                "a3c": {**a3c, "entropy_weight": 0.01},
            }
        return {
            "rollout": {"workers": workers, "block_steps": 2048 if in_memory else 160},
            "model": {"activation": "tanh", "separate_value": not facts.is_recurrent},
            "learner": learner,
            "a3c": a3c,
        }
