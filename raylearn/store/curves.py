"""Drawing learning curves."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raylearn.config import yaml_reader
from raylearn.core import nest
from raylearn.core.errors import InputError, import_extra, suggest
from raylearn.core.info_numbers import plain_text
from raylearn.store.rows import Row, read_rows
from raylearn.store.run_folder import CONFIG, RunFolder

_GRID_POINTS = 200
_COLOURS = 10
_LINE_STYLES = ("-", "--", ":", "-.")
_AXES = {"steps": "env steps", "time": "training time (s)"}


def _curve(rows: list[Row], metric: str, against: str) -> np.ndarray:
    steps = np.array([row["steps"] for row in rows])
    measured = [row for row in rows if metric in row]
    # An evaluation belongs to the moment at which its weights were taken.
    at = [row["evaluation_steps" if metric.startswith("evaluation_") else "steps"] for row in measured]
    x = at if against == "steps" else np.interp(at, steps, [row["train_seconds"] for row in rows])
    return np.array([x, [row[metric] for row in measured]], np.float64)


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A common grid, and each curve's values on it. A run that stopped early keeps its last value."""
    grid = np.linspace(min(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), _GRID_POINTS)
    return grid, np.array([np.interp(grid, *curve) for curve in curves])


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else plain_text(value)


def _labels(groups: list[dict[str, Any]]) -> list[str]:
    """Env and algorithm, and the first settings in which groups of the same two differ."""
    labels = []
    for group in groups:
        peers = [other for other in groups if all(other[key] == group[key] for key in ("env.id", "algorithm"))]
        differing = [key for key in group if any(other.get(key) != group[key] for other in peers)]
        parts = [str(group["env.id"]).rpartition(":")[2], str(group["algorithm"])]
        labels.append(" ".join([*parts, *(f"{key}={_short(group[key])}" for key in differing[:2])]))
    return labels


def plot_runs(runs: Sequence[str], file: Path, metric: str | None = None, against: str = "steps") -> None:
    """Runs whose configs differ only in seed and output are one line: their median, in a band from the
    lowest to the highest."""
    figures = import_extra("matplotlib.figure", "media", "Plotting")
    folders = [RunFolder.existing(run) for run in runs]
    all_rows = [read_rows(folder.path) for folder in folders]
    if metric is None:
        all_evaluated = all(any("evaluation_score" in row for row in rows) for rows in all_rows)
        metric = "evaluation_score" if all_evaluated else "train_score"
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for folder, rows in zip(folders, all_rows):
        if not any(metric in row for row in rows):
            known = {name for row in rows for name in row}
            raise InputError(f"{folder.location} has no {metric!r} in its metrics{suggest(metric, known)}")
        settings = {
            ".".join(map(str, path)): value for path, value in nest.leaves(yaml_reader.read_file(folder.path / CONFIG))
        }
        del settings["seed"], settings["output"]
        settings.setdefault("env.id", settings.get("env.id.$partial.$import", "env"))
        groups[json.dumps(settings)].append(_curve(rows, metric, against))

    labels = _labels([json.loads(key) for key in groups])
    figure = figures.Figure(figsize=(7, 3.9 + 0.21 * len(labels)), dpi=110, layout="constrained")
    axes, lines = figure.subplots(), []
    for number, curves in enumerate(groups.values()):
        style = _LINE_STYLES[number // _COLOURS % len(_LINE_STYLES)]
        if len(curves) == 1:
            lines += axes.plot(*curves[0], linestyle=style, marker="." if curves[0].shape[1] < 30 else None)
            continue
        grid, values = band(curves)
        lines += axes.plot(grid, np.median(values, 0), linestyle=style)
        axes.fill_between(grid, values.min(0), values.max(0), color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        labels[number] += f" ({len(curves)} seeds)"
    axes.set_xlabel(_AXES[against])
    axes.set_ylabel(metric if "/" in metric else metric.replace("_", " "), parse_math=False)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.grid(alpha=0.3)
    legend = figure.legend(lines, [""] * len(lines), loc="outside lower left", frameon=False, fontsize=9)
    for text, label in zip(legend.get_texts(), labels):  # as plain text, whatever an env is called
        text.set(text=label, parse_math=False)
    try:
        figure.savefig(file)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {file}: {error}") from None
