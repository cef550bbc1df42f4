"""PPO's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.ppo.loss import PPOLoss
from raylearn.algorithms.ppo.settings import PPOSettings
from raylearn.algorithms.queued import Queued
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    layered,
    many_envs,
    rounds_for_sets,
    within,
    worker_count,
)
from raylearn.learning.engine import Limit
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import ActorCriticHead

_KERNEL = KernelReference("raylearn.algorithms.ppo.kernel:PPOKernel", checksum=969574462)
_USUAL_ENVS = 16


class PPO(Algorithm[PPOSettings]):
    """Proximal policy optimization. A subclass may replace `Loss`, and extend `Settings`."""

    section = "ppo"
    Settings = PPOSettings
    Loss = PPOLoss

    def parts(self, settings: PPOSettings) -> Queued:
        limit = None
        if settings.max_kl is not None:
            limit = Limit("kl", settings.max_kl)
        return Queued(
            head=ActorCriticHead(),
            loss=self.Loss(settings),
            rollout_steps=settings.rollout_steps,
            epochs=settings.epochs,
            max_lag=settings.max_lag,
            limit=limit,
            kernel=_KERNEL,
        )

    def defaults(self, settings: PPOSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, usual=min(8, facts.cores))
        total_envs = many_envs(facts, workers)
        round_steps = _round_steps(facts)
        defaults = layered(
            {"learner": {"optimizer_epsilon": 1e-5}},
            _for_rounds(facts, workers, round_steps),
            _for_observations(facts, round_steps),
            _for_actions(facts),
        )
        if facts.is_competitive and facts.has_agents:
            defaults = layered(defaults, _for_opponents(facts, round_steps))
        elif facts.has_agents:
            defaults = layered(defaults, _for_teammates(facts, round_steps))
        if facts.is_recurrent:
            defaults = layered(defaults, _for_lstm(workers, round_steps))
        if total_envs:
            defaults = layered(defaults, _for_many_envs(facts, defaults, total_envs))
        if facts.is_slow and workers <= 32:  # a few slow envs gain nothing by playing ahead
            defaults["ppo"]["max_lag"] = 0
        for_sets = rounds_for_sets(facts, defaults, "ppo", settings.rollout_steps, stay_whole=facts.is_recurrent)
        return layered(common_defaults(facts), defaults, for_sets)

    def implied_defaults(self, settings: PPOSettings) -> dict[str, Defaults]:
        """A round that was played ahead may be over `max_kl` before its first update."""
        if settings.max_kl is None:
            return {}
        return {"ppo.max_kl": {"ppo": {"max_lag": 0}}}


def _round_steps(facts: Facts) -> int:
    most_steps = 2048
    if facts.has_agents and not facts.is_competitive:
        most_steps = 1024
    # A run has at least 25 rounds, since each may move the policy only a little.
    return within(128, facts.steps / 25, most_steps)


def _for_rounds(facts: Facts, workers: int, round_steps: int) -> Defaults:
    """Divides a round among the workers and their envs."""
    wanted_envs = _USUAL_ENVS
    if facts.is_competitive:  # a game's steps are cheap beside acting, in which past versions take part
        wanted_envs = 64
    if facts.is_batched and facts.envs_per_worker:
        envs = facts.envs_per_worker
    else:
        envs = envs_per_worker(facts, workers, total=wanted_envs, at_least=2)
    defaults: Defaults = {
        "rollout": {"workers": workers, "envs_per_worker": envs},
        "ppo": {"rollout_steps": within(8, round_steps / min(wanted_envs, workers * envs), 128)},
    }
    if facts.most_envs and facts.most_envs < _USUAL_ENVS:  # the few envs play several trajectories for a round
        defaults["rollout"]["block_steps"] = max(1, round_steps // workers)
    return defaults


def _batch_size(round_steps: int, at_most: int) -> int:
    """A round makes at least four minibatches."""
    return within(32, round_steps / 4, at_most)


def _for_observations(facts: Facts, round_steps: int) -> Defaults:
    if facts.has_images:
        return {"learner": {"lr": 5e-4, "batch_size": _batch_size(round_steps, at_most=256)}, "ppo": {"epochs": 4}}
    return {
        "model": {"activation": "tanh", "separate_value": not facts.is_recurrent},
        "learner": {"batch_size": _batch_size(round_steps, at_most=128)},
    }


def _for_actions(facts: Facts) -> Defaults:
    if facts.has_continuous_actions:
        return {"ppo": {"entropy_weight": 0.0}}
    return {"ppo": {"entropy_weight": 0.01}}


def _for_teammates(facts: Facts, round_steps: int) -> Defaults:
    """The other agents' choices are noise in an agent's returns, and their policies move too."""
    defaults: Defaults = {
        "learner": {"batch_size": _batch_size(round_steps, at_most=256)},
        "ppo": {"gae_lambda": 0.7, "epochs": 6},
    }
    if not facts.has_images:
        defaults["learner"]["lr"] = 2e-3
    return defaults


def _for_opponents(facts: Facts, round_steps: int) -> Defaults:
    entropy_weight = _entropy_weight_in_games(facts)
    if facts.has_images:
        return {
            "learner": {"batch_size": _batch_size(round_steps, at_most=256)},
            "ppo": {"entropy_weight": entropy_weight, "epochs": 3},
        }
    if facts.has_hidden_information:  # momentum, lag and large steps make the players circle around an equilibrium
        return {
            "learner": {"optimizer": "rmsprop", "batch_size": _batch_size(round_steps, at_most=512)},
            "ppo": {"entropy_weight": entropy_weight, "epochs": 1, "max_lag": 0},
        }
    if facts.feature_width <= 64:  # a small board
        hidden = [128, 128]
    else:
        hidden = [256, 256]
    return {
        "model": {"activation": "relu", "hidden": hidden},
        "learner": {"lr": 2e-3, "batch_size": _batch_size(round_steps, at_most=256)},
        "ppo": {"entropy_weight": entropy_weight, "epochs": 3},
    }


def _entropy_weight_in_games(facts: Facts) -> dict[str, float]:
    """Much entropy keeps every line of play in practice, and makes mixed strategies settle (arXiv 2502.08938)."""
    if facts.has_continuous_actions:
        return {"start": 0.01, "end": 0.001, "steps": facts.budget_steps}
    if facts.has_hidden_information:
        return {"start": 0.2, "end": 0.1, "steps": facts.budget_steps}
    return {"start": 0.2, "end": 0.05, "steps": facts.budget_steps}


def _for_lstm(workers: int, round_steps: int) -> Defaults:
    """Minibatches are whole trajectories, so those are shorter, in a round of the same size."""
    return {
        "rollout": {"block_steps": max(1, round_steps // workers)},
        "learner": {"batch_size": _batch_size(round_steps, at_most=256)},
        "ppo": {"rollout_steps": 32},
    }


def _for_many_envs(facts: Facts, usual: Defaults, total_envs: int) -> Defaults:
    """The envs make a round large whatever its length."""
    most_rollout_steps = 128
    if facts.is_recurrent:
        most_rollout_steps = 32
    # A run aims at 100 rounds, but trajectories of fewer than 16 steps give poor advantages.
    rollout_steps = within(16, facts.steps / 100 / total_envs, most_rollout_steps)
    epochs = 4
    if facts.is_slow:  # its steps cost more than further passes over them
        epochs = 10
    return {
        "rollout": {"block_steps": 1},
        # A round is cut into 32 minibatches.
        "learner": {"batch_size": within(usual["learner"]["batch_size"], total_envs * rollout_steps / 32, 4096)},
        "ppo": {"rollout_steps": rollout_steps, "epochs": epochs},
    }
