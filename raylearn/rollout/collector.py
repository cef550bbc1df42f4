"""The loop that steps a batch of envs for experience."""

import time
from collections.abc import Sequence

import numpy as np

from raylearn.envs.batch import BatchEnv, TimeStep
from raylearn.rollout.recorder import Recorder
from raylearn.rollout.sparring import Sparring


class Collector:
    """Has a recorder for each policy that learns. With `sparring`, past versions play some slots unrecorded."""

    def __init__(self, envs: BatchEnv, recorders: Sequence[Recorder], sparring: Sparring | None = None) -> None:
        self._envs = envs
        self._recorders = recorders
        self._sparring = sparring

    def reset(self, seed: int) -> None:
        steps = self._envs.reset(range(seed, seed + self._envs.copies))
        by_policy = {step.player.policy: step for step in self._learners_steps(steps)}
        for policy, recorder in enumerate(self._recorders):
            recorder.reset(by_policy.get(policy))

    def play(self, steps: int, timestep: int, seconds: float = np.inf, quotas: Sequence[np.ndarray | None] = ()) -> int:
        """Plays at least `steps` steps over all envs, unless `seconds` pass first, and returns how many it played.
        Envs that step asynchronously get unequal shares, within each recorder's `quotas`."""
        envs = self._envs
        deadline = time.monotonic() + seconds
        for recorder, own in zip(self._recorders, quotas or [None] * len(self._recorders)):
            if own is None:
                own = np.full(envs.copies, steps)
            recorder.begin(own)
        sent = received = 0
        while True:
            if sent < steps and (not sent or time.monotonic() < deadline):
                sent += self._act(timestep + sent)
            if received == sent:
                return sent
            arrived = envs.receive()
            for step in self._learners_steps(arrived):
                self._recorders[step.player.policy].observe(step)
            if envs.is_asynchronous:
                received += len(arrived[0].slots)
            else:
                received = sent

    def _act(self, timestep: int) -> int:
        """Returns how many copies of the env are now stepping that were not before."""
        actions = 0
        for recorder in self._recorders:
            actions += recorder.act(timestep)
        if self._sparring is not None:
            self._sparring.act()
        if self._envs.is_asynchronous:
            return actions
        return self._envs.copies

    def _learners_steps(self, steps: list[TimeStep]) -> list[TimeStep]:
        if self._sparring is None:
            return steps
        self._sparring.observe([step for step in steps if step.player.opponent])
        return [step for step in steps if not step.player.opponent]
