"""PQN (Gallici et al. 2024, arXiv 2407.04811): Q-learning with no replay and no target network.

Many envs take the place of replay, and layer normalization that of the target network.

python -m raylearn.train --algo examples/pqn.py:PQN --env CartPole-v1
"""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from raylearn.algorithms import (
    Algorithm,
    Facts,
    Losses,
    Network,
    QHead,
    Queued,
    Settings,
    Steps,
    Trajectories,
    TrajectoryLoss,
)


class PQNSettings(Settings):
    q_lambda: float = Field(default=0.65, ge=0, le=1)
    """0 is one-step Q-learning; more leans on the rewards that followed."""
    rollout_steps: int = Field(default=32, ge=1)
    epochs: int = Field(default=2, ge=1)


class PQNLoss(TrajectoryLoss[PQNSettings, np.ndarray]):
    in_reward_units = ("q",)

    def targets(self, trajectories: Trajectories) -> np.ndarray:
        """Peng's Q(λ): G_t = r_t + γ·((1 − λ)·max Q(s_{t+1}) + λ·G_{t+1}), within an episode."""
        max_q_t = trajectories.next_values
        returns = np.zeros_like(trajectories.rewards)
        later_return = max_q_t[-1]
        for t in reversed(range(len(returns))):
            trace = self.settings.q_lambda * ~trajectories.ended[t]
            bootstrap = (1 - trace) * max_q_t[t] + trace * later_return
            returns[t] = later_return = trajectories.rewards[t] + trajectories.discounts[t] * bootstrap
        return returns

    def __call__(self, online: Network, target: Network, batch: Steps[np.ndarray], step: int) -> Losses:
        q = online(batch.observations).q_of(batch.actions)
        return Losses(0.5 * (q - batch.targets).square().mean(), {"q": q})


class PQN(Algorithm[PQNSettings]):
    Settings = PQNSettings
    default_exploration: ClassVar[dict[str, Any]] = {
        "type": "epsilon_greedy",
        "epsilon": {"start": 1.0, "end": 0.05, "steps": 100_000},
    }

    def parts(self, settings: PQNSettings) -> Queued:
        return Queued(
            head=QHead(),
            loss=PQNLoss(settings),
            rollout_steps=settings.rollout_steps,
            epochs=settings.epochs,
        )

    def defaults(self, settings: PQNSettings, facts: Facts) -> dict[str, dict[str, Any]]:
        workers = facts.workers or min(8, facts.cores)
        return {
            "rollout": {"workers": workers, "envs_per_worker": max(1, 128 // workers)},
            "model": {"hidden": [128, 128], "layer_norm": True, "normalize_observations": facts.can_standardize},
            "learner": {"batch_size": 128, "lr": 5e-4, "lr_decay": True, "normalize_returns": True},
        }
