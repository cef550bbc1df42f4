"""The base class of strategies, and the way from a config section to one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError, SettingError
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor, Variable, get_framework
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.records.experience import Experience
from raylearn.records.messages import DenseLayer, State
from raylearn.settings import base as settings
from raylearn.settings import plugins
from raylearn.settings.schedules import Schedule
from raylearn.spaces.structure import categories, leaf_spaces

BUILT_IN = {
    name: f"raylearn.exploration.{name}:{kind}"
    for name, kind in {
        "stochastic_sampling": "StochasticSampling",
        "epsilon_greedy": "EpsilonGreedy",
        "per_worker_epsilon_greedy": "PerWorkerEpsilonGreedy",
        "ez_greedy": "EzGreedy",
        "soft_q": "SoftQ",
        "random": "Random",
        "gaussian_noise": "GaussianNoise",
        "ornstein_uhlenbeck": "OrnsteinUhlenbeck",
        "parameter_noise": "ParameterNoise",
        "noisy_nets": "NoisyNets",
        "rnd": "RandomNetworkDistillation",
    }.items()
}


class Exploration:
    """Chooses actions from a batch of distributions. A strategy overrides `explore`.

    `num_envs` is how many envs it serves, by default the first batch's length. They are numbers
    `first_env` onwards among the run's `total_envs`. Further keywords are the fields of `Settings`.
    """

    class Settings(settings.Settings):
        """A strategy's settings subclass this."""

    settings: Any

    def __init__(
        self,
        action_space: spaces.Space[Any],
        *,
        framework: str,
        seed: int = 0,
        num_envs: int | None = None,
        first_env: int = 0,
        total_envs: int | None = None,
        observation_space: spaces.Space[Any] | None = None,
        **own_settings: Any,
    ) -> None:
        self.action_space = action_space
        self.observation_space = observation_space
        self.framework = framework
        self.seed = seed
        self.num_envs = num_envs
        self.first_env = first_env
        self.total_envs = total_envs
        self.ops = get_framework(framework)
        self.random = self.ops.generator(seed)
        self.settings = self.Settings.parse(own_settings)
        self._variables: dict[str, Variable] = {}
        self._parts = [part for _, part in leaf_spaces(action_space, "action")]
        self._starts = [_first_choices(part) for part in self._parts]
        self.setup()

    def get_exploration_action(
        self, *, action_distribution: Distribution, timestep: Any, explore: Any = True
    ) -> tuple[nest.Nest, Tensor]:
        """A batch of actions, and their float32 log-probabilities under the behaviour that was followed.
        Without `explore`: the distribution's mode, and zeros."""
        if action_distribution.ops is not self.ops:
            raise TypeError(f"this strategy's framework is {self.framework}; pass it that one's tensors")
        actions, log_probs = self.ops.cond(
            explore,
            lambda: tuple(self.explore(action_distribution, timestep)),
            lambda: (action_distribution.mode(), action_distribution.zeros()),
        )
        if any(start is not None for start in self._starts):
            actions = self._counted_from_starts(actions)
        return actions, log_probs

    def _counted_from_starts(self, actions: nest.Nest) -> nest.Nest:
        """Strategies count choices from 0, and a space may count them from elsewhere."""
        starts = iter(self._starts)

        def shifted(leaf: Tensor) -> Tensor:
            start = next(starts)
            if start is None:
                return leaf
            return leaf + self.ops.constant(start, leaf)

        return nest.map_leaves(shifted, actions)

    # What a strategy overrides.

    def setup(self) -> None:
        """Runs at the end of construction. Raise ValueError here to refuse the action space."""

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        """Actions, with discrete choices counted from 0, and their log-probabilities."""
        raise NotImplementedError(f"{type(self).__name__} should override explore")

    def covers_policy(self, timestep: float) -> bool:
        """Whether every action that the policy might sample can be chosen. Policy gradients need that."""
        return True

    def on_episode_start(self, env_ids: Any = None) -> None:
        """These envs (None: all) begin an episode. Zeroes their rows of every `variable`."""
        for variable in self._variables.values():
            variable.write(env_ids, self.ops.zeros_like(variable.read(env_ids, None)))

    def perturb(self, parameters: np.ndarray) -> np.ndarray | None:
        """The flat parameter vector to act with in the next rollout, or None for the model's own."""
        return None

    def _layer_noise(self, layers: list[DenseLayer]) -> LayerNoise | None:
        """Workers and learner call this once, with the model's last layers. The learner trains what it returns."""
        return None

    def _calmest_envs(self) -> np.ndarray:
        """Flags the envs that play most like the finished policy. The prices of limits follow their episodes."""
        return np.ones(self.num_envs or 1, np.bool_)

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        """What the algorithm learns from. Scores are counted before this."""
        return rollout

    def metrics(self, timestep: int) -> dict[str, float]:
        return {}

    # State that all workers share lives in one more instance, which the learner holds.

    def contribution(self) -> State | None:
        """In a worker: what it has for the learner's instance since the last call."""
        return None

    def merge(self, contribution: State, timestep: int) -> None:
        """In the learner: take in a worker's contribution."""

    def shared_state(self) -> State:
        """In the learner: what travels to the workers with the weights."""
        return {}

    def load_shared_state(self, state: State) -> None:
        """In a worker: the learner's `shared_state`."""

    def state_dict(self) -> State:
        variables = {name: self.ops.to_numpy(v.read(None, None)) for name, v in self._variables.items()}
        return {"framework": self.framework, "random": self.random.state, "variables": variables}

    def load_state_dict(self, state: State) -> None:
        if state["framework"] == self.framework:
            self.random.state = state["random"]
        for name, values in state["variables"].items():
            if self.num_envs in (None, len(values)):
                self.num_envs = len(values)
                self.variable(name, None, values.shape[1:], values.dtype).write(None, self.ops.constant(values))

    # What a strategy builds on.

    def value(self, schedule: Schedule, timestep: Any) -> Any:
        return self.ops.evaluate(schedule, timestep)

    def env_count(self, distribution: Distribution | None) -> int:
        rows = None
        if distribution is not None and distribution.env_ids is None:  # then it has a row for each env
            rows = distribution.zeros().shape[0]
        if self.num_envs is None:
            self.num_envs = rows
        if self.num_envs is None:
            raise InputError(f"{type(self).__name__} cannot tell how many envs there are; pass num_envs")
        if rows not in (None, self.num_envs):
            raise InputError(f"got {rows} rows for {self.num_envs} envs; set the distribution's env_ids")
        return self.num_envs

    def variable(
        self, name: str, distribution: Distribution | None, shape: Any = (), dtype: Any = np.float32
    ) -> Variable:
        """State with a row per env: zero at an episode's start, and checkpointed."""
        count = self.env_count(distribution)
        if name not in self._variables:
            self._variables[name] = self.ops.variable(np.zeros((count, *shape), dtype))
        return self._variables[name]

    @property
    def is_discrete(self) -> bool:
        return not any(isinstance(part, spaces.Box) for part in self._parts)

    @property
    def is_bounded(self) -> bool:
        return all(part.is_bounded() for part in self._parts if isinstance(part, spaces.Box))

    def require(self, condition: bool, need: str) -> None:
        if not condition:
            raise SettingError("type", f"{type(self).__name__} needs {need}, not {self.action_space}")


