"""PPO's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.ppo.loss import PPOLoss
from raylearn.algorithms.ppo.settings import PPOSettings
from raylearn.algorithms.queued import Queued
from raylearn.learning.engine import KernelOffer
from raylearn.learning.updater import Limit
from raylearn.models.heads import ActorCriticHead

_KERNEL = KernelOffer("raylearn.algorithms.ppo.kernel:PPOKernel", checksum=1119481068)
_ENVS = 16
_ROUND_STEPS = 2048


class PPO(Algorithm[PPOSettings]):
    """Proximal policy optimization. A subclass may replace `Loss`, and extend `Settings`."""

    section = "ppo"
    Settings = PPOSettings
    Loss = PPOLoss

    def parts(self, settings: PPOSettings) -> Queued:
        return Queued(
            head=ActorCriticHead(),
            loss=self.Loss(settings),
            rollout_steps=settings.rollout_steps,
            epochs=settings.epochs,
            max_lag=settings.max_lag,
            limit=None if settings.max_kl is None else Limit("kl", settings.max_kl),
            kernel=_KERNEL,
        )

    def defaults(self, settings: PPOSettings, facts: Facts) -> Defaults:
        workers = facts.workers or min(8, facts.cores)
        defaults: Defaults = {
            "rollout": {"workers": workers, "envs_per_worker": max(2, _ENVS // workers)},
            "model": {"normalize_observations": facts.can_standardize, "initial_std": 0.6},
            "learner": {"lr_decay": True, "normalize_returns": True, "optimizer_epsilon": 1e-5, "max_grad_norm": 0.5},
            "ppo": {"entropy_weight": 0.0 if facts.has_continuous_actions else 0.01},
        }
        if facts.has_images:
            defaults["model"] |= {"hidden": [512]}
            defaults["learner"] |= {"lr": 2.5e-4, "batch_size": 256}
            defaults["ppo"] |= {"epochs": 4, "clip": 0.1}
        else:
            defaults["model"] |= {"activation": "tanh", "separate_value": not facts.is_recurrent}
            defaults["evaluation"] = {"every_steps": 25_000}
            defaults["learner"] |= {"batch_size": 128}
        if facts.is_recurrent:  # minibatches are whole trajectories, so those are shorter, in a round of the same size
            defaults["rollout"] |= {"block_steps": max(1, _ROUND_STEPS // workers)}
            defaults["learner"] |= {"batch_size": 256}
            defaults["ppo"] |= {"rollout_steps": 32}
        if settings.max_kl is not None:  # a round that was played ahead may be over the limit before its first update
            defaults["ppo"] |= {"max_lag": 0}
        return defaults
