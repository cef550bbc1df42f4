"""A trained policy, outside any run."""

import logging
import os
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.core.interfaces import State
from raylearn.core.messages import show_messages
from raylearn.core.observations import MASK_KEY, Observations, ObservationSpec
from raylearn.envs.factory import EnvFactory
from raylearn.envs.wrappers import UNMASKED_KEY, flat_mask
from raylearn.exploration.frameworks import get_framework
from raylearn.models.network import initial_state, make_network
from raylearn.models.spec import ModelSpec
from raylearn.rollout.task import Task
from raylearn.store.run_folder import RunFolder

log = logging.getLogger("raylearn")


def describe_policy(task: Task) -> State:
    """With the weights, all that a policy is rebuilt from."""
    env = task.env
    return {
        "model": task.model.to_json(),
        "info_mask_width": env.info_mask_width,
        "frame_stack": env.settings.frame_stack,
        "zero_padding": env.is_atari,
    }


class Policy:
    """Acts in one env at a time. Get one from `raylearn.load_policy`."""

    def __init__(self, folder: RunFolder, checkpoint: State) -> None:
        self._folder, self._checkpoint = folder, checkpoint
        self._spec = ModelSpec.from_json(checkpoint["model"])
        self._network = make_network(self._spec)
        self._network.load(checkpoint["learner"]["weights"])
        space = self._spec.observation_space
        self._given = ObservationSpec(space[UNMASKED_KEY] if checkpoint["info_mask_width"] else space)
        self._frames: deque[nest.Nest] = deque(maxlen=checkpoint["frame_stack"])
        self._state = initial_state(self._spec, 1)
        self._random = get_framework("numpy").generator(0)
        self._misses_mask_quietly = not checkpoint["info_mask_width"]

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. The seed is for `act(..., sample=True)`."""
        self._state = initial_state(self._spec, 1)
        self._frames.clear()
        if seed is not None:
            self._random = get_framework("numpy").generator(seed)

    def act(self, observation: Any, info: dict[str, Any] | None = None, *, sample: bool = False) -> Any:
        """The best action for the env's observation, or a sampled one. Pass `info` if it has the mask."""
        if not self._misses_mask_quietly and (info or {}).get(MASK_KEY) is None:
            self._misses_mask_quietly = True
            cure = "call act(observation, info) with the mask in info['action_mask'], as policy.make_env() gives it"
            log.warning(
                "This policy was trained with an action mask, and without one it plays illegal actions; %s", cure
            )
        observations, self._frames = self._read(observation, info)
        outputs, self._state = self._network.forward(observations, self._state)
        actions = self._spec.actions
        distribution = self._spec.read(outputs, actions.mask(observations)).policy
        action = nest.take(actions.to_env(distribution.sample(self._random) if sample else distribution.mode()), 0)
        return int(action) if isinstance(action, np.integer) else action

    def value(self, observation: Any, info: dict[str, Any] | None = None) -> float:
        """The discounted return that the model expects, in training's reward units. It changes no state,
        so with an LSTM call it before `act`."""
        observations, _ = self._read(observation, info)
        outputs, _ = self._network.forward(observations, self._state)
        return float(self._spec.read(outputs, self._spec.actions.mask(observations)).value[0])

    def make_env(self, render: bool = False) -> gymnasium.Env[Any, Any]:
        """The run's env with its wrappers and preprocessing. This imports the code that its config names."""
        layers = self._folder.layers()
        with layers.blaming_origin():
            config = layers.config()
            (seat,) = config.rollout.seats(config.rollout.workers + 1, 1, None)
            return EnvFactory(config.env)(render, seat)

    def _read(self, observation: Any, info: dict[str, Any] | None) -> tuple[Observations, deque[nest.Nest]]:
        frames, depth = self._frames.copy(), self._checkpoint["frame_stack"]
        try:
            leaf = self._given.leaves[0]
            if depth > 1 and np.size(nest.at(observation, leaf.path)) * depth == leaf.size:  # not stacked yet
                frame = self._given.unflatten(
                    {n.name: np.array(nest.at(observation, n.path)) for n in self._given.leaves}
                )
                padding = nest.map_leaves(np.zeros_like, frame) if self._checkpoint["zero_padding"] else frame
                frames.extend([frame] if frames else [*[padding] * (depth - 1), frame])
                observation = nest.map_leaves(lambda *parts: np.stack(parts), *frames)
            if width := self._checkpoint["info_mask_width"]:
                mask = (info or {}).get(MASK_KEY)
                observation = {UNMASKED_KEY: observation, MASK_KEY: np.ones(width) if mask is None else flat_mask(mask)}
            observations = {name: leaf[None] for name, leaf in self._spec.observations.conform(observation).items()}
        except (LookupError, ValueError) as error:
            raise InputError(f"this policy takes observations of {self._given.space}: {error}") from None
        if fault := self._spec.observations.find_fault(observations):
            raise InputError(fault[1])
        return observations, frames


def load_policy(path: str | os.PathLike[str], checkpoint: str = "best") -> Policy:
    """From a run folder. `checkpoint` is `best`, `latest` or a checkpoint's name. Needs no Ray or GPU."""
    show_messages()
    folder = RunFolder.existing(path)
    return Policy(folder, folder.checkpoints.load(checkpoint))
