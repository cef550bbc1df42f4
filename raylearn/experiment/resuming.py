"""Which changes a run can be resumed with."""

import logging
from typing import Any

from raylearn.core.errors import SettingError
from raylearn.core.interfaces import State
from raylearn.experiment.checkpoints import Checkpoints
from raylearn.experiment.planning import Resolved
from raylearn.experiment.policy import describe_policy
from raylearn.models.spec import ModelSpec

log = logging.getLogger("raylearn")
# These give the stored weights, optimizer statistics or transitions their meaning.
_FIXED = {
    "model": ("hidden", "activation", "lstm", "separate_value", "conv", "encoder_kwargs", "normalize_observations"),
    "learner": ("optimizer",),
    "dqn": ("dueling",),
}


def load_for_resume(checkpoints: Checkpoints, resolved: Resolved) -> State | None:
    """The newest checkpoint, if the config still fits it. None if the run died before its first."""
    saved = checkpoints.latest()
    if saved is None:
        log.warning("The run has no checkpoint yet, so it starts from the beginning")
        return None
    before, now = saved["config"], resolved.stored_config
    _require_same("algorithm", before["algorithm"], now["algorithm"])
    _require_same("model.encoder", bool(before["model"]["encoder"]), bool(now["model"]["encoder"]))
    for section, names in _FIXED.items():
        for name in names:
            if name in before.get(section, {}):
                _require_same(f"{section}.{name}", before[section][name], now[section][name])
    require_same_spaces(saved, describe_policy(resolved.plan.task)["model"])
    if resolved.config.checkpoint.replay and (shards := checkpoints.replay_shards()):
        hint = "; with checkpoint.replay=false it can, and replay refills"
        _require_same("replay.shards", shards, resolved.config.replay.shards, hint)
    if _strategy_shape(before["exploration"]) != _strategy_shape(now["exploration"]):
        log.warning("The exploration strategy has changed, so the new one starts afresh")
        saved["workers"], saved["learner"]["exploration"] = {}, None
    return saved


def require_same_spaces(saved: State, model: State) -> None:
    for role in ("observation_space", "action_space"):
        trained, offered = (getattr(ModelSpec.from_json(source), role) for source in (saved["model"], model))
        if _layout(saved["model"][role], role) != _layout(model[role], role):
            cause = f"the env's {role.replace('_', ' ')} is {offered}, but the model was trained on {trained}"
            raise SettingError("env", cause)


def _layout(space: Any, role: str) -> Any:
    """An observation's bounds may change, since the model never sees them."""
    if isinstance(space, dict) and role == "observation_space":
        return {key: _layout(value, role) for key, value in space.items() if key not in ("low", "high")}
    return [_layout(child, role) for child in space] if isinstance(space, list) else space


def _require_same(key: str, before: Any, now: Any, hint: str = "") -> None:
    if before != now:
        raise SettingError(key, f"cannot change from {before} to {now} when resuming{hint}")


def _strategy_shape(exploration: dict[str, Any] | None) -> Any:
    return exploration and (exploration["type"], exploration.get("width"), _strategy_shape(exploration.get("inner")))
