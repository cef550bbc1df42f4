"""N-step transitions for replay."""

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import require_finite
from raylearn.learning.batches import Inputs, Transitions
from raylearn.learning.equations import td_target
from raylearn.learning.items.replayed import FRAME_NUMBER_BYTES, Items
from raylearn.records.experience import Experience
from raylearn.replay.frames import FramePacker, FrameParcel
from raylearn.replay.n_step import NStep
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, PolicyOutput
from raylearn.units.returns import ONE_OFF_RATIO, RewardScale

_SCALAR_BYTES = 16  # the action, the return and the discount


def transition_layout(task: Task) -> ItemLayout:
    observations, scalar_bytes = task.model.observations, _SCALAR_BYTES + 4 * task.model.actions.reals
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
        self._model, self._gamma = task.model, task.gamma
        self._n_step = NStep(n_step)
        self._packer = FramePacker(stream, task.slots, task.env.settings.frame_stack) if task.stacks_frames else None

    def add(self, experience: Experience, scale: RewardScale) -> PolicyOutput[Inserts]:
        model = self._model
        actions = model.head.replayed_actions(experience.actions)
        q_tm1 = model.read(experience.outputs, experience.mask).return_estimates(actions)[:, 0]
        v_t = model.read(experience.next_outputs, model.actions.mask(experience.next_observations)).value

        observations, next_observations = experience.observations, experience.next_observations
        if self._packer:
            ((name, stacks),) = observations.items()
            numbers, next_numbers = self._packer.number(
                experience.env_ids, stacks, next_observations[name], experience.ended
            )
            observations, next_observations = {name: numbers}, {name: next_numbers}
        windows = self._n_step.push(
            experience.env_ids,
            experience.rewards,
            self._gamma * ~experience.terminated,
            experience.ended,
            before={"observations": observations, "actions": actions, "q": q_tm1},
            after={"observations": next_observations, "v": v_t},
        )
        unit = scale.unit
        returns = windows.returns.clip(-scale.limit, scale.limit)
        errors = td_target(returns / (unit or 1.0), windows.discounts, windows.after["v"]) - windows.before["q"]
        require_finite("the Q-values", errors, int(experience.versions[-1]))
        items = {
            "observations": windows.before["observations"],
            "actions": windows.before["actions"],
            "returns": windows.returns,
            "discounts": windows.discounts,
            "next_observations": windows.after["observations"],
        }
        return PolicyOutput(Inserts(items, errors, unit, self._new_frames()), len(errors))

    def _new_frames(self) -> FrameParcel | None:
        waiting = self._n_step.waiting
        if self._packer is None or waiting is None:
            return None
        return self._packer.parcel(
            *waiting["before"]["observations"].values(), *waiting["after"]["observations"].values()
        )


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
            actions=items["actions"],
            returns=items["returns"] / np.float32(reward_unit),
            discounts=items["discounts"],
            next_observations=Inputs.of(model, items["next_observations"]),
            weights=weights.astype(np.float32),
            noise=model.head.loss_noise(model.actions, len(weights), generator),
        )

    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        limit = reward_limit * (1 + (self._n_step - 1) / ONE_OFF_RATIO)  # with the window's other rewards
        return {**items, "returns": items["returns"].clip(-limit, limit)}

    def trial_batch(self) -> Transitions:
        model, zeros = self._task.model, np.zeros(3, np.float32)
        items = dict.fromkeys(["observations", "next_observations"], model.observations.blank(3))
        actions = model.read(np.zeros((3, model.head_shape.output_width), np.float32)).policy.mode()
        numbers = {"actions": actions, "returns": zeros, "discounts": zeros}
        return self.batch({**items, **numbers}, zeros, 1.0, np.random.default_rng(0))
