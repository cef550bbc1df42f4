"""N-step transitions for replay."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import require_finite
from raylearn.learning.batches import Inputs, Transitions, blank_steps, carried
from raylearn.learning.equations import td_target
from raylearn.learning.items.replayed import FRAME_NUMBER_BYTES, Items
from raylearn.records.experience import Experience, charged
from raylearn.replay.frames import FramePacker, FrameParcel
from raylearn.replay.n_step import whole_windows
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.units.returns import ONE_OFF_RATIO, RewardScale

_SCALAR_BYTES = 16  # the action, the return and the discount


def transition_layout(task: Task) -> ItemLayout:
    observations = task.model.observations
    scalar_bytes = _SCALAR_BYTES + 4 * (task.model.actions.reals + len(task.bounds))
    if not task.stacks_frames:
        return ItemLayout(2 * observations.bytes_each + scalar_bytes)
    (leaf,) = observations.leaves
    depth, *frame_shape = leaf.space.shape
    paths = [("observations", leaf.name), ("next_observations", leaf.name)]
    bytes_each = observations.bytes_each // depth + len(paths) * depth * FRAME_NUMBER_BYTES + scalar_bytes
    return ItemLayout(bytes_each, StackedFrames(paths, tuple(frame_shape), leaf.space.dtype))


class TransitionAdder(Adder[Inserts]):
    """The first priorities are TD errors from the Q-values that acting has computed anyway. With critics those are
    for the policy's mode, not for the action that was played."""

    def __init__(self, task: Task, n_step: int, stream: int) -> None:
        self._model = task.model
        self._gamma = task.gamma
        self._n_step = n_step
        self._packer: FramePacker | None = None
        if task.stacks_frames:
            self._packer = FramePacker(stream, task.slots, task.env.settings.frame_stack)
        self._waiting: Experience | None = None
        """The steps whose windows are not whole yet, in their stored form."""

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Inserts]:
        steps = self._in_stored_form(experience)
        if self._waiting is not None:
            steps = Experience.concatenate([self._waiting, steps])
        windows, waiting_rows = whole_windows(steps, self._gamma, self._n_step)
        self._waiting = None
        if len(waiting_rows):
            self._waiting = steps.take(waiting_rows)

        model = self._model
        q_tm1 = model.read(steps.outputs, steps.mask).return_estimates(steps.actions)[:, 0]
        v_t = model.read(steps.next_outputs, model.actions.mask(steps.next_observations)).value
        returns = windows.returns
        if windows.costs is not None and scale.prices:
            returns = charged(returns, windows.costs, scale.prices)
        returns = returns.clip(-scale.limit, scale.limit) / (scale.unit or 1.0)
        errors = td_target(returns, windows.discounts, v_t[windows.last]) - q_tm1[windows.first]
        require_finite("the Q-values", errors, int(experience.versions[-1]))
        items = {
            "observations": nest.take(steps.observations, windows.first),
            **nest.take(carried(vars(steps)), windows.first),
            "returns": windows.returns,
            "discounts": windows.discounts,
            "next_observations": nest.take(steps.next_observations, windows.last),
        }
        if windows.costs is not None:
            items["costs"] = windows.costs
        inserts = Inserts(items=items, errors=errors, unit=scale.unit, frames=self._new_frames())
        return PolicyOutput(inserts, len(errors))

    def _in_stored_form(self, experience: Experience) -> Experience:
        """The actions are as replay keeps them, and a stack of frames becomes the numbers of its frames."""
        steps = replace(experience, actions=self._model.head.replayed_actions(experience.actions))
        if self._packer is not None:
            (name,) = steps.observations
            numbers, next_numbers = self._packer.number(
                steps.env_ids, steps.observations[name], steps.next_observations[name], steps.ended
            )
            steps.observations = {name: numbers}
            steps.next_observations = {name: next_numbers}
        return steps

    def _new_frames(self) -> FrameParcel | None:
        if self._packer is None:
            return None
        if self._waiting is None:
            return self._packer.parcel()
        return self._packer.parcel(*self._waiting.observations.values(), *self._waiting.next_observations.values())


class SingleTransitions(Items):
    def __init__(self, task: Task, n_step: int) -> None:
        self._task, self._n_step = task, n_step
        self.layout = transition_layout(task)

    def make_adder(self, stream: int) -> TransitionAdder:
        return TransitionAdder(self._task, self._n_step, stream)

    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> Transitions:
        model = self._task.model
        return Transitions(
            observations=Inputs.of(model, items["observations"]),
            **carried(items),
            returns=items["returns"] / np.float32(reward_unit),
            discounts=items["discounts"],
            next_observations=Inputs.of(model, items["next_observations"]),
            weights=weights.astype(np.float32),
            noise=model.head.loss_noise(model.actions, len(weights), generator),
        )

    def as_learned(self, items: nest.Nest, prices: Sequence[float], reward_limit: float) -> nest.Nest:
        returns = items["returns"]
        if prices:
            returns = charged(returns, items["costs"], prices)
        # The limit leaves room for the window's other rewards.
        limit = reward_limit * (1 + (self._n_step - 1) / ONE_OFF_RATIO)
        return {**items, "returns": returns.clip(-limit, limit)}

    def trial_batch(self) -> Transitions:
        steps = blank_steps(self._task.model, 3)
        zeros = np.zeros(len(steps), np.float32)
        items = {
            "observations": steps.observations,
            **carried(vars(steps)),
            "returns": zeros,
            "discounts": zeros,
            "next_observations": steps.next_observations,
        }
        return self.batch(items, weights=zeros, reward_unit=1.0, generator=np.random.default_rng(0))
