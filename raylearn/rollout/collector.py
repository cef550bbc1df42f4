"""The one loop that steps a batch of envs, for a policy, several agents, a rule or a dataset."""

import time
from collections.abc import Sequence

import numpy as np

from raylearn.envs.batch import BatchEnv, Player
from raylearn.rollout.recorder import Recorder
from raylearn.rollout.sparring import Sparring


class Collector:
    """Has a recorder for each policy that learns. With `sparring`, past versions play some slots unrecorded."""

    def __init__(self, envs: BatchEnv, recorders: Sequence[Recorder], sparring: Sparring | None = None) -> None:
        self._envs, self._recorders, self._sparring = envs, recorders, sparring

    def reset(self, seed: int) -> None:
        first = self._envs.reset(range(seed, seed + self._envs.copies))
        steps = {step.player: step for step in (first, *self._envs.others()) if len(step.slots)}
        for policy, recorder in enumerate(self._recorders):
            recorder.reset(steps.pop(Player(policy), None))
        if self._sparring is not None:
            self._sparring.reset(steps.values())

    def play(self, steps: int, timestep: int, seconds: float = np.inf, quotas: Sequence[np.ndarray | None] = ()) -> int:
        """Plays at least `steps` steps over all envs, unless `seconds` pass first, and returns how many it played.
        Envs that step asynchronously get unequal shares, within each recorder's `quotas`."""
        envs, recorders, deadline, sent, received = self._envs, self._recorders, time.monotonic() + seconds, 0, 0
        for recorder, own in zip(recorders, quotas or [None] * len(recorders)):
            recorder.begin(np.full(envs.copies, steps) if own is None else own)
        while True:
            if sent < steps and (not sent or time.monotonic() < deadline):
                for recorder in recorders:
                    count = recorder.act(timestep + sent)
                if self._sparring is not None:
                    self._sparring.act()
                sent += envs.copies if envs.has_agents else count
            if received == sent:
                return sent
            first = envs.receive()
            received = sent if envs.has_agents else received + len(first.slots)
            for step in (first, *envs.others()):
                if step.player.opponent and self._sparring is not None:
                    self._sparring.observe(step)
                elif len(step.slots):
                    recorders[step.player.policy].observe(step)
