"""From rollouts to prioritized n-step transitions."""

import numpy as np

from raylearn.algorithms.base import Plan
from raylearn.algorithms.shared import require_finite
from raylearn.core.interfaces import Report, State, Weights
from raylearn.models.heads import q_values, state_values
from raylearn.replay.frames import FramePacker
from raylearn.replay.n_step import NStep
from raylearn.replay.shard import Transitions
from raylearn.rollout.worker import RolloutWorker


class DQNWorker(RolloutWorker):
    def __init__(self, plan: Plan, index: int, stream: int) -> None:
        super().__init__(plan.task, index, stream)
        self._gamma = plan.learner.gamma
        self._n_step = NStep(plan.own.n_step)
        self._packer = FramePacker(stream) if plan.task.stacks_frames else None

    def work(self, weights: Weights, steps: int, timestep: int) -> tuple[Report, Transitions, State | None]:
        self.load(weights)
        rollout = self.play(steps, timestep, self.task.call_seconds)
        head, mask = self.task.model.head, self.task.model.actions.mask
        # The first priorities come from the values that acting has computed anyway.
        q = q_values(head, rollout.outputs, mask(rollout.observations))
        q_tm1 = q[np.arange(len(rollout)), rollout.actions]
        v_t = state_values(head, rollout.next_outputs, mask(rollout.next_observations))

        observations, next_observations = rollout.observations, rollout.next_observations
        if self._packer:
            ((name, stacks),) = observations.items()
            numbers = self._packer.number(rollout.env_ids, stacks, next_observations[name], rollout.ended)
            observations, next_observations = ({name: part} for part in numbers)
        before, returns, discounts, after = self._n_step.push(
            rollout.env_ids,
            rollout.rewards,
            self._gamma * ~rollout.terminated,
            rollout.ended,
            {"observations": observations, "actions": rollout.actions, "q": q_tm1},
            {"observations": next_observations, "v": v_t},
        )
        errors = returns + discounts * after["v"] - before["q"]
        require_finite("the Q-values", errors, weights["version"])
        items = {
            "observations": before["observations"],
            "actions": before["actions"],
            "returns": returns,
            "discounts": discounts,
            "next_observations": after["observations"],
        }
        waiting = self._n_step.waiting
        parcel = None
        if self._packer and waiting:
            parcel = self._packer.parcel(*(waiting[side]["observations"][name] for side in ("before", "after")))
        report, notes = self.take_report(timestep)
        report.samples = len(errors)
        return report, Transitions(items, errors, parcel), notes
