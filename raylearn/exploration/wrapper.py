"""The base of strategies that add to another."""

from typing import Any

import numpy as np
from pydantic import Field, field_validator

from raylearn.core import nest
from raylearn.core.errors import blaming
from raylearn.core.seeding import derive_seed
from raylearn.exploration.base import Exploration, make_exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.records.experience import Experience
from raylearn.records.messages import DenseLayer, State


class Wrapper(Exploration):
    """Leaves everything to the `inner` strategy, until a subclass adds to it."""

    class Settings(Exploration.Settings):
        inner: dict[str, Any] = Field(default={"type": "stochastic_sampling"})
        """The strategy that chooses the actions: its `type` and settings. In training, the algorithm's
        own by default."""

        @field_validator("inner", mode="before")
        @classmethod
        def _from_name(cls, inner: Any) -> Any:
            if isinstance(inner, str):
                return {"type": inner}
            return inner

    def setup(self) -> None:
        with blaming("inner"):
            self.inner = make_exploration(
                self.settings.inner,
                self.action_space,
                framework=self.framework,
                seed=derive_seed(self.seed, "inner"),
                num_envs=self.num_envs,
                first_env=self.first_env,
                total_envs=self.total_envs,
                observation_space=self.observation_space,
            )

    def get_exploration_action(
        self, *, action_distribution: Distribution, timestep: Any, explore: Any = True
    ) -> tuple[nest.Nest, Tensor]:
        return self.inner.get_exploration_action(
            action_distribution=action_distribution, timestep=timestep, explore=explore
        )

    def covers_policy(self, timestep: float) -> bool:
        return self.inner.covers_policy(timestep)

    def on_episode_start(self, env_ids: Any = None) -> None:
        self.inner.on_episode_start(env_ids)

    def perturb(self, parameters: np.ndarray) -> np.ndarray | None:
        return self.inner.perturb(parameters)

    def _layer_noise(self, layers: list[DenseLayer]) -> LayerNoise | None:
        return self.inner._layer_noise(layers)

    def _calmest_envs(self) -> np.ndarray:
        return self.inner._calmest_envs()

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        return self.inner.process_rollout(rollout, timestep)

    def metrics(self, timestep: int) -> dict[str, float]:
        return self.inner.metrics(timestep)

    def contribution(self) -> State | None:
        inner = self.inner.contribution()
        if inner is None:
            return None
        return {"inner": inner}

    def merge(self, contribution: State, timestep: int) -> None:
        if "inner" in contribution:
            self.inner.merge(contribution["inner"], timestep)

    def shared_state(self) -> State:
        return {"inner": self.inner.shared_state()}

    def load_shared_state(self, state: State) -> None:
        self.inner.load_shared_state(state["inner"])

    def state_dict(self) -> State:
        return {"inner": self.inner.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state["inner"])
