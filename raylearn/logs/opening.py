"""From the `logs` section to a log."""

from raylearn.core.errors import SettingError, blaming
from raylearn.core.logging import log
from raylearn.envs.minari_dataset import is_dataset
from raylearn.logs.dataset import DatasetLog
from raylearn.logs.log import Log
from raylearn.logs.settings import LogSettings
from raylearn.logs.table import TableLog

FEWEST_STEPS = 200


def open_log(settings: LogSettings) -> Log:
    """Reads it, and says what it has read."""
    opened: Log
    if is_dataset(settings.source):
        if others := sorted(settings.model_dump(exclude_defaults=True).keys() - {"source"}):
            raise SettingError(f"logs.{others[0]}", "a Minari dataset has no columns; leave this out")
        with blaming("logs.source"):
            opened = DatasetLog(settings.source)
    else:
        opened = TableLog(settings)
    log.info("%s", "\n".join(opened.in_words()))
    if opened.steps < FEWEST_STEPS or not 0 < opened.held_out_steps < opened.steps:
        cause = f"{opened.name} has {opened.steps:,} steps, which are too few to learn from some and hold out others"
        raise SettingError("logs.source", f"{cause}; that takes at least {FEWEST_STEPS}")
    return opened
