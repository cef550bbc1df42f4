import numpy as np
import pytest

from raylearn.replay import PrioritizedReplay


def filled(errors, **options):
    replay = PrioritizedReplay(len(errors), **options)
    replay.add({"x": np.arange(len(errors))}, errors)
    return replay


def frequencies(replay, draws=4000):
    items = np.concatenate([replay.sample(len(replay)).batch["x"] for _ in range(draws)])
    return np.bincount(items, minlength=len(replay)) / len(items)


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
def test_frequencies_and_weights_follow_the_formulas(alpha):
    errors = np.array([0, -1, 2, 5])
    replay = filled(errors, alpha=alpha, beta=0.5, epsilon=0.1)
    chances = (np.abs(errors) + 0.1) ** alpha / ((np.abs(errors) + 0.1) ** alpha).sum()
    np.testing.assert_allclose(frequencies(replay), chances, atol=0.01)
    sample = replay.sample(4)
    weights = (4 * chances[sample.batch["x"]]) ** -0.5
    np.testing.assert_allclose(sample.weights, weights / weights.max(), rtol=1e-6)


def test_sampling_is_stratified_and_seeded():
    assert filled(np.ones(50)).sample(50).ids.tolist() == list(range(50))
    first, again, other = (filled(np.arange(50), seed=seed).sample(9).ids.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_beta_follows_its_schedule():
    replay = filled([1, 1, 2], alpha=1, epsilon=0, beta={"start": 0, "end": 1, "steps": 10})
    assert [replay.sample(2, step).weights.min() for step in (0, 10)] == [1, 0.5]


def test_new_items_get_the_highest_priority_seen():
    replay = PrioritizedReplay(3, alpha=1, epsilon=0)
    replay.update_priorities(replay.add({"x": [0, 1]}, [0.1, 0.6]), [0.1, 0.3])
    replay.add({"x": [2]})
    np.testing.assert_allclose(frequencies(replay), [0.1, 0.3, 0.6], atol=0.01)


def test_the_oldest_is_overwritten_and_late_updates_are_dropped():
    replay = filled(np.ones(4))
    late = replay.sample(4)
    assert replay.add({"x": np.arange(10, 16)}, np.ones(6)).tolist() == [4, 5, 6, 7, 8, 9]
    replay.update_priorities(late.ids, [1e6, 0, 0, 0])
    sample = replay.sample(4)
    assert sorted(sample.batch["x"]) == [12, 13, 14, 15]
    assert sample.weights.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("alpha", [0, 0.6])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_priority_is_refused_and_changes_nothing(bad, alpha):
    replay = filled([1, 2], alpha=alpha)
    before = replay.state_dict()
    with pytest.raises(ValueError, match="finite"):
        replay.update_priorities([0, 1], [5, bad])
    with pytest.raises(ValueError, match="finite"):
        replay.add({"x": [7]}, [bad])
    np.testing.assert_equal(replay.state_dict(), before)


def test_clear_errors():
    replay = filled([1, 2])
    for message, action in {
        "cannot sample 3 items: the replay holds 2": lambda: replay.sample(3),
        "one leading length": lambda: replay.add({"x": [1], "y": [1, 2]}),
        "2 items but 1 priorities": lambda: replay.update_priorities([0, 1], [1]),
        "fields": lambda: replay.add({"y": [1]}),
        "float64 items": lambda: replay.add({"x": [0.5]}),
        "ids should be": lambda: replay.update_priorities([2], [1]),
        r"needs [\d,.]+ GB": lambda: PrioritizedReplay(10**6).add(np.zeros((1, 10**8), np.uint8)),
        "capacity of 10,000,000,000,000": lambda: PrioritizedReplay(10**13),
    }.items():
        with pytest.raises(ValueError, match=message):
            action()


def test_nests_keep_their_dtypes_and_survive_a_round_trip():
    batch = {"image": np.ones((3, 2, 2), np.uint8), "rest": (np.float16([1, 2, 3]), [np.bool_([1, 0, 1])])}
    replay, copy = PrioritizedReplay(5), PrioritizedReplay(5, seed=9)
    replay.add(batch)
    np.testing.assert_equal(replay.sample(3).batch, batch)
    assert replay.sample(1).batch["rest"][0].dtype == np.float16
    replay.add(batch, [1, 5, 9])
    copy.load_state_dict(replay.state_dict())
    np.testing.assert_equal(copy.sample(4), replay.sample(4))
