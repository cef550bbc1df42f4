"""The report's charts, as SVG pictures inside the page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raylearn.core.errors import import_extra
from raylearn.reporting.page import Chart, public

_COLOURS = ("#1f63b5", "#d1771a", "#566070")
_BEHIND = "#b3261e"
_MOST_POINTS = 1500
_MOST_LABEL_LETTERS = 70

Lines = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By its label, the horizontal and the vertical values of each line."""


def line_chart(panels: Mapping[str, Lines], horizontal: str, description: str) -> Chart:
    """The panels are stacked, each under its title."""
    figure, all_axes = _figure(len(panels), panel_inches=2.6 if len(panels) == 1 else 1.35)
    for axes, (title, lines) in zip(all_axes, panels.items()):
        for colour, (label, (x, y)) in zip(_COLOURS, lines.items()):
            shown = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(np.int64))
            axes.plot(x[shown], y[shown], color=colour, linewidth=1.3, label=label, marker="." * (len(x) < 25))
        axes.set_title(public(title)[:_MOST_LABEL_LETTERS], loc="left", fontsize=10, parse_math=False)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    all_axes[-1].set_xlabel(horizontal)
    return _chart(figure, description)


def lead_chart(leads: Sequence[float], title: str) -> Chart:
    figure, (axes,) = _figure(1, panel_inches=2.2)
    ordered = np.sort(leads)
    edges = np.arange(len(ordered) + 1)
    axes.stairs(ordered.clip(min=0), edges, fill=True, color=_COLOURS[0])
    axes.stairs(ordered.clip(max=0), edges, fill=True, color=_BEHIND)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlabel("episodes, from the worst to the best")
    return _chart(figure, f"{title} in each episode")


def _figure(panels: int, panel_inches: float) -> tuple[Any, Any]:
    figures = import_extra("matplotlib.figure", "report", "A report")
    figure = figures.Figure(figsize=(7, 0.7 + panels * panel_inches), layout="constrained")
    all_axes = figure.subplots(panels, sharex=True, squeeze=False)[:, 0]
    for axes in all_axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.yaxis.set_major_formatter("{x:,.10g}")
    return figure, all_axes


def _chart(figure: Any, description: str) -> Chart:
    import matplotlib

    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # the browser has letters for every name
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Chart(f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}", description)
