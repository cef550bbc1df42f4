"""A3C's parts and defaults."""

import math

from raylearn.algorithms.a3c.loss import A3CLoss
from raylearn.algorithms.a3c.parts import SharedGradients
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import (
    FEW_WORKERS,
    common_defaults,
    has_cheap_steps,
    layered,
    steps_per_call,
    total_envs_of,
    within,
    worker_count,
)
from raylearn.learning.policy_gradient import POLICY_GRADIENT_KERNEL
from raylearn.models.heads import ActorCriticHead
from raylearn.models.set_costs import most_minibatch_steps
from raylearn.rollout.task import RolloutSettings

_FEWEST_UPDATES = 500  # however slow or many the envs
_LATE_UPDATES = 8000  # which a run needs if its gradients are several updates old
_SHORTEST_ROLLOUT_STEPS = 16


class A3C(Algorithm[A3CSettings]):
    """Asynchronous advantage actor-critic. A subclass may replace `Loss`, and extend `Settings`."""

    section = "a3c"
    Settings = A3CSettings
    Loss = A3CLoss
    most_batched_copies = 16  # a gradient is of all a worker's envs, and a run needs thousands
    fewest_steps_per_env = 30_000  # each step is learned from once, in small updates

    def parts(self, settings: A3CSettings) -> SharedGradients:
        return SharedGradients(
            head=ActorCriticHead(), loss=self.Loss(settings), settings=settings, kernel=POLICY_GRADIENT_KERNEL
        )

    def defaults(self, settings: A3CSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, usual=min(16, facts.cores))
        defaults: Defaults = {
            "rollout": {"workers": workers},
            "learner": {"optimizer_epsilon": 1e-5},
            "a3c": {"max_staleness": max(64, 16 * workers)},
        }
        if facts.has_images:
            defaults = layered(defaults, _for_pictures())
        else:
            defaults = layered(defaults, _for_numbers(facts))
        if settings.sharing == "memory":
            defaults = layered(defaults, _for_shared_memory(facts, workers))
        if facts.is_slow:
            defaults = layered(defaults, _for_slow_env(facts))
        if settings.sharing == "learner" and workers > FEW_WORKERS:
            defaults = layered(defaults, _for_late_gradients(settings, facts, defaults))
        if has_cheap_steps(facts, workers):
            total_envs = total_envs_of(facts, defaults)
            defaults["a3c"]["rollout_steps"] = within(16, facts.steps / _FEWEST_UPDATES * workers / total_envs, 32)
        elif settings.sharing == "learner":
            defaults = layered(defaults, _for_many_workers(settings, facts, defaults))
        return layered(common_defaults(facts), defaults, _for_sets(settings, facts, defaults))


def _for_pictures() -> Defaults:
    return {"rollout": {"block_steps": 1}, "learner": {"lr": 7e-4}, "a3c": {"entropy_weight": 0.01}}


def _for_numbers(facts: Facts) -> Defaults:
    defaults: Defaults = {
        "model": {"separate_value": not facts.is_recurrent},
        # Momentum would add to the delay that late gradients already have.
        "learner": {"optimizer": "rmsprop"},
    }
    if facts.has_continuous_actions:
        defaults["rollout"] = {"block_steps": 160}
        defaults["learner"]["lr"] = _warming_up(1e-3, facts)
    else:
        defaults["rollout"] = {"envs_per_worker": 4, "block_steps": 128}
        defaults["learner"]["lr"] = _warming_up(2e-3, facts)
        # Discrete tasks tend to pay late, for reaching a goal.
        defaults["learner"]["gamma"] = 0.997
        defaults["a3c"] = {"rollout_steps": 32, "gae_lambda": 0.98, "entropy_weight": 1e-4}
    return defaults


def _warming_up(lr: float, facts: Facts) -> dict[str, float]:
    """RMSProp's first steps are ten times too long, since its running squares start at 0."""
    return {"start": lr / 10, "end": lr, "steps": within(1, facts.steps / 10, 25_000)}


def _for_shared_memory(facts: Facts, workers: int) -> Defaults:
    """A call only brings the statistics. A short run needs those soon, so each worker makes at least 50 calls."""
    most_steps = 2048
    if facts.has_images:
        most_steps = 1024
    return {"rollout": {"block_steps": within(1, facts.steps / 50 / workers, most_steps)}}


def _for_slow_env(facts: Facts) -> Defaults:
    """Its few steps make enough updates only if each gradient is of few envs and short rollouts."""
    envs = 2
    defaults: Defaults = {
        "rollout": {"envs_per_worker": envs, "block_steps": 1},
        "a3c": {"rollout_steps": within(4, facts.steps / _FEWEST_UPDATES / envs, 20)},
    }
    if not facts.has_images:  # in so few updates, ReLU's outputs, which are all positive, pull to one action
        defaults["model"] = {"activation": "tanh"}
    return defaults


def _for_late_gradients(settings: A3CSettings, facts: Facts, usual: Defaults) -> Defaults:
    """While a worker plays, each of the others sends a gradient. Taken in groups, those make only a few updates. A
    gradient that is 32 updates old undoes what the others have learned."""
    rollout = RolloutSettings(**usual["rollout"])
    envs = within(1, facts.budget_steps / A3C.fewest_steps_per_env / rollout.workers, rollout.envs_per_worker)
    group = math.ceil(rollout.workers / FEW_WORKERS)
    usual_steps = usual["a3c"].get("rollout_steps", settings.rollout_steps)
    affordable_steps = math.ceil(facts.steps / _LATE_UPDATES / group / envs)
    return {
        "rollout": {"envs_per_worker": envs, "block_steps": 1},
        "a3c": {
            "gradients_per_update": group,
            "rollout_steps": min(usual_steps, max(_SHORTEST_ROLLOUT_STEPS, affordable_steps)),
        },
    }


def _for_many_workers(settings: A3CSettings, facts: Facts, usual: Defaults) -> Defaults:
    """Their calls are longer, but each still has one gradient, since several in a call would all be later."""
    rollout = RolloutSettings(**usual["rollout"])
    envs = rollout.envs_per_worker
    rollout_steps = usual["a3c"].get("rollout_steps", settings.rollout_steps)
    gradients = _LATE_UPDATES * usual["a3c"].get("gradients_per_update", 1)
    steps = min(steps_per_call(facts, rollout.workers), facts.steps / gradients)
    if steps <= max(envs * rollout_steps, rollout.block_steps):
        return {}
    if not facts.is_slow:
        envs = within(envs, steps / rollout_steps, 64)
    return {"rollout": {"envs_per_worker": envs, "block_steps": 1}, "a3c": {"rollout_steps": math.ceil(steps / envs)}}


def _for_sets(settings: A3CSettings, facts: Facts, usual: Defaults) -> Defaults:
    """A gradient is of the rollouts of all a worker's envs, which have to fit into memory together."""
    envs = facts.envs_per_worker or RolloutSettings(**usual["rollout"]).envs_per_worker
    rollout_steps = usual["a3c"].get("rollout_steps", settings.rollout_steps)
    most_steps = most_minibatch_steps(facts.set_gradient_bytes)
    if envs * rollout_steps <= most_steps:
        return {}
    if not facts.envs_per_worker:
        envs = within(1, most_steps / rollout_steps, envs)
    return {
        "rollout": {"envs_per_worker": envs, "block_steps": 1},
        "a3c": {"rollout_steps": within(1, most_steps / envs, rollout_steps)},
    }
