"""Which changes a run can be resumed with."""

import logging
from typing import Any

from raylearn.config.planning import ResolvedConfig
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.core.interfaces import State
from raylearn.policy.fit import require_same_spaces
from raylearn.policy.policy import describe_policy
from raylearn.store.checkpoints import Checkpoints

log = logging.getLogger("raylearn")


def load_for_resume(checkpoints: Checkpoints, resolved: ResolvedConfig) -> State | None:
    """The newest checkpoint, if the config still fits it. None if the run died before its first."""
    saved = checkpoints.latest()
    if saved is None:
        log.warning("The run has no checkpoint yet, so it starts from the beginning")
        return None
    before, now = saved["config"], resolved.stored_config
    _require_same("algorithm", before["algorithm"], now["algorithm"])
    _require_same("model.encoder", bool(before["model"]["encoder"]), bool(now["model"]["encoder"]))
    for key in resolved.fixed_keys:
        section, name = key.split(".")
        if name in now.get(section, {}):
            _require_same(key, _stored_value(before, section, name), now[section][name])
    model = describe_policy(resolved.plan.task)["model"]
    _require_same("algorithm", saved["model"]["head"], model["head"], "; that is its model's head")
    require_same_spaces(saved, model)
    if resolved.config.checkpoint.replay and (shards := checkpoints.replay_shards()):
        hint = "; with checkpoint.replay=false it can, and replay refills"
        _require_same("replay.shards", shards, resolved.config.replay.shards, hint)
    if _strategy_shape(before["exploration"]) != _strategy_shape(now["exploration"]):
        log.warning("The exploration strategy has changed, so the new one starts afresh")
        saved["workers"], saved["learner"]["exploration"] = {}, None
    return saved


def _stored_value(config: State, section: str, name: str) -> Any:
    """A run from before a setting existed behaves as the schema's own default does."""
    if name in config.get(section, {}) or section not in Config.sections():
        return config.get(section, {}).get(name)
    return Config.sections()[section].model_fields[name].default


def _require_same(key: str, before: Any, now: Any, hint: str = "") -> None:
    if before != now:
        raise SettingError(key, f"cannot change from {before} to {now} when resuming{hint}")


def _strategy_shape(exploration: dict[str, Any] | None) -> Any:
    return exploration and (exploration["type"], exploration.get("width"), _strategy_shape(exploration.get("inner")))
