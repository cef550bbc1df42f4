"""Turning what earlier releases stored into today's formats. No other module knows that there were others."""

import json
import math
from typing import Any

import numpy as np

from raylearn.records.messages import State
from raylearn.settings.serialization import decode
from raylearn.units import returns, scales

_VERSION_1_VARIANCE_FLOOR = 1e-8
_BELL_CURVE_DEVIATIONS = 3


# The values that keep stored weights and statistics meaningful, for settings that came after them.
_EARLIER_MODEL = {"images": None, "normalize_images": False, "layer_norm": False}
_EARLIER_ENV = {"mask_key": None, "action_range": None}
_SETTINGS_OF_VERSION_2: dict[str, dict[str, Any]] = {"env": _EARLIER_ENV, "model": {"normalize_images": False}}
_SETTINGS_OF_VERSION_1: dict[str, dict[str, Any]] = {
    "env": {**_EARLIER_ENV, "read_action_masks": False, "replace_normalizers": False},
    "model": _EARLIER_MODEL,
    "learner": {"normalize_returns": False},
}


_ADDED_TO_STORED_SECTIONS = {"sac": {"variant": "quick"}, "evaluation": {"part_steps": None}}


def upgraded_config(stored: Any) -> Any:
    """Adds the later settings that give its stored state a meaning. All others take today's defaults."""
    if not isinstance(stored, dict) or stored.get("format_version") not in (1, 2, 3):
        return stored
    if stored["format_version"] == 3:
        return _without_sides(_with_limits_on_last_step(stored))
    later = _SETTINGS_OF_VERSION_1 if stored["format_version"] == 1 else _SETTINGS_OF_VERSION_2
    if not all(isinstance(stored.get(section) or {}, dict) for section in (*later, "rollout")):
        return stored
    added = {section: {**values, **(stored.get(section) or {})} for section, values in later.items()}
    for section, values in _ADDED_TO_STORED_SECTIONS.items():
        if isinstance(stored.get(section), dict):
            added[section] = values | stored[section]
    if stored["format_version"] == 2:
        return stored | added
    strategy = stored.get("exploration")
    if isinstance(strategy, dict) and strategy.get("type") == "per_worker_epsilon_greedy":
        added["exploration"] = {"from_first_reward": False, **strategy}
    is_native = (stored.get("rollout") or {}).get("vector") == "native"
    added["env"]["atari"] = {"fire_first": is_native, **(added["env"].get("atari") or {})}
    return stored | added


def _with_limits_on_last_step(stored: State) -> State:
    """Version 3 had no `over`, and its limits were on an episode's last `info`."""
    evaluation = stored.get("evaluation")
    if not isinstance(evaluation, dict) or not isinstance(evaluation.get("require"), dict):
        return stored
    limits = {
        name: {"over": "last", "share": None, **limit} if isinstance(limit, dict) else limit
        for name, limit in evaluation["require"].items()
    }
    return stored | {"evaluation": evaluation | {"require": limits}}


def _without_sides(stored: State) -> State:
    """No policy of version 3 was told its side."""
    agents = stored.get("agents")
    return (
        stored | {"agents": {"tell_side": False, **agents}}
        if isinstance(agents, dict) and "teams" in agents
        else stored
    )


def may_be_same_setting(config: State, before: Any, now: Any) -> bool:
    """Whether a value of this stored config differs from another only in what its format could not tell apart."""
    return config["format_version"] == 1 and _may_be_same(before, now)


def _may_be_same(before: Any, now: Any) -> bool:
    """Version 1 had lists for tuples and arrays, and for other types nothing that can be compared."""
    if isinstance(now, dict) and any(str(key).startswith("$") for key in now):
        now = decode(now)
    if isinstance(now, np.ndarray | np.generic):
        now = now.tolist()
    if isinstance(now, dict):
        has_same_keys = isinstance(before, dict) and {*map(str, before)} == {*map(str, now)}
        return has_same_keys and all(_may_be_same(before.get(key, before.get(str(key))), now[key]) for key in now)
    if isinstance(now, list | tuple):
        return isinstance(before, list) and len(before) == len(now) and all(map(_may_be_same, before, now))
    return before == now if now is None or isinstance(now, str | int | float) else True


def upgraded_sweep_trial(trial: State, version: int) -> State:
    """Version 1 ranked on the episodes that `evaluate` plays, so its runs are scored again."""
    if version > 2:
        return trial
    scores = [] if version == 1 else trial["scores"]
    limits = "broken" if trial.get("breaches") else "kept"
    return {**trial, "scores": scores, "groups": [*range(len(scores))], "asked_episodes": len(scores), "limits": limits}


def earlier_sweep_identity(shared_settings: State) -> str:
    """Version 1 told sweeps apart by their settings as they were typed."""
    return json.dumps(shared_settings, sort_keys=True)


def upgraded_tensors(state: State, version: int) -> State:
    """Upgrades a checkpoint, or a file of a replay snapshot."""
    if "shards" in state:
        return {"shards": [{"unit": None, **header} for header in state["shards"]]}
    if "learner" not in state:
        return {"frames_lost_until": 0, **state} if "frames" in state else state
    state = {"observes_previous": False, "samples": False, "mask_key": None, "variables": {}, **state}
    state = {"policy": "", "agents": [], "other_policies": [], "other_learners": [], "sightings": {}, **state}
    state = {"sides": {}, **state, "other_policies": [{"sides": {}, **own} for own in state["other_policies"]]}
    if "flow" in state:  # it resumes a run
        state = {"contest": 0, "worst_episode": math.inf, **state, "flow": _upgraded_flow(state["flow"])}
        workers = {
            name: own if "explorations" in own else {"explorations": [own["exploration"]]}
            for name, own in state["workers"].items()
        }
        state["workers"] = workers
        state = {"calls": {}, **state}
    if "score" in state:  # it is a best checkpoint
        breaches = [*state.get("breaches", ())]
        state = {"limits": "broken" if breaches else None, "part_steps": None, **state, "breaches": breaches}
    learner = _learner_from_version_1(state["learner"]) if version < 2 else state["learner"]
    config = upgraded_config(state.get("config") or {})
    if "flow" in state:
        config = {**config, "env": {"action_range": None, **config["env"]}}
    learner = _learner_from_version_2(learner) if version < 3 else learner
    if calm := learner.get("calm"):
        learner = {**learner, "calm": {**calm, "returns": {"largest_return": 0.0, **calm["returns"]}}}
    return {
        "contest": None,
        **state,
        "learner": {"has_telling_mask": False, **learner, "returns": {"largest_return": 0.0, **learner["returns"]}},
        "model": {
            "head_options": {},
            "action_range": None,
            "state_size": 0,
            **state["model"],
            "settings": _EARLIER_MODEL | state["model"]["settings"],
        },
        "config": config,
    }


def _upgraded_flow(flow: State) -> State:
    """A run had one policy, and so at most one rate limiter."""
    flow = {"env_changes": [], "pool": None, **flow}
    return {"limiters": [flow.pop("limiter")], **flow} if "limiter" in flow else flow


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
