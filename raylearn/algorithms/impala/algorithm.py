"""IMPALA's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.impala.loss import IMPALALoss
from raylearn.algorithms.impala.settings import IMPALASettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.queued import Queued
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    layered,
    many_envs,
    rounds_for_sets,
    steps_per_call,
    within,
    worker_count,
)
from raylearn.learning.policy_gradient import POLICY_GRADIENT_KERNEL
from raylearn.models.heads import ActorCriticHead

_ENVS = 32
_LEARNER_STEPS_PER_SECOND = 250_000  # about the most
_UPDATES = 500  # at least, with a slow env


class IMPALA(Algorithm[IMPALASettings]):
    """IMPALA. A subclass may replace `Loss`, and extend `Settings`."""

    section = "impala"
    Settings = IMPALASettings
    Loss = IMPALALoss
    most_batched_copies = _ENVS  # nothing keeps the many updates of a larger round near the policy that played it

    def parts(self, settings: IMPALASettings) -> Queued:
        return Queued(
            head=ActorCriticHead(),
            loss=self.Loss(settings),
            rollout_steps=settings.rollout_steps,
            max_lag=settings.max_lag,
            fresh_targets=True,
            kernel=POLICY_GRADIENT_KERNEL,
        )

    def defaults(self, settings: IMPALASettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, min(8, facts.cores))
        defaults: Defaults = {
            "rollout": {"workers": workers, "envs_per_worker": envs_per_worker(facts, workers, _ENVS, at_least=4)},
            "model": {},
            "learner": {"optimizer_epsilon": 1e-5},
        }
        if facts.has_continuous_actions:
            # Late gradients with weights capped at 1 drive a Gaussian's mean out of the bounds, where it stays.
            defaults["impala"] = {"max_lag": 0, "max_rho": 10.0}
        else:
            defaults["impala"] = {"entropy_weight": 0.01}
        if facts.has_images:
            defaults["learner"] |= {"lr": 6e-4, "batch_size": 640}
        else:
            defaults["model"] |= {"separate_value": not facts.is_recurrent}
            defaults["learner"] |= {"batch_size": 160, "gamma": 0.99 if facts.has_continuous_actions else 0.997}
        steps = min(steps_per_call(facts, workers, _LEARNER_STEPS_PER_SECOND), facts.steps / _UPDATES / workers)
        defaults["rollout"] |= {"block_steps": max(1, int(steps))}
        if total := many_envs(facts, workers):  # a round's later minibatches should not be far off the policy
            defaults["learner"] |= {
                "batch_size": within(defaults["learner"]["batch_size"], total * settings.rollout_steps / 16, 4096)
            }
            defaults["impala"] |= {"max_lag": 0}
        if facts.is_slow:
            batch_size = within(8, facts.steps / _UPDATES, defaults["learner"]["batch_size"])
            defaults["learner"] |= {"batch_size": batch_size}
            defaults["impala"] |= {"rollout_steps": within(4, batch_size / 2, 20)}
        for_sets = rounds_for_sets(facts, defaults, "impala", settings.rollout_steps, stay_whole=True)
        return layered(common_defaults(facts), defaults, for_sets)
