from itertools import islice

import numpy as np
import pytest

from raylearn.learning.items.transitions import transition_layout
from raylearn.replay import shard as shard_module
from raylearn.replay.shard import Errors, Inserts, ItemLayout, ReplaySettings, ReplayShard
from raylearn.runtime.calls import Payload
from tests.helpers import make_plan, toy, weights_of, work


@pytest.fixture(scope="module")
def plan():
    overrides = ["env.frame_stack=4", "replay.capacity=1500", "rollout.envs_per_worker=3", "model.hidden=[4]"]
    return make_plan(toy("CounterPixels"), *overrides, "rollout.workers=2", "learner.gamma=0.99")


def new_shard(plan, key=0):
    return ReplayShard(plan.replay, transition_layout(plan.task), key)


def blocks(plan, count):
    weights, workers = weights_of(plan.make_learner(0)), [plan.make_worker(index, index) for index in range(2)]
    return [work(workers[number % 2], weights, 3 + 30 * (number % 3)).block for number in range(count)]


def assert_stacks_are_whole(items):
    """A frame's first pixels are its env, its episode and its step + 1."""
    before, after = (
        items[key]["observation"][:, :, 0, :4].astype(int) for key in ("observations", "next_observations")
    )
    for stacks in (before, after):
        assert (stacks[:, :, :3] == before[:, :1, :3]).all()
        assert (stacks[:, :, 3] == np.maximum(1, stacks[:, -1:, 3] + np.arange(-3, 1))).all()
    steps = after[:, -1, 3] - before[:, -1, 3]
    assert set(steps) == {1, 2, 3}
    assert np.all((items["discounts"] == 0) | np.isclose(items["discounts"], 0.99**steps))


def test_each_frame_is_sent_once_and_stacks_survive_wrapping(plan):
    sent, shard = blocks(plan, 200), new_shard(plan)
    frames = np.concatenate([block.content.frames.frames for block in sent])
    assert len(np.unique(frames, axis=0)) == len(frames) > 2 * shard._frames.capacity
    status, drawn = shard.exchange(sent, [], 5000, 0)
    assert status.size == 1500
    assert drawn.content.items["observations"]["observation"].dtype == np.uint8
    assert_stacks_are_whole(drawn.content.items)


def test_transitions_go_when_their_frames_are_overwritten_or_never_came(plan):
    sent, shard = blocks(plan, 100), new_shard(plan)
    shard._frames = type(shard._frames)(700, (8, 8), np.uint8)
    status, drawn = shard.exchange([block for number, block in enumerate(sent) if number % 7], [], 5000, 0)
    assert 300 < status.size < 700
    assert_stacks_are_whole(drawn.content.items)


def test_a_snapshot_in_pieces_restores_items_and_priorities(plan, monkeypatch):
    monkeypatch.setattr(shard_module, "PIECE_BYTES", 20_000)
    shard, copy = new_shard(plan), new_shard(plan)
    shard.exchange(blocks(plan, 100), [], 0, 0)
    state = shard.state_dict()
    assert len(state["pieces"]) > 5
    copy.load_state_dict(state)
    np.testing.assert_equal(*(each.exchange([], [], 500, 0).drawn.content for each in (copy, shard)))


def test_errors_for_another_shard_are_ignored(plan):
    shard = new_shard(plan, key=5)
    before, drawn = shard.exchange(blocks(plan, 2), [], 4, 0)
    for key in (6, 5):
        errors = Payload([Errors(key, drawn.content.ids, np.full(4, 1e9))])
        assert (shard.exchange([], [errors], 0, 0).status == before) == (key == 6)


@pytest.mark.parametrize("blocks_between", [1, 8, 30])
def test_a_snapshot_that_inserts_overtake_holds_only_whole_items(plan, monkeypatch, blocks_between):
    monkeypatch.setattr(shard_module, "PIECE_BYTES", 20_000)
    shard, copy, sent = new_shard(plan), new_shard(plan), iter(blocks(plan, 600))
    shard.exchange(list(islice(sent, 100)), [], 0, 0)
    header = shard.snapshot_header()
    copy.restore_header(header)
    for index in range(header["pieces"]):
        copy.restore_piece(shard.snapshot_piece(header, index))
        shard.exchange(list(islice(sent, blocks_between)), [], 0, 0)
    status, drawn = copy.exchange([], [], 5000, 0)
    assert status.size == 1500 or blocks_between > 1
    if status.size:
        assert drawn.content.ids.max() < header["added"]
        assert_stacks_are_whole(drawn.content.items)


def test_an_insert_looks_at_few_of_the_stored_items(plan, monkeypatch):
    sent, shard, looked_at = blocks(plan, 200), new_shard(plan), []
    shard._frames = type(shard._frames)(1000, (8, 8), np.uint8)
    present = shard._present
    monkeypatch.setattr(shard, "_present", lambda ids: looked_at.append(len(ids)) or present(ids))
    shard.exchange(sent, [], 0, 0)
    assert shard._added < sum(looked_at) < 6 * shard._added


def test_priorities_from_different_scales_are_comparable():
    shard = ReplayShard(ReplaySettings(alpha=1, epsilon=1e-9), ItemLayout(8), 0)
    # An error of 40 in the rewards' units, on two scales; and one from before there was any.
    inserts = [Inserts(np.zeros(1), np.array([error]), unit) for error, unit in ((4, None), (4, 10), (0.4, 100))]
    shard.exchange([Payload(each) for each in inserts], [], 0, 0)
    np.testing.assert_allclose(shard.state_dict()["pieces"][0]["priorities"], 40)
