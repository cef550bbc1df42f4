"""Whether a stored model fits an env."""

from typing import Any

from raylearn.core.errors import SettingError
from raylearn.core.interfaces import State
from raylearn.models.spec import ModelSpec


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
