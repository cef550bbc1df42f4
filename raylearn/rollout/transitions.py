"""From rollouts to prioritized n-step transitions."""

from raylearn.core.errors import require_finite
from raylearn.core.interfaces import Experience
from raylearn.replay.frames import FramePacker, FrameParcel
from raylearn.replay.n_step import NStep
from raylearn.replay.shard import Inserts, ItemLayout, StackedFrames
from raylearn.rollout.collector import Units
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Adder, AdderOutput

_SCALAR_BYTES = 16  # the action, the return and the discount
FRAME_NUMBER_BYTES = 8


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
        self._packer = FramePacker(stream) if task.stacks_frames else None

    def add(self, rollout: Experience, version: int, units: Units) -> AdderOutput[Inserts]:
        model = self._model
        acted, actions = model.read(rollout.outputs, rollout.mask), rollout.actions
        if model.has_critics:
            q_tm1, actions = acted.value, actions.clip(-1, 1)  # as the env got them
        else:
            q_tm1 = acted.q_of(actions)
        v_t = model.read(rollout.next_outputs, model.actions.mask(rollout.next_observations)).value

        observations, next_observations = rollout.observations, rollout.next_observations
        if self._packer:
            ((name, stacks),) = observations.items()
            numbers, next_numbers = self._packer.number(rollout.env_ids, stacks, next_observations[name], rollout.ended)
            observations, next_observations = {name: numbers}, {name: next_numbers}
        windows = self._n_step.push(
            rollout.env_ids,
            rollout.rewards,
            self._gamma * ~rollout.terminated,
            rollout.ended,
            before={"observations": observations, "actions": actions, "q": units.scaled_values(q_tm1)},
            after={"observations": next_observations, "v": units.scaled_values(v_t)},
        )
        unit = units.reward_unit
        returns = windows.returns.clip(-units.reward_limit, units.reward_limit)
        errors = returns / (unit or 1.0) + windows.discounts * windows.after["v"] - windows.before["q"]
        require_finite("the Q-values", errors, version)
        items = {
            "observations": windows.before["observations"],
            "actions": windows.before["actions"],
            "returns": windows.returns,
            "discounts": windows.discounts,
            "next_observations": windows.after["observations"],
        }
        return AdderOutput(Inserts(items, errors, unit, self._new_frames()), len(errors))

    def _new_frames(self) -> FrameParcel | None:
        waiting = self._n_step.waiting
        if self._packer is None or waiting is None:
            return None
        return self._packer.parcel(
            *waiting["before"]["observations"].values(), *waiting["after"]["observations"].values()
        )
