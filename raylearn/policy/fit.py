"""Whether a stored model fits an env."""

from raylearn.core.errors import SettingError
from raylearn.core.spaces import space_layout
from raylearn.models.spec import ModelSpec


def require_same_spaces(trained: ModelSpec, offered: ModelSpec) -> None:
    for role in ("observation", "action"):
        before, now = (getattr(spec, f"{role}_space") for spec in (trained, offered))
        if space_layout(before, role) != space_layout(now, role):
            raise SettingError("env", f"the env's {role} space is {now}, but the model was trained on {before}")
