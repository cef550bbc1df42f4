"""Hooks into a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raylearn.training.control import RunControl


class Callback:
    """Override any of these. They run in the calling process; return True to stop the run."""

    def on_training_start(self, control: "RunControl") -> bool | None:
        """Runs before the first step, also of a resume. Keep `control` to log values or to change the envs."""

    def on_metrics(self, metrics: dict[str, Any]) -> bool | None:
        """A row of metrics.jsonl."""

    def on_evaluation(self, evaluation: dict[str, Any]) -> bool | None:
        """`steps`, `mean`, `scores`, `lengths`, `info`, `is_best`, `limits`, and `confirmed_mean` of all episodes."""

    def on_checkpoint(self, path: Path) -> bool | None:
        """A checkpoint that can resume the run has been written."""
