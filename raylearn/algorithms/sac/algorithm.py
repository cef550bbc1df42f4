"""SAC's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sac.loss import SACLoss
from raylearn.algorithms.sac.settings import SACSettings
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    layered,
    many_envs,
    replay_for_many_envs,
    within,
    worker_count,
)
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import TwinCriticHead

_KERNEL = KernelReference("raylearn.algorithms.sac.kernel:SACKernel", checksum=490584801)
_ENVS = 8
_BLOCKS = 200  # at least, so that a short run acts on what it has learned
_FEW_FEATURES = 8
_SAMPLES_OF_MANY = 8_000_000


class SAC(Algorithm[SACSettings]):
    """Soft actor-critic. A subclass may replace `Loss`, and extend `Settings`."""

    section = "sac"
    Settings = SACSettings
    Loss = SACLoss

    def parts(self, settings: SACSettings) -> Replayed:
        return Replayed(
            head=TwinCriticHead(),
            loss=self.Loss(settings),
            n_step=settings.n_step,
            target=TargetNetwork(1, settings.target_tau),
            kernel=_KERNEL,
        )

    def defaults(self, settings: SACSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, min(8, facts.cores if facts.is_slow else max(1, facts.cores - 3)))
        warmup = within(64, facts.steps / 30, 1000)
        defaults: Defaults = {
            "rollout": {
                "workers": workers,
                "envs_per_worker": envs_per_worker(facts, workers, _ENVS, at_least=2),
                "block_steps": within(1, facts.steps / _BLOCKS / workers, 128),
            },
            "replay": {"alpha": 0.0, "warmup": warmup},
        }
        if facts.has_images:
            defaults["learner"] = {"lr": 3e-4, "batch_size": 64, "updates_per_call": 8}
            defaults["replay"] |= {"samples_per_insert": 16}
        else:
            is_small = facts.feature_width <= _FEW_FEATURES
            defaults["model"] = {"hidden": [64, 64] if is_small else [128, 128]}
            defaults["learner"] = {
                "lr": 2e-3,
                "batch_size": 64 if is_small or facts.is_slow else 128,
                "updates_per_call": 64,
            }
            defaults["replay"] |= {"samples_per_insert": 256 if facts.is_slow else 32}
        if total := many_envs(facts, workers):
            defaults = layered(defaults, replay_for_many_envs(facts, total, workers))
            if not (facts.is_slow or facts.has_images):  # their steps are cheap, so each is replayed less often
                defaults["learner"] |= {"batch_size": min(total, 256)}
                defaults["replay"] |= {"samples_per_insert": within(4, _SAMPLES_OF_MANY / facts.steps, 32)}
        if self.default_exploration == SAC.default_exploration and not facts.starts_trained:
            defaults["exploration"] = {"random_steps": defaults["replay"]["warmup"]}
        return layered(common_defaults(facts), defaults)
