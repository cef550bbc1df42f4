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
from raylearn.records.info_numbers import plain_text
from raylearn.store.rows import read_rows
from raylearn.store.run_folder import CONFIG, RunFolder

_GRID_POINTS = 200
_MOST_POINTS = 10_000
_COLOURS = 10
_LINE_STYLES = ("-", "--", ":", "-.")
_AXES = {"steps": "env steps", "time": "training time (s)"}


class _ThinnedCurve:
    """Keeps every so many points and the last one, however many there are."""

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []
        self._last: list[tuple[float, float]] = []
        self._stride = 1
        self.count = 0

    def add(self, x: float, y: float) -> None:
        if self.count % self._stride == 0:
            self._points.append((x, y))
            self._last = []
        else:
            self._last = [(x, y)]
        self.count += 1
        if len(self._points) > _MOST_POINTS:
            self._points = self._points[::2]
            self._stride *= 2

    def array(self) -> np.ndarray:
        return np.array(self._points + self._last, np.float64).T


class _Curves:
    """The metrics of one run that may be plotted."""

    def __init__(self, run_folder: Path, metrics: Sequence[str]) -> None:
        self.names: set[str] = set()
        self._points = {metric: _ThinnedCurve() for metric in metrics}
        self._clock = _ThinnedCurve()
        for row in read_rows(run_folder):
            self.names.update(row)
            self._clock.add(row["steps"], row["train_seconds"])
            for metric in self._points.keys() & row.keys():
                steps = row["steps"]
                if metric.startswith("evaluation_"):  # it belongs to the moment at which its weights were taken
                    steps = row["evaluation_steps"]
                self._points[metric].add(steps, row[metric])

    def curve(self, metric: str, against: str) -> np.ndarray:
        steps, values = self._points[metric].array()
        if against == "steps":
            return np.array([steps, values])
        return np.array([np.interp(steps, *self._clock.array()), values])


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A common grid, and each curve's values on it. A run that stopped early keeps its last value."""
    grid = np.linspace(min(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), _GRID_POINTS)
    return grid, np.array([np.interp(grid, *curve) for curve in curves])


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return plain_text(value)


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
    candidates = ["evaluation_score", "train_score"]
    if metric:
        candidates = [metric]
    all_curves = [_Curves(folder.path, candidates) for folder in folders]
    if metric is None:
        metric = "train_score"
        if all("evaluation_score" in own.names for own in all_curves):
            metric = "evaluation_score"
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for folder, own in zip(folders, all_curves):
        if metric not in own.names:
            raise InputError(f"{folder.location} has no {metric!r} in its metrics{suggest(metric, own.names)}")
        settings = {
            ".".join(map(str, path)): value for path, value in nest.leaves(yaml_reader.read_file(folder.path / CONFIG))
        }
        for key in ("seed", "output", "env.step_seconds"):
            settings.pop(key, None)
        settings.setdefault("env.id", settings.get("env.id.$partial.$import", "env"))
        groups[json.dumps(settings)].append(own.curve(metric, against))

    labels = _labels([json.loads(key) for key in groups])
    figure = figures.Figure(figsize=(7, 3.9 + 0.21 * len(labels)), dpi=110, layout="constrained")
    axes = figure.subplots()
    lines = []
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
