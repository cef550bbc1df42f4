"""A trained policy, outside any run."""

import os
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.core.logging import log, show_messages
from raylearn.envs.factory import EnvFactory
from raylearn.envs.rules import UserRule, require_rule
from raylearn.evaluation.compliance import Status
from raylearn.exploration.distributions import Categorical
from raylearn.exploration.frameworks import get_framework
from raylearn.models.network import initial_state
from raylearn.models.predictions import Prediction
from raylearn.models.spec import ModelSpec
from raylearn.policy.description import policy_of
from raylearn.policy.familiarity import Familiarity
from raylearn.policy.reader import ObservationReader
from raylearn.records.messages import State
from raylearn.rollout.behaviours import NetworkBehaviour
from raylearn.settings import plugins
from raylearn.spaces.observations import Observations
from raylearn.spaces.packer import FaultyObservationError
from raylearn.store.run_folder import RunFolder
from raylearn.units.returns import in_reward_units


class ActionBatch(NamedTuple):
    """Each field has a row for each observation."""

    actions: Any
    values: np.ndarray
    state: np.ndarray | None


class Policy:
    """Acts in one env at a time, or on batches. Get one from `raylearn.load_policy`."""

    def __init__(self, folder: RunFolder | None, checkpoint: State, fallback: UserRule | None = None) -> None:
        self._folder = folder
        self._spec = ModelSpec.from_json(checkpoint["model"])
        self._network = NetworkBehaviour(self._spec, checkpoint["learner"]["weights"], bool(checkpoint["samples"]))
        self._value_scale = self._network.value_scale
        self._reader = ObservationReader(self._spec, checkpoint)
        self._state = initial_state(self._spec, 1)
        self._random = get_framework("numpy").generator(0)
        self._columns = self._reader.columns
        self._familiarity = Familiarity(self._spec, checkpoint)
        self._fallback = fallback
        self._named_inputs: set[str] = set()

    @property
    def samples(self) -> bool:
        """Whether it samples its actions unless it is told otherwise, because it scored better so."""
        return self._network.samples

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. The seed is for sampled actions."""
        self._state = initial_state(self._spec, 1)
        self._reader.reset()
        if self._fallback is not None:
            self._fallback.restart()
        if seed is not None:
            self._random = get_framework("numpy").generator(seed)

    def act(
        self,
        observation: Any,
        info: dict[str, Any] | None = None,
        *,
        sample: bool | None = None,
        reward: float | None = None,
    ) -> Any:
        """The action for the env's observation; `sample` overrides `samples`. Pass `info` if it has the mask, and with
        `env.previous_reward` the reward that came with the observation. An input that is far outside those of training
        is named once in a warning, and the fallback acts there if there is one."""
        try:
            read = self._reader.read(observation, info, reward)
        except FaultyObservationError as error:
            if self._fallback is None or error.fault.breaks_contract:
                raise
            self._warn({"": error.fault.cause})
            return self._fallback.action(observation, info or {})
        if not self._familiarity.holds(read.observations):
            self._warn(self._familiarity.strangers(read.observations))
            if self._fallback is not None:  # a memory is kept free of such readings
                return self._fallback.action(observation, info or {})
        outputs, self._state = self._network.forward(read.observations, self._state)
        action = nest.take(self._choose(outputs, read.observations, sample), 0)
        self._reader.advance(read, action)
        if isinstance(action, np.integer):
            action = int(action)
        if self._columns is not None:
            return self._columns.written_action(action)
        return action

    def is_familiar(self, observation: Any, info: dict[str, Any] | None = None, *, reward: float | None = None) -> bool:
        """False if a number is NaN, or lies beyond its range in training by more than half of that range. It changes no
        state. Familiar numbers may still come in a combination that training never saw."""
        try:
            read = self._reader.read(observation, info, reward, needs_mask=False)
        except FaultyObservationError:
            return False
        return self._familiarity.holds(read.observations)

    def _warn(self, sentences_by_input: dict[str, str]) -> None:
        consequence = "The policy's action may make no sense"
        if self._fallback is not None:
            consequence = "The fallback acts at such steps"
        if news := [words for name, words in sentences_by_input.items() if name not in self._named_inputs]:
            log.warning("%.1000s. %s", "; ".join(news), consequence)
        self._named_inputs.update(sentences_by_input)

    def initial_state(self, rows: int) -> np.ndarray | None:
        """For `act_batch`: zeros of [rows, 2, width], or None without an LSTM."""
        return initial_state(self._spec, rows)

    def act_batch(
        self,
        observations: Any,
        info: dict[str, Any] | None = None,
        *,
        state: np.ndarray | None = None,
        sample: bool | None = None,
    ) -> ActionBatch:
        """For a batch of what `make_env()` gives, as from a vector env: each leaf, and a mask in `info`, has a row for
        each env. With an LSTM pass the `state` that the last call returned, with zeros where an episode begins.
        It leaves alone what `act` remembers."""
        batch = self._reader.read_batch(observations, info)
        state = self._checked_state(state, rows=len(next(iter(batch.values()))))
        outputs, state = self._network.forward(batch, state)
        prediction = self._spec.read(outputs, self._spec.actions.mask(batch))
        values = np.array(in_reward_units(prediction.value, self._value_scale))
        if self._spec.critic_leaves:  # which a finished policy is not given
            values = np.full_like(values, np.nan)
        return ActionBatch(actions=self._choose(outputs, batch, sample), values=values, state=state)

    def value(self, observation: Any, info: dict[str, Any] | None = None, *, reward: float | None = None) -> float:
        """The discounted return that the model expects, in training's reward units. It changes no state,
        so with an LSTM call it before `act`."""
        if self._spec.critic_leaves:
            raise InputError("this policy's values need the env's state(), or the leaves of model.critic_only")
        return float(in_reward_units(self._predict(observation, info, reward).value[0], self._value_scale))

    def probabilities(
        self, observation: Any, info: dict[str, Any] | None = None, *, reward: float | None = None
    ) -> np.ndarray:
        """For a Discrete action: how likely `act(sample=True)` is to choose each. It changes no state."""
        if not isinstance(self._spec.action_space, spaces.Discrete):
            raise InputError(f"only a Discrete action has probabilities, and this policy has {self._spec.action_space}")
        observations = self._reader.read(observation, info, reward).observations
        outputs, _ = self._network.forward(observations, self._state)
        policy = self._spec.acting_policy(outputs, self._spec.actions.mask(observations), self._value_scale)
        assert isinstance(policy, Categorical)
        masses = np.exp(policy.logits[0].astype(np.float64) - policy.logits.max())
        return masses / masses.sum()

    def quantiles(
        self, observation: Any, info: dict[str, Any] | None = None, *, reward: float | None = None
    ) -> np.ndarray:
        """With `dqn.quantiles`: [actions, N], of each action's return at the levels (i + ½) / N."""
        if not self._spec.head.as_settings().get("quantiles"):
            raise InputError("this policy was trained without dqn.quantiles")
        return np.sort(in_reward_units(self._predict(observation, info, reward).quantiles[0], self._value_scale))

    def make_env(self, render: bool = False) -> Any:
        """The run's env with its wrappers and preprocessing. This imports the code that its config names."""
        assert self._folder is not None
        layers = self._folder.layers()
        with layers.blaming_origin():
            config = layers.config()
            (identity,) = config.rollout.scoring_identities(1, None)
            factory = EnvFactory(config.env)
            return factory(render, identity, self._reader.mask._replace(reads_method=config.env.read_action_masks))

    def _checked_state(self, state: np.ndarray | None, rows: int) -> np.ndarray | None:
        blank = self.initial_state(rows)
        shape = getattr(state, "shape", None)
        if blank is None:
            if shape is not None:
                raise InputError("for this batch the policy takes no state")
            return None
        if shape != blank.shape:
            raise InputError(
                f"for this batch the policy takes a state of shape {blank.shape}, at first from initial_state"
            )
        return np.asarray(state, np.float32)

    def _choose(self, outputs: np.ndarray, observations: Observations, sample: bool | None) -> nest.Nest:
        if sample is None:
            sample = self._network.samples
        generator = None
        if sample:
            generator = self._random
        actions = self._spec.actions
        chosen = self._network.actions_for(outputs, actions.mask(observations), generator)
        if not actions.is_joint:
            return actions.to_env(chosen)
        return actions.to_env(chosen, self._spec.packer.sizes_in(observations))

    def _predict(self, observation: Any, info: dict[str, Any] | None, reward: float | None) -> Prediction:
        read = self._reader.read(observation, info, reward, needs_mask=self._spec.head.value_needs_mask)
        outputs, _ = self._network.forward(read.observations, self._state)
        return self._spec.read(outputs, self._spec.actions.mask(read.observations))


