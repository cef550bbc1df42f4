"""Random network distillation (Burda et al. 2018)."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from raylearn.core.errors import InputError
from raylearn.exploration.wrapper import Wrapper
from raylearn.records.experience import Experience
from raylearn.records.messages import State
from raylearn.settings.base import PositiveCount, at_most
from raylearn.settings.schedules import Scheduled, constant
from raylearn.spaces.observations import Observations, ObservationSpec
from raylearn.units import moments, scales
from raylearn.units.outliers import OutlierFilter

_ROWS_PER_UPDATE = 64
_ROWS_PER_ROLLOUT = 512
_IMAGE_SIDE = 24
_STANDARD_LIMIT = 5.0
_LARGEST_NOVELTY = 5.0
_VARIANCE_FLOOR = 1e-8  # a feature's first change is news


class RandomNetworkDistillation(Wrapper):
    """Adds a bonus for observations on which a trained predictor still fails to imitate a fixed random
    network. Workers send observations to the learner, which trains the one predictor that all use."""

    class Settings(Wrapper.Settings):
        scale: Scheduled = constant(0.1)
        """The bonus for a prediction error as large as the mean of all errors so far; at most 5 times this."""
        lr: Scheduled = constant(1e-2)
        """The predictor's learning rate."""
        width: Annotated[PositiveCount, at_most(8192)] = 64
        """The width of both networks' layers."""

    def setup(self) -> None:
        from raylearn.exploration.rnd_networks import Distillation  # loads PyTorch

        super().setup()
        if self.observation_space is None:
            raise InputError("RandomNetworkDistillation needs the observation_space")
        self._spec = ObservationSpec(self.observation_space)
        blanks = [leaf.blank(0) for leaf in self._spec.images]
        image_width = sum(math.prod(_thumbnail(images).shape[1:]) for images in blanks)
        self._networks = Distillation(image_width + self._spec.summary_width, self.settings.width, self.seed)
        # One-hot columns come last and stay as they are.
        self._number_width = self._spec.summary_width - self._spec.feature_width + self._spec.number_width
        self._inputs = moments.no_moments(image_width + self._number_width)
        self._errors = moments.no_moments(1)
        self._generator = np.random.default_rng(self.seed)
        self._unsent: list[np.ndarray] = []
        self._mean_bonus = 0.0

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        rollout = super().process_rollout(rollout, timestep)
        features = self._features(rollout.next_observations)
        self._unsent.append(self._generator.permutation(features)[:_ROWS_PER_ROLLOUT])
        if not self._errors["count"]:
            return rollout
        novelty = self._networks.errors(self._standardize(features)) / np.float32(self._errors["mean"][0])
        bonus = self.settings.scale(timestep) * np.minimum(novelty, _LARGEST_NOVELTY)
        self._mean_bonus = float(bonus.mean())
        return replace(rollout, rewards=rollout.rewards + bonus)

    def contribution(self) -> State | None:
        inner = super().contribution()
        if not self._unsent:
            return inner
        features = np.concatenate(self._unsent)
        self._unsent = []
        return {**(inner or {}), "features": features}

    def merge(self, contribution: State, timestep: int) -> None:
        super().merge(contribution, timestep)
        if "features" not in contribution:
            return
        features = contribution["features"]
        numbers = features[:, : len(self._inputs["mean"])].copy()
        OutlierFilter().apply(numbers[:, numbers.shape[1] - self._number_width :], None)
        self._inputs = moments.merge(self._inputs, moments.measure(numbers))
        for part in np.array_split(self._standardize(features), math.ceil(len(features) / _ROWS_PER_UPDATE)):
            errors = self._networks.update(part, self.settings.lr(timestep))
            self._errors = moments.merge(self._errors, moments.measure(errors[:, None]))

    def _features(self, observations: Observations) -> np.ndarray:
        thumbnails = [_thumbnail(observations[leaf.name]) for leaf in self._spec.images]
        parts = [*(part.reshape(len(part), -1) for part in thumbnails), self._spec.summary(observations)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _standardize(self, features: np.ndarray) -> np.ndarray:
        standardizer = scales.floored_standardizer(self._inputs, _VARIANCE_FLOOR)
        shift, scale = standardizer["shift"], standardizer["scale"]
        standard = np.clip((features[:, : len(shift)] - shift) * scale, -_STANDARD_LIMIT, _STANDARD_LIMIT)
        return np.concatenate([standard, features[:, len(shift) :]], axis=1)

    def metrics(self, timestep: int) -> dict[str, float]:
        return {**super().metrics(timestep), "novelty_bonus": self._mean_bonus}

    def shared_state(self) -> State:
        return {**super().shared_state(), **self._own_shared_state()}

    def load_shared_state(self, state: State) -> None:
        super().load_shared_state(state)
        self._load_own_shared_state(state)

    def state_dict(self) -> State:
        own = {"optimizer": self._networks.optimizer_state(), "generator": self._generator.bit_generator.state}
        return {**super().state_dict(), **self._own_shared_state(), **own}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._load_own_shared_state(state)
        self._networks.load_optimizer_state(state["optimizer"])
        self._generator.bit_generator.state = state["generator"]

    def _own_shared_state(self) -> State:
        return {"networks": self._networks.weights(), "inputs": self._inputs, "errors": self._errors}

    def _load_own_shared_state(self, state: State) -> None:
        self._networks.load_weights(state["networks"])
        self._inputs = state["inputs"]
        self._errors = state["errors"]


def _thumbnail(images: np.ndarray) -> np.ndarray:
    return images[:, *(slice(None, None, math.ceil(side / _IMAGE_SIDE)) for side in images.shape[1:])]
