"""A3C's parts and defaults."""

import math

from raylearn.algorithms.a3c.loss import A3CLoss
from raylearn.algorithms.a3c.parts import SharedGradients
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import common_defaults, layered, many_envs, steps_per_call, within, worker_count
from raylearn.learning.policy_gradient import POLICY_GRADIENT_KERNEL
from raylearn.models.heads import ActorCriticHead
from raylearn.models.set_costs import most_minibatch_steps
from raylearn.rollout.task import RolloutSettings

_UPDATES = 500  # at least, with a slow env
_CALLS = 50
_UPDATES_OF_MANY = 4000  # at least, however many workers there are
_MOST_ENVS = 64


class A3C(Algorithm[A3CSettings]):
    """Asynchronous advantage actor-critic. A subclass may replace `Loss`, and extend `Settings`."""

    section = "a3c"
    Settings = A3CSettings
    Loss = A3CLoss
    most_batched_copies = 16  # a gradient is of all a worker's envs, and a run needs thousands

    def parts(self, settings: A3CSettings) -> SharedGradients:
        return SharedGradients(
            head=ActorCriticHead(), loss=self.Loss(settings), settings=settings, kernel=POLICY_GRADIENT_KERNEL
        )

    def defaults(self, settings: A3CSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, min(16, facts.cores))
        defaults: Defaults = {
            "rollout": {"workers": workers},
            "model": {},
            "learner": {"optimizer_epsilon": 1e-5},
            "a3c": {"max_staleness": max(64, 16 * workers)},
        }
        if facts.has_images:
            defaults["rollout"] |= {"block_steps": 1}
            defaults["learner"] |= {"lr": 7e-4}
            defaults["a3c"] |= {"entropy_weight": 0.01}
        else:
            defaults["rollout"] |= {"block_steps": 160}
            defaults["model"] |= {"separate_value": not facts.is_recurrent}
            # Momentum would add to the delay that late gradients already have.
            defaults["learner"] |= {"optimizer": "rmsprop", "lr": _warming_up(1e-3, facts)}
            if not facts.has_continuous_actions:  # discrete tasks tend to pay late, for reaching a goal
                defaults["learner"] |= {"lr": _warming_up(2e-3, facts), "gamma": 0.997}
                defaults["a3c"] |= {"rollout_steps": 32, "gae_lambda": 0.98, "entropy_weight": 1e-4}
                defaults["rollout"] |= {"envs_per_worker": 4, "block_steps": 128}
        if settings.sharing == "memory":  # a call then only brings the statistics, which a short run needs soon
            longest = 1024 if facts.has_images else 2048
            defaults["rollout"] |= {"block_steps": within(1, facts.steps / _CALLS / workers, longest)}
        if facts.is_slow:
            defaults["rollout"] |= {"envs_per_worker": 2, "block_steps": 1}
            defaults["a3c"] |= {"rollout_steps": within(4, facts.steps / _UPDATES / 2, 20)}
            if not facts.has_images:  # in so few updates, ReLU's outputs, which are all positive, pull to one action
                defaults["model"] |= {"activation": "tanh"}
        if total := many_envs(facts, workers):
            defaults["a3c"] |= {"rollout_steps": within(16, facts.steps / _UPDATES * workers / total, 32)}
        elif settings.sharing == "learner":
            defaults = layered(defaults, _for_many_workers(settings, facts, defaults))
        return layered(common_defaults(facts), defaults, _for_sets(settings, facts, defaults))


def _for_sets(settings: A3CSettings, facts: Facts, defaults: Defaults) -> Defaults:
    """A gradient is of the rollouts of all a worker's envs, which have to fit into memory together."""
    rollout = RolloutSettings(**defaults["rollout"])
    envs = facts.envs_per_worker or rollout.envs_per_worker
    rollout_steps = defaults["a3c"].get("rollout_steps", settings.rollout_steps)
    most_steps = most_minibatch_steps(facts.set_gradient_bytes)
    if envs * rollout_steps <= most_steps:
        return {}
    envs = facts.envs_per_worker or within(1, most_steps / rollout_steps, envs)
    return {
        "rollout": {"envs_per_worker": envs, "block_steps": 1},
        "a3c": {"rollout_steps": within(1, most_steps / envs, rollout_steps)},
    }


def _for_many_workers(settings: A3CSettings, facts: Facts, defaults: Defaults) -> Defaults:
    """Longer calls, each still with one gradient: more of them in a call would all be later."""
    rollout = RolloutSettings(**defaults["rollout"])
    envs, rollout_steps = rollout.envs_per_worker, defaults["a3c"].get("rollout_steps", settings.rollout_steps)
    steps = min(steps_per_call(facts, rollout.workers), facts.steps / _UPDATES_OF_MANY)
    if steps <= max(envs * rollout_steps, rollout.block_steps):
        return {}
    envs = envs if facts.is_slow else within(envs, steps / rollout_steps, _MOST_ENVS)
    return {"rollout": {"envs_per_worker": envs, "block_steps": 1}, "a3c": {"rollout_steps": math.ceil(steps / envs)}}


def _warming_up(lr: float, facts: Facts) -> dict[str, float]:
    """RMSProp's first steps are ten times too long, since its running squares start at 0."""
    return {"start": lr / 10, "end": lr, "steps": within(1, facts.steps / 10, 25_000)}