def _first_choices(part: spaces.Space[Any]) -> np.ndarray | None:
    """The first choice of each entry of a discrete space, or None if there is nothing to add to an action."""
    if isinstance(part, spaces.Box):
        return None
    _, starts = categories(part)
    if not starts.any():
        return None
    return starts


def strategy_class(reference: Any) -> type[Exploration]:
    if isinstance(reference, str) and ":" not in reference:
        reference = reference.lower().replace("-", "_")
    kind = plugins.load(reference, "type", BUILT_IN)
    if not (isinstance(kind, type) and issubclass(kind, Exploration)):
        raise SettingError("type", f"{plugins.name_of(reference)} is not a subclass of Exploration")
    return kind


def make_exploration(config: Mapping[str, Any] | str, action_space: Any, **arguments: Any) -> Exploration:
    """The strategy that `config` names: a name, or a mapping with `type` and that strategy's settings.
    `arguments` are those of `Exploration`."""
    if isinstance(config, str):
        config = {"type": config}
    own = dict(config)
    if "type" not in own:
        raise SettingError("type", "is required")
    kind = strategy_class(own.pop("type"))
    clashing = own.keys() & arguments.keys()
    if clashing:
        raise SettingError(min(clashing), "unknown key")
    return kind(action_space, **arguments, **own)
