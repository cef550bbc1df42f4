"""PPO's parts and defaults."""

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.ppo.loss import PPOLoss
from raylearn.algorithms.ppo.settings import PPOSettings
from raylearn.algorithms.queued import Queued
from raylearn.algorithms.sizing import (
    common_defaults,
    envs_per_worker,
    has_cheap_steps,
    layered,
    rounds_for_sets,
    total_envs_of,
    within,
    worker_count,
)
from raylearn.learning.engine import Limit
from raylearn.learning.objective import KernelReference
from raylearn.models.heads import ActorCriticHead
from raylearn.rollout.task import CALL_SECONDS_PER_WORKER

_KERNEL = KernelReference("raylearn.algorithms.ppo.kernel:PPOKernel", checksum=969574462)
_USUAL_ENVS = 16
_SHORTEST_ROLLOUT_STEPS = 16  # shorter trajectories give poor advantages
_MANY_BLOCKS = 256
_DRIVER_SECONDS_PER_BLOCK = 0.00125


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
            most_round_blocks=settings.most_round_blocks,
            limit=limit,
            kernel=_KERNEL,
        )

    def defaults(self, settings: PPOSettings, facts: Facts) -> Defaults:
        workers = worker_count(facts, usual=min(8, facts.cores))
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
        if has_cheap_steps(facts, workers):
            defaults = layered(defaults, _for_cheap_steps(facts, defaults))
        elif total_envs_of(facts, defaults) > _wanted_envs(facts):
            defaults = layered(defaults, _for_many_envs(facts, defaults))
        if facts.is_slow and workers > _MANY_BLOCKS:
            defaults = layered(defaults, _for_one_driver(facts, defaults))
        if facts.is_slow and _waits_for_envs(facts, defaults):  # playing ahead would gain nothing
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


def _wanted_envs(facts: Facts) -> int:
    if facts.is_competitive:  # a game's steps are cheap beside acting, in which past versions take part
        return 64
    return _USUAL_ENVS


def _for_rounds(facts: Facts, workers: int, round_steps: int) -> Defaults:
    """Divides a round among the workers and their envs."""
    wanted_envs = _wanted_envs(facts)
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
    defaults: Defaults = {
        "model": {"activation": "tanh", "separate_value": not facts.is_recurrent},
        "learner": {"batch_size": _batch_size(round_steps, at_most=128)},
    }
    if facts.set_bytes and not facts.is_slow:  # an update on sets costs more than the steps that it saves
        return layered(defaults, {"learner": {"lr": 2e-3}, "ppo": {"epochs": 4}})
    return defaults


def _for_actions(facts: Facts) -> Defaults:
    if facts.has_continuous_actions:
        return {"ppo": {"entropy_weight": 0.0}}
    # Advantages from which luck is cancelled are so clear that the policy would drop most of many choices too early.
    if facts.has_shared_luck and facts.choices > 2:
        return {"ppo": {"entropy_weight": {"start": 0.04, "end": 0.005, "steps": facts.budget_steps}}}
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
        # With few inputs there are few situations, so every update moves the same few choices.
        lr = 1e-4 * within(3, facts.feature_width / 3, 10)
        return {
            "learner": {"optimizer": "rmsprop", "lr": lr, "batch_size": _batch_size(round_steps, at_most=512)},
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


def _for_many_envs(facts: Facts, usual: Defaults) -> Defaults:
    """Each round moves the policy only a little, so more envs play shorter trajectories, and the rounds stay many."""
    total_envs = total_envs_of(facts, usual)
    usual_steps = usual["ppo"]["rollout_steps"]
    round_steps = max(_round_steps(facts), facts.steps / 250)
    rollout_steps = min(usual_steps, max(_SHORTEST_ROLLOUT_STEPS, int(round_steps / total_envs)))
    return {
        "learner": {"batch_size": _batch_size_in_large_round(usual, total_envs * rollout_steps)},
        "ppo": {"rollout_steps": rollout_steps},
    }


def _for_cheap_steps(facts: Facts, usual: Defaults) -> Defaults:
    """New steps cost less than further passes over old ones, so a run aims at only 100 rounds, of 4 epochs."""
    total_envs = total_envs_of(facts, usual)
    most_rollout_steps = 128
    if facts.is_recurrent:
        most_rollout_steps = 32
    rollout_steps = within(_SHORTEST_ROLLOUT_STEPS, facts.steps / 100 / total_envs, most_rollout_steps)
    return {
        "rollout": {"block_steps": 1},
        "learner": {"batch_size": _batch_size_in_large_round(usual, total_envs * rollout_steps)},
        "ppo": {"rollout_steps": rollout_steps, "epochs": 4},
    }


def _for_one_driver(facts: Facts, usual: Defaults) -> Defaults:
    """A policy needs about as many rounds however large they are. So a round should not take longer to hand out than
    to play."""
    workers = usual["rollout"]["workers"]
    block_steps = usual["ppo"]["rollout_steps"] * total_envs_of(facts, usual) // workers
    affordable_blocks = block_steps * facts.step_seconds / _DRIVER_SECONDS_PER_BLOCK
    blocks = within(_MANY_BLOCKS, affordable_blocks, workers)
    if blocks == workers:
        return {}
    return {
        "learner": {"batch_size": max(128, usual["learner"]["batch_size"] * blocks // workers)},
        "ppo": {"most_round_blocks": blocks},
    }


def _batch_size_in_large_round(usual: Defaults, round_steps: int) -> int:
    """A round is cut into at most 32 minibatches."""
    return within(usual["learner"]["batch_size"], round_steps / 32, 4096)


def _waits_for_envs(facts: Facts, usual: Defaults) -> bool:
    """Whether playing a round takes much longer than the calls that hand it out."""
    call_seconds = usual["ppo"]["rollout_steps"] * facts.step_seconds
    workers = usual["rollout"]["workers"]
    return workers <= 32 or call_seconds >= CALL_SECONDS_PER_WORKER * workers
