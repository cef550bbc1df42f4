"""Whether a stored model fits an env."""

from collections.abc import Mapping

import numpy as np

from raylearn.core.errors import SettingError
from raylearn.core.logging import log
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import State
from raylearn.spaces.structure import HasSpaces, different_space


def require_fitting_spaces(trained: ModelSpec, offered: HasSpaces, at_any_size: bool = True) -> None:
    """`at_any_size` lets sets have room for other numbers of rows, which the weights do not depend on."""
    if at_any_size:
        mismatch = trained.settings.space_mismatch(offered, trained)
    else:
        mismatch = different_space(offered, trained)
    if mismatch:
        raise SettingError("env", "the env's {} space is {}, but the model was trained on {}".format(*mismatch))


def require_same_state(trained: ModelSpec, offered: ModelSpec) -> None:
    if trained.state_size != offered.state_size:
        cause = f"the model was trained with {trained.state_size} entries of the env's state()"
        raise SettingError("agents.critic_state", f"{cause}, and would get {offered.state_size}")


def require_same_encoder(saved: State, spec: ModelSpec) -> None:
    """The user's encoder may have moved to another file, or been edited, so its weights' shapes decide."""
    from raylearn.models.model import Model

    model = Model(spec)
    weights = saved["learner"]["weights"]
    has_same_buffers = _shapes(weights["buffers"]) == _shapes(model.buffer_arrays())
    if len(model.flat) != len(weights["parameters"]) or not has_same_buffers:
        raise SettingError(
            "model.encoder", "has other parameters or buffers than the one that the run was trained with"
        )
    old_name = saved["model"]["settings"]["encoder"]
    new_name = spec.settings.model_dump()["encoder"]
    if old_name.rpartition(":")[2] != new_name.rpartition(":")[2]:
        log.warning("model.encoder changes from %s to %s, which takes over its weights", old_name, new_name)


def _shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
