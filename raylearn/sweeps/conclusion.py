"""What a sweep leaves behind when its trials have ended."""

import tempfile
from pathlib import Path

from raylearn.config import yaml_reader
from raylearn.core.errors import InputError, TrainingError
from raylearn.store.curves import plot_runs
from raylearn.store.run_folder import CONFIG, RunFolder
from raylearn.sweeps.ledger import Ledger, Trial
from raylearn.sweeps.ranking import Standing, ranked, table

_MOST_CURVES = 10
_BEST_CONFIG = "best.yaml"
_NO_WINNER = (
    "No best run is named, since these settings were scored on different envs, or with other opponents or limits. "
    "Only those within a table can be compared. To rank them all, give them one evaluation.env, or state agents.teams "
    "and evaluation.opponents."
)


def conclude(ledger: Ledger, comparable_groups: list[list[Trial]]) -> str:
    """Each group holds trials that were scored under the same conditions. Returns the closing words."""
    _require_all_ended(ledger)
    rankings = sorted(map(ranked, comparable_groups), key=lambda standings: not standings[0].scored)
    scored = [standings for standings in rankings if standings[0].scored]
    if not scored:
        raise TrainingError(f"every run failed; the first with: {ledger.trials[0].error}")
    tables = "\n\n".join(map(table, rankings))
    ledger.write("ranking.md", f"{tables}\n".encode())
    curves = f"Curves:      {_plot(ledger, [standing for standings in scored for standing in standings])}"
    run_calls = sum(trial.run_calls for trial in ledger.trials)
    ranking_calls = sum(trial.ranking_calls for trial in ledger.trials)
    calls = f"Simulator calls: {run_calls + ranking_calls:,} (runs {run_calls:,}, further ranking {ranking_calls:,})"
    tables = f"{tables}\n{calls}"
    if len(scored) > 1:
        ledger.remove(_BEST_CONFIG)
        return "\n".join([tables, _NO_WINNER, curves])
    if breaches := scored[0][0].best.breaches:
        ledger.remove(_BEST_CONFIG)
        cause = "No best run is named, since none is shown to keep the limits of evaluation.require"
        return "\n".join([tables, f"{cause}. In the first, {'; '.join(breaches)}.", curves])
    winner = ledger.location(scored[0][0].best.folder)
    folder = RunFolder.existing(winner)
    config = yaml_reader.read_file(folder.path / CONFIG)
    ledger.write(_BEST_CONFIG, yaml_reader.dump({**config, "output": None}).encode())
    return "\n".join([tables, f"Best run:    {winner}", f"Best config: {ledger.location(_BEST_CONFIG)}", curves])


def _require_all_ended(ledger: Ledger) -> None:
    """A run whose folder was locked or out of reach may be the best of all."""
    left = [trial for trial in ledger.trials if trial.status != "failed" and not trial.scores]
    if left:
        ledger.remove(_BEST_CONFIG)
        cause = f"no best run is named, since {len(left)} of {len(ledger.trials)} runs are left for later"
        raise TrainingError(f"{cause}; give the same command again to go on. The first met: {left[0].error}")


def _plot(ledger: Ledger, standings: list[Standing]) -> str:
    """Plots the best settings. Returns where the plot is, or why there is none."""
    runs = [ledger.location(trial.folder) for standing in standings[:_MOST_CURVES] for trial in standing.scored]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "curves.png"
        try:
            plot_runs(runs, file)
        except InputError as error:
            return f"none. {error}"
        ledger.write(file.name, file.read_bytes())
    return ledger.location(file.name)