def load_policy(
    path: str | os.PathLike[str], checkpoint: str = "best", *, agent: object = None, fallback: object = None
) -> Policy:
    """Loads a run folder's policy. `checkpoint` is `best`, `latest` or a checkpoint's name. If the run has several
    policies or sides, name an `agent`. `fallback` is a rule, or its name, which `act` asks where the inputs are
    unfamiliar. Needs no Ray or GPU."""
    show_messages()
    rule = None
    if fallback is not None:
        require_rule(fallback, "fallback")
        rule = UserRule(plugins.load(fallback, "fallback"), agent=str(agent or ""))
    folder = RunFolder.existing(path)
    state = folder.checkpoints.load(checkpoint)
    warn_of_breaches(state)
    own = policy_of(state, agent, "agent=")
    if rule is not None and not Familiarity(ModelSpec.from_json(own["model"]), own).leaves:
        log.warning("This checkpoint has no ranges of its inputs, so the fallback acts only where one is NaN")
    return Policy(folder, own, rule)


def warn_of_breaches(checkpoint: State) -> None:
    """A best checkpoint that is not shown to keep the limits must not pass for one that is."""
    if breaches := checkpoint.get("breaches"):
        claim = "is not shown to keep"
        if checkpoint["limits"] == Status.BROKEN:
            claim = "did not keep"
        log.warning("This checkpoint %s the limits of evaluation.require: %s", claim, "; ".join(breaches))
