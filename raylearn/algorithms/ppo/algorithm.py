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
_ENVS = 16
_ENVS_OF_GAMES = 64  # their steps are cheap beside acting, in which past versions take part
_FEW_WORKERS = 32
_FEATURES_OF_SMALL_BOARD = 64
_ROUND_STEPS = 2048
_SHORTEST_ROUND_STEPS = 128
_ROUNDS = 25  # at least, since each may move the policy only a little
_ROUNDS_OF_MANY = 100
_MINIBATCHES_OF_MANY = 32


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
        workers = worker_count(facts, min(8, facts.cores))
        usual_envs = _ENVS_OF_GAMES if facts.is_competitive else _ENVS
        envs = (
            facts.envs_per_worker
            if facts.is_batched and facts.envs_per_worker
            else envs_per_worker(facts, workers, usual_envs, at_least=2)
        )
        longest_round_steps = _ROUND_STEPS // 2 if facts.has_agents and not facts.is_competitive else _ROUND_STEPS
        round_steps = within(_SHORTEST_ROUND_STEPS, facts.steps / _ROUNDS, longest_round_steps)
        defaults: Defaults = {
            "rollout": {"workers": workers, "envs_per_worker": envs},
            "model": {},
            "learner": {"optimizer_epsilon": 1e-5, "batch_size": within(32, round_steps / 4, 128)},
            "ppo": {
                "entropy_weight": 0.0 if facts.has_continuous_actions else 0.01,
                "rollout_steps": within(8, round_steps / min(usual_envs, workers * envs), 128),
            },
        }
        if facts.most_envs and facts.most_envs < _ENVS:  # the few envs play several trajectories for a round
            defaults["rollout"] |= {"block_steps": max(1, round_steps // workers)}
        if facts.has_images:
            defaults["learner"] |= {"lr": 5e-4, "batch_size": within(32, round_steps / 4, 256)}
            defaults["ppo"] |= {"epochs": 4}
        else:
            defaults["model"] |= {"activation": "tanh", "separate_value": not facts.is_recurrent}
        if facts.has_agents:
            defaults = layered(defaults, _for_agents(facts, round_steps))
        if facts.is_recurrent:  # minibatches are whole trajectories, so those are shorter, in a round of the same size
            defaults["rollout"] |= {"block_steps": max(1, round_steps // workers)}
            defaults["learner"] |= {"batch_size": within(32, round_steps / 4, 256)}
            defaults["ppo"] |= {"rollout_steps": 32}
        if total := many_envs(facts, workers):
            # The envs make a round large whatever its length. Trajectories that are too short give poor advantages.
            rollout_steps = within(16, facts.steps / _ROUNDS_OF_MANY / total, 32 if facts.is_recurrent else 128)
            batch_size = within(defaults["learner"]["batch_size"], total * rollout_steps / _MINIBATCHES_OF_MANY, 4096)
            defaults["rollout"] |= {"block_steps": 1}
            defaults["learner"] |= {"batch_size": batch_size}
            defaults["ppo"] |= {"rollout_steps": rollout_steps, "epochs": 10 if facts.is_slow else 4}
        if facts.is_slow and workers <= _FEW_WORKERS:  # a few slow envs gain nothing by playing ahead
            defaults["ppo"] |= {"max_lag": 0}
        for_sets = rounds_for_sets(facts, defaults, "ppo", settings.rollout_steps, stay_whole=facts.is_recurrent)
        return layered(common_defaults(facts), defaults, for_sets)

    def implied_defaults(self, settings: PPOSettings) -> dict[str, Defaults]:
        """A round that was played ahead may be over `max_kl` before its first update."""
        return {} if settings.max_kl is None else {"ppo.max_kl": {"ppo": {"max_lag": 0}}}


def _for_agents(facts: Facts, round_steps: int) -> Defaults:
    """The other agents' choices are noise in an agent's returns, and their policies move too."""
    learner: dict[str, object] = {"batch_size": within(32, round_steps / 4, 256)}
    learner |= {} if facts.has_images else {"lr": 2e-3}
    if not facts.is_competitive:
        return {"learner": learner, "ppo": {"gae_lambda": 0.7, "epochs": 6}}
    # Much entropy keeps every line of play in practice, and makes mixed strategies settle (arXiv 2502.08938).
    start, end = (0.01, 0.001) if facts.has_continuous_actions else (0.2, 0.1 if facts.has_hidden_information else 0.05)
    ppo = {"entropy_weight": {"start": start, "end": end, "steps": facts.budget_steps}, "epochs": 3}
    if facts.has_images:
        return {"learner": learner, "ppo": ppo}
    if facts.has_hidden_information:  # momentum, lag and large steps make the players circle around an equilibrium
        steady = {"optimizer": "rmsprop", "batch_size": within(32, round_steps / 4, 512)}
        return {"learner": steady, "ppo": ppo | {"epochs": 1, "max_lag": 0}}
    width = 128 if facts.feature_width <= _FEATURES_OF_SMALL_BOARD else 256
    return {"learner": learner, "ppo": ppo, "model": {"activation": "relu", "hidden": [width, width]}}
