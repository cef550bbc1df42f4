"""Bringing what earlier releases stored up to today's format."""

from raylearn.core import returns, scales
from raylearn.core.interfaces import State

_VERSION_1_VARIANCE_FLOOR = 1e-8


def upgraded(state: State, version: int) -> State:
    if version < 2 and "learner" in state:  # replay snapshots are unchanged
        state = {**state, "learner": _learner_from_version_1(state["learner"])}
    return state


def _learner_from_version_1(learner: State) -> State:
    """Its weights held the observations' moments, which were read with a floor under each variance, and it had no
    scale of returns."""
    weights = dict(learner["weights"])
    moments = weights.pop("normalizer")
    weights["standardizer"] = moments and scales.floored_standardizer(moments, _VERSION_1_VARIANCE_FLOOR)
    weights["value_scale"] = None
    return {
        **learner,
        "weights": weights,
        "observations": moments and {**scales.no_inputs(len(moments["mean"])), **moments},
        "variance_floor": _VERSION_1_VARIANCE_FLOOR,
        "returns": returns.no_returns(),
    }
