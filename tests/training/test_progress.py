import pytest

from raylearn.training.announcements import closing_words
from raylearn.training.logbook import Times

ADVICE = {"learner": "a", "replay": "b", "calls": "c"}


@pytest.mark.parametrize(
    ("learner", "worker", "is_local", "said"),
    [
        (0.9, 0.1, False, "the learner"),
        (0.1, 0.9, False, "the worker"),
        (0.55, 0.1, False, "no one role"),
        (0.55, 0.1, True, "the learner"),
    ],
)
def test_the_closing_words_name_the_bottleneck(learner, worker, is_local, said):
    summary = {"stopped_by": "steps", "steps": 1, "updates": 1, "restarts": 0, "best_steps": None}
    summary |= {
        "simulator_calls": 1,
        "calls": {"training": 1},
        "train_seconds": 5,
        "busy": {"learner": learner, "worker": worker, "evaluator": 1},
    }
    assert f"Bottleneck: {said}" in closing_words(summary, Times(1, 5, 0, 6), "run", ADVICE, is_local)
