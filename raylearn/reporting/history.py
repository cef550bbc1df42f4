"""The sections that come from a run's files: how it learned, its sweep, and how to reproduce it."""

from importlib.metadata import version

import numpy as np

from raylearn.records.messages import State
from raylearn.reporting.charts import line_chart
from raylearn.reporting.page import Section, Table
from raylearn.settings.plugins import short_name
from raylearn.store.rows import METRICS, Row, parse_row, read_lines
from raylearn.store.run_folder import RunFolder

_MOST_BYTES = 3_000_000
"""Of a longer file of metrics only every so many rows are parsed, and all evaluations."""


def learning_section(folder: RunFolder, has_env: bool) -> Section | None:
    rows = _thinned_rows(folder)
    if has_env:
        lines = {
            "in training, where it explores": _curve(rows, "steps", "train_score"),
            "in evaluations": _curve(rows, "evaluation_steps", "evaluation_score"),
        }
        title, words = "score", "The evaluations chose the checkpoint, so its score there may flatter it."
    else:
        lines = {"on the steps that it learned from": _curve(rows, "steps", "cloning_loss")}
        title, words = "error of the clone", "The error falls as the clone comes to act like the logged controller."
    lines = {label: curve for label, curve in lines.items() if len(curve[0])}
    if not lines:
        return None
    chart = line_chart({title: lines}, "steps of training", "The learning curves")
    return Section("How it learned", [words], [chart])


def _thinned_rows(folder: RunFolder) -> list[Row]:
    file = folder.path / METRICS
    if not file.exists():
        return []
    stride = 1 + file.stat().st_size // _MOST_BYTES
    lines = [
        line for place, line in enumerate(read_lines(folder.path)) if not place % stride or b"evaluation_s" in line
    ]
    lines = lines[:: 1 + len(lines) // 20_000]
    return [row for line in lines if (row := parse_row(line, folder.path))]


def _curve(rows: list[Row], horizontal: str, metric: str) -> tuple[np.ndarray, np.ndarray]:
    points = [(row.get(horizontal, row["steps"]), row[metric]) for row in rows if row.get(metric) is not None]
    steps, values = np.array(points, np.float64).reshape(-1, 2).T
    return steps, values


def ranking_tables(ranking: str) -> list[Table]:
    """Reads back the tables that a sweep has written."""
    tables = []
    for block in ranking.strip().split("\n\n"):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
        tables.append(Table(header, rows))
    return tables


def reproduction_section(config: State, checkpoint_steps: int, summary: Row, command: str) -> Section:
    """The env's arguments stay out, since they may be confidential."""
    rows = [
        ["algorithm", short_name(str(config["algorithm"]))],
        ["seed", str(config["seed"])],
        ["the policy is that of step", f"{checkpoint_steps:,}"],
        ["this report is by", f"raylearn {version('raylearn')}"],
    ]
    if summary:
        rows.insert(2, ["training", f"{summary['steps']:,} steps in {summary['train_seconds']:,.0f} s"])
    words = "RUN is the run's folder, whose config.yaml has every setting. Training again gives a similar policy"
    if config.get("deterministic"):
        words += ", and on the same machine the same one"
    code = f"python -m raylearn.train RUN/config.yaml output=again\n{command}"
    return Section("How to reproduce it", [f"{words}."], tables=[Table(["what", "value"], rows)], code=code)
