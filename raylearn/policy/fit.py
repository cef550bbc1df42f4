"""Whether a stored model fits an env."""

from raylearn.core.errors import SettingError
from raylearn.core.logging import log
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import State
from raylearn.spaces.structure import HasSpaces, different_space


def require_fitting_spaces(trained: ModelSpec, offered: HasSpaces, at_any_size: bool = True) -> None:
    """`at_any_size` lets sets have room for other numbers of rows, which the weights do not depend on."""
    if (
        mismatch := trained.settings.space_mismatch(offered, trained)
        if at_any_size
        else different_space(offered, trained)
    ):
        raise SettingError("env", "the env's {} space is {}, but the model was trained on {}".format(*mismatch))


def require_same_state(trained: ModelSpec, offered: ModelSpec) -> None:
    if trained.state_size != offered.state_size:
        cause = f"the model was trained with {trained.state_size} entries of the env's state()"
        raise SettingError("agents.critic_state", f"{cause}, and would get {offered.state_size}")


def require_same_encoder(saved: State, spec: ModelSpec) -> None:
    """It may have moved to another file, or been edited."""
    from raylearn.models.model import Model

    model, weights = Model(spec), saved["learner"]["weights"]
    buffers = [
        {name: array.shape for name, array in each.items()} for each in (weights["buffers"], model.buffer_arrays())
    ]
    if len(model.flat) != len(weights["parameters"]) or buffers[0] != buffers[1]:
        raise SettingError(
            "model.encoder", "has other parameters or buffers than the one that the run was trained with"
        )
    names = [settings["encoder"] for settings in (saved["model"]["settings"], spec.settings.model_dump())]
    if names[0].rpartition(":")[2] != names[1].rpartition(":")[2]:
        log.warning("model.encoder changes from %s to %s, which takes over its weights", *names)
