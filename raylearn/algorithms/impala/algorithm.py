"""IMPALA's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.impala.loss import IMPALALoss
from raylearn.algorithms.impala.settings import IMPALASettings
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.queued import Queued
from raylearn.algorithms.sizing import (
    FEW_ENVS,
    FEWEST_STEPS_PER_ENV,
    common_defaults,
    envs_per_worker,
    has_cheap_steps,
    layered,
    rounds_for_sets,
    steps_per_call,
    total_envs_of,
    within,
    worker_count,
)
from raylearn.learning.policy_gradient import POLICY_GRADIENT_KERNEL
from raylearn.models.heads import ActorCriticHead

_USUAL_ENVS = 32
_FEWEST_UPDATES = 500  # however short the run or slow the env


class IMPALA(Algorithm[IMPALASettings]):
    """IMPALA. A subclass may replace `Loss`, and extend `Settings`."""

    section = "impala"
    Settings = IMPALASettings
    Loss = IMPALALoss
    # Nothing keeps the many updates of a larger round near the policy that played it.
    most_batched_copies = _USUAL_ENVS
    fewest_steps_per_env = FEWEST_STEPS_PER_ENV  # each step is learned from once
    steps_per_horizon_step = 6000  # and in short trajectories, so values travel back slowly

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
        workers = worker_count(facts, usual=min(8, facts.cores))
        defaults = layered(
            {"learner": {"optimizer_epsilon": 1e-5}},
            _for_workers(facts, workers),
            _for_observations(facts),
            _for_actions(facts),
        )
        if total_envs_of(facts, defaults) > FEW_ENVS:
            defaults = layered(defaults, _for_many_envs(settings, facts, defaults))
        if facts.is_slow:
            defaults = layered(defaults, _for_slow_env(facts, defaults))
        for_sets = rounds_for_sets(facts, defaults, "impala", settings.rollout_steps, stay_whole=True)
        return layered(common_defaults(facts), defaults, for_sets)


def _for_workers(facts: Facts, workers: int) -> Defaults:
    # A learner takes at most about 250,000 steps a second.
    efficient_steps = steps_per_call(facts, workers, learner_steps_per_second=250_000)
    return {
        "rollout": {
            "workers": workers,
            "envs_per_worker": envs_per_worker(facts, workers, total=_USUAL_ENVS, at_least=4),
            "block_steps": max(1, int(min(efficient_steps, facts.steps / _FEWEST_UPDATES / workers))),
        }
    }


def _for_observations(facts: Facts) -> Defaults:
    if facts.has_images:
        return {"learner": {"lr": 6e-4, "batch_size": 640}}
    if facts.has_continuous_actions:
        gamma = 0.99
    else:
        gamma = 0.997  # at 0.99, a lander learns to hover
    return {"model": {"separate_value": not facts.is_recurrent}, "learner": {"batch_size": 160, "gamma": gamma}}


def _for_actions(facts: Facts) -> Defaults:
    if facts.has_continuous_actions:
        # Late gradients with weights capped at 1 drive a Gaussian's mean out of the bounds, where it stays.
        return {"impala": {"max_lag": 0, "max_rho": 10.0}}
    return {"impala": {"entropy_weight": 0.01}}


def _for_many_envs(settings: IMPALASettings, facts: Facts, usual: Defaults) -> Defaults:
    """A round is cut into few minibatches and is not played ahead, so that its last ones are near the policy."""
    round_steps = total_envs_of(facts, usual) * settings.rollout_steps
    minibatches = 64
    if has_cheap_steps(facts, usual["rollout"]["workers"]):
        minibatches = 16
    return {
        "learner": {"batch_size": within(usual["learner"]["batch_size"], round_steps / minibatches, 4096)},
        "impala": {"max_lag": 0},
    }


def _for_slow_env(facts: Facts, usual: Defaults) -> Defaults:
    """Its few steps make enough updates only in small minibatches, of two short trajectories or more."""
    batch_size = within(8, facts.steps / _FEWEST_UPDATES, usual["learner"]["batch_size"])
    return {"learner": {"batch_size": batch_size}, "impala": {"rollout_steps": within(4, batch_size / 2, 20)}}
