"""Hooks into a run."""

from pathlib import Path
from typing import Any


class Callback:
    """Override any of these. They run in the calling process; return True to stop the run."""

    def on_metrics(self, metrics: dict[str, Any]) -> bool | None:
        """A row of metrics.jsonl."""

    def on_evaluation(self, evaluation: dict[str, Any]) -> bool | None:
        """`steps`, `mean`, `scores`, `lengths`, `is_best`, and `confirmed_mean`: with any further games."""

    def on_checkpoint(self, path: Path) -> bool | None:
        """A checkpoint that can resume the run has been written."""
