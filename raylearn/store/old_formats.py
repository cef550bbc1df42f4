"""Bringing what earlier releases stored up to today's format."""

import numpy as np

from raylearn.core import returns, scales
from raylearn.core.interfaces import State

_VERSION_1_VARIANCE_FLOOR = 1e-8
_BELL_CURVE_DEVIATIONS = 3


def upgraded(state: State, version: int) -> State:
    if "learner" not in state:  # the contents of replay snapshots are unchanged
        return state
    if version < 2:
        state = {**state, "learner": _learner_from_version_1(state["learner"])}
    if version < 3:
        state = {**state, "learner": _learner_from_version_2(state["learner"]), "samples": False, "mask_key": None}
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


def _learner_from_version_2(learner: State) -> State:
    """It did not know whether its largest reward had recurred, so that goes on counting in full. A run that began in
    version 1 did not know its features' ranges, and gets those of bell curves, which keeps their scales."""
    learner, seen, sizes = dict(learner), learner["observations"], learner["returns"]
    if learner.pop("variance_floor") is not None and seen:
        reach = _BELL_CURVE_DEVIATIONS * np.sqrt(seen["variance"])
        seen = {**seen, "lowest": seen["mean"] - reach, "highest": seen["mean"] + reach}
    largest = max(0.0, -sizes["lowest_reward"], sizes["highest_reward"])
    sizes = {**sizes, "largest_sizes": [largest, largest]}
    return {**learner, "observations": seen, "returns": sizes, "inherited_steps": 0, "calm": None}
