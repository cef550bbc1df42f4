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
_EARLIER_POLICY: State = {"policy": "", "agents": [], "sides": {}, "observes_previous": False, "mask_key": None}
_ADDED_TO_STORED_SECTIONS = {"sac": {"variant": "quick"}, "evaluation": {"part_steps": None}}


def upgraded_config(stored: Any) -> Any:
    """Adds the later settings that give its stored state a meaning. All others take today's defaults."""
    if not isinstance(stored, dict) or stored.get("format_version") not in (1, 2, 3, 4):
        return stored
    if stored["format_version"] < 4:
        stored = _as_version_4(stored)
    return _as_version_5(stored)


def _as_version_5(stored: State) -> State:
    """Until version 4, the discount was for each step, no limit had a price of the user's, every `Sequence` was a set,
    and the policy read every leaf."""
    if isinstance(stored.get("model"), dict):
        stored = stored | {"model": {"ordered": [], "critic_only": [], **stored["model"]}}
    if isinstance(stored.get("env"), dict):
        stored = stored | {"env": {"elapsed_key": None, **stored["env"]}}
    if isinstance(stored.get("demonstrations"), dict):  # so that a resume records the same ones for its replay
        stored = stored | {"demonstrations": {"asked_share": 0.0, **stored["demonstrations"]}}
    return _with_limit_keys(stored, {"price": None})


def _as_version_4(stored: State) -> State:
    if stored["format_version"] == 3:
        # It had no `over`, and its limits were on an episode's last `info`.
        return _without_sides(_with_limit_keys(stored, {"over": "last", "share": None}))
    later = _SETTINGS_OF_VERSION_2
    if stored["format_version"] == 1:
        later = _SETTINGS_OF_VERSION_1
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


def _with_limit_keys(stored: State, later: State) -> State:
    evaluation = stored.get("evaluation")
    if not isinstance(evaluation, dict) or not isinstance(evaluation.get("require"), dict):
        return stored
    limits = dict(evaluation["require"])
    for name, limit in limits.items():
        if isinstance(limit, dict):
            limits[name] = later | limit
    return stored | {"evaluation": evaluation | {"require": limits}}


def _without_sides(stored: State) -> State:
    """No policy of version 3 was told its side."""
    agents = stored.get("agents")
    if isinstance(agents, dict) and "teams" in agents:
        return stored | {"agents": {"tell_side": False, **agents}}
    return stored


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
    is_comparable = now is None or isinstance(now, str | int | float)
    return not is_comparable or before == now


def upgraded_sweep_trial(trial: State, version: int) -> State:
    """Version 1 ranked on the episodes that `evaluate` plays, so its runs are scored again."""
    if version > 2:
        return trial
    scores = []
    if version == 2:
        scores = trial["scores"]
    limits = "kept"
    if trial.get("breaches"):
        limits = "broken"
    return {**trial, "scores": scores, "groups": [*range(len(scores))], "asked_episodes": len(scores), "limits": limits}


def sweep_identities(identity: str, shared_settings: State) -> list[str]:
    """The texts by which a stored sweep may know itself. Version 1 took its settings as they were typed."""
    return [identity, json.dumps(shared_settings, sort_keys=True)]


def placed_best(best: State, latest: State) -> tuple[int, State]:
    """The `scoring_changes` of a best checkpoint, and the checkpoint whose config it was scored under.

    Before version 3 it did not count those changes, and held that config itself, if any."""
    if best["scoring_changes"] is not None:
        return best["scoring_changes"], latest
    if best["config"]:
        return latest["scoring_changes"], best
    return latest["scoring_changes"], latest


def upgraded_tensors(state: State, version: int) -> State:
    """Upgrades a checkpoint, or a file of a replay snapshot. An earlier format may lack any key that is added here."""
    if version < 5:
        state = _tensors_as_version_5(state, version)
    if version < 6 and "config" in state:
        state = state | {"config": upgraded_config(state["config"])}
    if version < 6 and "policies" in state:
        state = state | {"policies": [{"columns": None, "has_ranges": False, **own} for own in state["policies"]]}
    if version < 6 and "flow" in state:
        state = state | {"prices": {}}
    return state


