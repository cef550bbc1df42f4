"""SAC's parts and defaults."""

from functools import partial

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.replayed import Replayed
from raylearn.algorithms.sac.loss import SACLoss
from raylearn.algorithms.sac.settings import SACSettings
from raylearn.algorithms.sac.xqc_loss import XQCLoss
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    layered,
    many_envs,
    replay_for_many_envs,
    replay_for_sets,
    within,
    worker_count,
)
from raylearn.core.errors import SettingError
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import CategoricalCriticHead, TwinCriticHead

_KERNEL = KernelReference("raylearn.algorithms.sac.kernel:SACKernel", checksum=1573707720)
_ENVS = 8
_BLOCKS = 200  # at least, so that a short run acts on what it has learned
_FEW_FEATURES = 8
_SAMPLES_OF_MANY = 8_000_000


class SAC(Algorithm[SACSettings]):
    """Soft actor-critic. A subclass may replace `Loss` or `XQCLoss`, and extend `Settings`."""

    section = "sac"
    Settings = SACSettings
    Loss = SACLoss
    XQCLoss = XQCLoss

    def parts(self, settings: SACSettings) -> Replayed:
        replayed = partial(Replayed, n_step=settings.n_step, target=TargetNetwork(1, settings.target_tau))
        if settings.variant == "quick":
            return replayed(head=TwinCriticHead(), loss=self.Loss(settings), kernel=_KERNEL)
        if self.Loss is not SACLoss and self.XQCLoss is XQCLoss:
            raise SettingError("sac.variant", f"xqc would ignore the Loss of {type(self).__name__}; replace XQCLoss")
        return replayed(head=CategoricalCriticHead(), loss=self.XQCLoss(settings))

    def defaults(self, settings: SACSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, min(8, facts.cores if facts.is_slow else max(1, facts.cores - 3)))
        warmup = within(64, facts.steps / 30, 1000)
        # Ray's calls for one block cost as much as 64 small updates, so a long run on a quick env has longer blocks.
        longest_block = 128 if facts.is_slow or facts.has_images else within(128, facts.steps / 2000, 512)
        defaults: Defaults = {
            "rollout": {
                "workers": workers,
                "envs_per_worker": envs_per_worker(facts, workers, _ENVS, at_least=2),
                "block_steps": within(1, facts.steps / _BLOCKS / workers, longest_block),
            },
            "replay": {"alpha": 0.0, "warmup": warmup},
        }
        if facts.has_images:
            defaults["learner"] = {"lr": 3e-4, "batch_size": 64, "updates_per_call": 32 if facts.has_gpu else 8}
            defaults["replay"] |= {"samples_per_insert": 16}
        else:
            is_small = facts.feature_width <= _FEW_FEATURES
            defaults["model"] = {"hidden": [64, 64] if is_small else [128, 128]}
            defaults["learner"] = {
                "lr": 2e-3,
                "batch_size": 64 if is_small or facts.is_slow else 128,
                "updates_per_call": longest_block // 2,
            }
            defaults["replay"] |= {"samples_per_insert": 256 if facts.is_slow else 32}
        if total := many_envs(facts, workers):
            defaults = layered(defaults, replay_for_many_envs(facts, total, workers))
            if not (facts.is_slow or facts.has_images):  # their steps are cheap, so each is replayed less often
                defaults["learner"] |= {"batch_size": min(total, 256)}
                defaults["replay"] |= {"samples_per_insert": within(4, _SAMPLES_OF_MANY / facts.steps, 32)}
        defaults["demonstrations"] = {"hold_steps": within(0, facts.budget_steps / 20, 2000)}
        if self._is_xqc(settings, facts):
            defaults = layered(defaults, _for_xqc(facts))
        defaults = layered(defaults, replay_for_sets(facts, defaults))
        if self.default_exploration == SAC.default_exploration and not facts.starts_trained:
            defaults["exploration"] = {"random_steps": defaults["replay"]["warmup"]}
        return layered(common_defaults(facts), defaults)

    def _is_xqc(self, settings: SACSettings, facts: Facts) -> bool:
        """A subclass has the quick variant unless it asks for the other, since it may build on that one's parts."""
        if "variant" in settings.model_fields_set or type(self) is not SAC:
            return settings.variant == "xqc"
        return facts.is_slow and facts.normalizes_returns and not facts.has_images


def _for_xqc(facts: Facts) -> Defaults:
    """Each step is followed by one update."""
    defaults: Defaults = {
        "sac": {"variant": "xqc", "target_tau": 0.01, "target_entropy": -0.5, "initial_temperature": 0.01},
        "model": {"hidden": [128, 128, 128]},
        "learner": {"lr": 1.5e-3, "batch_size": 128, "updates_per_call": 64},
        "replay": {"samples_per_insert": 128},
        "demonstrations": {"fade_steps": facts.budget_steps},
    }
    if not facts.starts_trained:
        defaults["replay"] |= {"warmup": within(128, facts.budget_steps / 25, 2000)}
    return defaults
