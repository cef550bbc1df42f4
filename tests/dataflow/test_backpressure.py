"""What gathers behind a replay that has stopped answering, in whatever order the other actors answer."""

import numpy as np
import pytest

from raylearn.runtime.local import LocalRuntime
from tests.dataflow.calls import RecordedCalls
from tests.helpers import most_blocks_behind_a_stalled_replay, toy

SHUFFLED_METHODS = ("work", "learn", "exchange")


class Stalls:
    """Takes answers in a random order. Now and then the replay answers no new call until all the others are done."""

    def __init__(self, monkeypatch, most_blocks):
        self.blocks_in_each_stall = []
        self._most_blocks = most_blocks
        self._random = np.random.default_rng(0)
        self._methods = RecordedCalls(monkeypatch).methods
        self._made_before_stall = set()
        self._begin_round()
        monkeypatch.setattr(LocalRuntime, "wait", self._wait)

    def _begin_round(self):
        self._blocks = 0
        self._answers_until_stall = self._random.integers(5, 20)
        self._haste = {method: self._random.choice([1, 10, 100]) for method in SHUFFLED_METHODS}

    @property
    def _is_stalled(self):
        return self._answers_until_stall <= 0

    def _wait(self, calls, timeout_seconds):
        # The clock decides when checkpoints and looks for silence happen, so they must not change the order.
        side_calls = [call for call in calls if self._methods.get(call) not in SHUFFLED_METHODS]
        if side_calls or not calls or not timeout_seconds:
            return next(iter(side_calls or calls), None)
        if not self._is_stalled:
            self._made_before_stall = set(calls)
        answered = [call for call in calls if self._methods[call] != "exchange" or call in self._made_before_stall]
        if not answered:
            self.blocks_in_each_stall.append(self._blocks)
            self._begin_round()
            return None
        haste = np.array([self._haste[self._methods[call]] for call in answered])
        taken = answered[self._random.choice(len(answered), p=haste / haste.sum())]
        if self._is_stalled and self._methods[taken] == "work":
            self._blocks += 1
            assert self._blocks <= self._most_blocks
        self._answers_until_stall -= 1
        return taken


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_pause_behind_a_stalled_replay(train, monkeypatch, workers):
    most_blocks = most_blocks_behind_a_stalled_replay(workers)
    stalls = Stalls(monkeypatch, most_blocks)
    settings = [f"rollout.workers={workers}", "rollout.envs_per_worker=2", "rollout.block_steps=2", "stop.steps=2000"]
    settings += ["replay.samples_per_insert=null", "replay.warmup=0", "learner.updates_per_call=1"]
    settings += ["learner.batch_size=2", "model.hidden=[]", "evaluation.episodes=0", "checkpoint.replay=false"]
    train(toy("Bandit"), *settings)
    assert max(stalls.blocks_in_each_stall) > 0.75 * most_blocks  # every waiting call was filled at times