def with_cost_columns(piece: State, bounds: int) -> State:
    """Until version 5, replay kept no costs of limits. Its steps count as free until newer ones have replaced them."""
    items = piece.get("items")
    if not bounds or items is None or "costs" in items:
        return piece
    rewards = items["returns"] if "returns" in items else items["rewards"]
    return piece | {"items": items | {"costs": np.zeros((*rewards.shape, bounds), np.float32)}}


def _tensors_as_version_5(state: State, version: int) -> State:
    if "shards" in state:
        return {"shards": [{"unit": None, "run_steps": None, **header} for header in state["shards"]]}
    if "frames" in state:
        return {"frames_lost_until": 0, **state}
    if "learner" not in state:
        return state
    state = _with_policy_lists({"samples": False, "variables": {}, "sightings": {}, **state}, version)
    state["config"] = upgraded_config(state.get("config") or {})  # which the next upgrades read
    state["scoring_changes"] = state.pop("contest", None)
    if "flow" in state:
        state = _upgraded_for_resume(state)
    if "score" in state:  # it is a best checkpoint
        state["breaches"] = list(state.get("breaches", ()))
        state.setdefault("part_steps", None)
        if state["breaches"]:
            state.setdefault("limits", "broken")
        state.setdefault("limits", None)
    return state


def _with_policy_lists(state: State, version: int) -> State:
    """Until version 4, the first policy's keys stood among the checkpoint's own, and only the others were in lists."""
    state = {**_EARLIER_POLICY, **state}
    first = {
        key: state.pop(key) for key in (*_EARLIER_POLICY, "model", "info_mask_width", "frame_stack", "zero_padding")
    }
    policies = [first, *state.pop("other_policies", ())]
    learners = [state.pop("learner"), *state.pop("other_learners", ())]
    return {
        **state,
        "policies": [{**_EARLIER_POLICY, **own, "model": _upgraded_model(own["model"])} for own in policies],
        "learners": [_upgraded_learner(own, version) for own in learners],
    }


def _upgraded_model(model: State) -> State:
    later: State = {"head_options": {}, "action_range": None, "state_size": 0}
    return {**later, **model, "settings": _EARLIER_MODEL | model["settings"]}


def _upgraded_learner(learner: State, version: int) -> State:
    if version < 2:
        learner = _learner_from_version_1(learner)
    if version < 3:
        learner = _learner_from_version_2(learner)
    learner = {**learner, "returns": {"largest_return": 0.0, **learner["returns"]}}
    if calm := learner.get("calm"):
        learner["calm"] = {**calm, "returns": {"largest_return": 0.0, **calm["returns"]}}
    learner["mask_restricts_rows"] = learner.pop("has_telling_mask", False)
    return learner


def _upgraded_for_resume(state: State) -> State:
    """Before version 3 a run had one policy, and so at most one rate limiter and one strategy in each worker."""
    flow = {"env_changes": [], "pool": None, **state["flow"]}
    if "limiter" in flow:
        flow["limiters"] = [flow.pop("limiter")]
    if "limiters" in flow:
        flow["limiters"] = [{"stored": None, **limiter} for limiter in flow["limiters"]]
    workers = dict(state["workers"])
    for name, worker in workers.items():
        if "explorations" not in worker:
            workers[name] = {"explorations": [worker["exploration"]]}
    config = state["config"]
    return {
        "worst_episode": math.inf,
        "choosing_episodes": 0,
        "calls": {},
        **state,
        "scoring_changes": state["scoring_changes"] or 0,
        "totals": {"health": None, **state["totals"]},
        "flow": flow,
        "workers": workers,
        "config": {**config, "env": {"action_range": None, **config["env"]}},
    }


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
        "observations": moments and {**scales.no_observations(len(moments["mean"])), **moments},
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
