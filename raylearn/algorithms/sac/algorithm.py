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
    cores_beside_replay,
    envs_per_worker,
    has_cheap_steps,
    layered,
    replay_for_goals,
    replay_for_many_envs,
    replay_for_sets,
    total_envs_of,
    within,
    worker_count,
)
from raylearn.core.errors import SettingError
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import CategoricalCriticHead, TwinCriticHead

_KERNEL = KernelReference("raylearn.algorithms.sac.kernel:SACKernel", checksum=1573707720)
_SAMPLES_PER_SECOND = 300_000  # about what the compiled path learns from
_AMPLE_SAMPLES = 10_000_000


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
        workers = worker_count(facts, usual=min(8, cores_beside_replay(facts)))
        if facts.has_images:
            defaults = _for_pictures(facts)
        else:
            defaults = _for_numbers(facts)
        defaults["replay"]["alpha"] = 0.0  # draws are uniform
        defaults = layered(defaults, _for_budget(facts, workers))
        defaults = layered(defaults, replay_for_many_envs(facts, defaults))
        if has_cheap_steps(facts, workers) and not facts.has_images:
            defaults = layered(defaults, _for_many_quick_envs(facts, total_envs_of(facts, defaults)))
        if self._is_xqc(settings, facts):
            defaults = layered(defaults, _for_xqc(facts))
        defaults = layered(defaults, replay_for_goals(facts, defaults, "sac"))
        defaults = layered(defaults, replay_for_sets(facts, defaults))
        if self.default_exploration == SAC.default_exploration and not facts.starts_trained:
            defaults["exploration"] = {"random_steps": defaults["replay"]["warmup"]}
        return layered(common_defaults(facts), defaults)

    def _is_xqc(self, settings: SACSettings, facts: Facts) -> bool:
        """A subclass has the quick variant unless it asks for the other, since it may build on that one's parts."""
        if "variant" in settings.model_fields_set or type(self) is not SAC:
            return settings.variant == "xqc"
        return facts.is_slow and facts.normalizes_returns and not facts.has_images


def _for_numbers(facts: Facts) -> Defaults:
    if facts.feature_width <= 8:
        hidden = [64, 64]
        batch_size = 64
    else:
        hidden = [128, 128]
        batch_size = 128
    samples_per_insert = 32
    # The dearer a step, the more often it is worth replaying with other goals. With the same, that only fixes the
    # policy on its first experiences.
    if facts.can_be_compiled and facts.has_goals:
        affordable = min(_SAMPLES_PER_SECOND * facts.step_seconds, _AMPLE_SAMPLES / facts.steps)
        samples_per_insert = 32 * within(1, affordable / 32, 8)
    if facts.is_slow:  # its steps cost more than learning from them, so each gets many small updates
        batch_size = 64
        samples_per_insert = 256
    return {
        "model": {"hidden": hidden},
        "learner": {"lr": 2e-3, "batch_size": batch_size, "updates_per_call": _most_block_steps(facts) // 2},
        "replay": {"samples_per_insert": samples_per_insert},
    }


def _for_pictures(facts: Facts) -> Defaults:
    updates_per_call = 8
    if facts.has_gpu:
        updates_per_call = 32
    return {
        "learner": {"lr": 3e-4, "batch_size": 64, "updates_per_call": updates_per_call},
        "replay": {"samples_per_insert": 16},
    }


def _for_budget(facts: Facts, workers: int) -> Defaults:
    return {
        "rollout": {
            "workers": workers,
            "envs_per_worker": envs_per_worker(facts, workers, total=8, at_least=2),
            # Each worker plays at least 200 blocks, so that a short run acts on what it has learned.
            "block_steps": within(1, facts.steps / 200 / workers, _most_block_steps(facts)),
        },
        "replay": {"warmup": within(64, facts.steps / 30, 1000)},
        "demonstrations": {"hold_steps": within(0, facts.budget_steps / 20, 2000)},
    }


def _most_block_steps(facts: Facts) -> int:
    """Ray's calls for one block cost as much as 64 small updates, so a long run on a quick env has longer blocks."""
    if facts.is_slow or facts.has_images:
        return 128
    return within(128, facts.steps / 2000, 512)


def _for_many_quick_envs(facts: Facts, total_envs: int) -> Defaults:
    """Their steps are cheap, so each is replayed less often, in larger minibatches."""
    return {
        "learner": {"batch_size": min(total_envs, 256)},
        "replay": {"samples_per_insert": within(4, 8_000_000 / facts.steps, 32)},
    }


def _for_xqc(facts: Facts) -> Defaults:
    defaults: Defaults = {
        "sac": {"variant": "xqc", "target_tau": 0.01, "target_entropy": -0.5, "initial_temperature": 0.01},
        "model": {"hidden": [128, 128, 128]},
        "learner": {"lr": 1.5e-3, "batch_size": 128, "updates_per_call": 64},
        "replay": {"samples_per_insert": 128},  # each step is followed by one update
        "demonstrations": {"fade_steps": facts.budget_steps},
    }
    if not facts.starts_trained:
        defaults["replay"]["warmup"] = within(128, facts.budget_steps / 25, 2000)
    return defaults
