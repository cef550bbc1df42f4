"""Running a sweep's trials, and what it leaves behind."""

import logging
import os
import statistics
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raylearn.config import yaml_reader
from raylearn.config.layers import Layers
from raylearn.config.planning import Planner
from raylearn.config.schema import Config
from raylearn.core import plugins
from raylearn.core.errors import EnvError, InputError, TrainingError, import_extra
from raylearn.core.machine import usable_cores
from raylearn.core.messages import number, show_messages
from raylearn.policy.scoring import score_run
from raylearn.runtime.settings import RaySettings
from raylearn.store.curves import plot_runs
from raylearn.store.run_folder import CONFIG, RunFolder
from raylearn.sweeps.ledger import Ledger, Trial
from raylearn.sweeps.ranking import Standing, ranked, table
from raylearn.sweeps.search import Search
from raylearn.training.callbacks import Callback
from raylearn.training.run import run_layers
from raylearn.training.signals import Signals

if TYPE_CHECKING:
    from raylearn.runtime.ray.tuning import Ending, Link

log = logging.getLogger("raylearn")
_MOST_CURVES = 10


def run_sweep(search: Search, seeds: int, episodes: int, stops_early: bool) -> str:
    """Returns the closing words. Raises TrainingError if no trial gave a policy."""
    show_messages()
    configs = [search.layers(point).config() for point in search.points]
    first = configs[0]
    if first.output is None:
        raise InputError("a sweep needs a folder for its runs: set output")
    if stops_early and not all(config.stop.steps and config.evaluation.episodes for config in configs):
        raise InputError("--early-stop compares evaluations at equal steps, so it needs stop.steps and evaluation")
    import_extra("ray.tune", "tune", "A sweep")
    folder = RunFolder(first.output)
    if folder.holds_run():
        raise InputError(f"output: {folder.location} holds a run; a sweep needs a folder of its own")
    ledger = Ledger(folder, search, range(first.seed, first.seed + seeds))
    _fail_what_cannot_start(search, ledger)
    with folder.claimed() if isinstance(folder.location, Path) else nullcontext():
        ledger.save()
        if waiting := [trial for trial in ledger.trials if trial.status == "open"]:
            log.info("Training %d of %d runs, in %s", len(waiting), len(ledger.trials), folder.location)
            most_steps = max(config.stop.steps or 0 for config in configs) if stops_early else None
            _train_all(search, ledger, waiting, first, most_steps)
        for trial in ledger.trials:
            _score(ledger, trial, episodes)
        return _conclude(ledger)


def _fail_what_cannot_start(search: Search, ledger: Ledger) -> None:
    """Before Ray starts. If nothing can, that is bad input; some combinations of a grid may well not work."""
    errors: list[Exception] = []
    for point in search.points:
        if trials := [trial for trial in ledger.trials if trial.point == point and trial.status == "open"]:
            layers = search.layers(point)
            try:
                with layers.blaming_origin():
                    Planner(layers.config()).resolve(usable_cores(), 0)
            except (InputError, EnvError) as error:
                errors.append(error)
                for trial in trials:
                    trial.status, trial.error = "failed", str(error)
    if len(errors) == len(search.points):
        raise errors[0]
    for cause in errors:
        log.warning("Some runs are left out: %s", cause)


def _train_all(search: Search, ledger: Ledger, trials: list[Trial], config: Config, most_steps: int | None) -> None:
    from raylearn.runtime.ray.cluster import connected
    from raylearn.runtime.ray.tuning import run_jobs

    signals = Signals()

    def ended(index: int, ending: "Ending") -> None:
        if signals.received is not None:  # it has saved, and goes on next time
            return
        trial = trials[index]
        trial.error = ending.error
        trial.status = "failed" if ending.error else "finished" if ending.is_whole else "stopped early"
        ledger.save()
        if ending.error:
            log.warning("%s failed: %s", trial.folder, ending.error)
        else:
            log.info("%s %s", trial.folder, trial.status)

    jobs: list[Callable[[Link], None]] = []
    for trial in trials:
        layers = search.layers(trial.point)
        # Runs side by side use the cores better than the actors of one.
        own = {
            "runtime": layers.values.get("runtime", "local"),
            "seed": trial.seed,
            "output": ledger.location(trial.folder),
        }
        layers.add(own, "command line")
        if own["runtime"] == "local":  # that section was for the sweep
            layers.add({"ray": RaySettings().model_dump()}, "command line")
        jobs.append(partial(_train, layers, None if plugins.in_job_copy() else os.getcwd()))
    with signals.handled(), connected(config.ray), signals.handled():  # again, since Ray installs a handler of its own
        signals.is_deferring = True
        on_this_node = "://" not in ledger.location("")
        run_jobs(jobs, ended, lambda: signals.received is not None, most_steps, on_this_node)
    signals.raise_if_received()


class _Reporter(Callback):
    def __init__(self, link: "Link") -> None:
        self._link = link

    def on_metrics(self, metrics: dict[str, Any]) -> bool:
        return self._link.should_stop()

    def on_evaluation(self, evaluation: dict[str, Any]) -> bool:
        self._link.report(evaluation["steps"], evaluation["confirmed_mean"])
        return self._link.should_stop()


def _train(layers: Layers, directory: str | None, link: "Link") -> None:
    """In a trial's process."""
    if directory is not None and os.path.isdir(directory):
        os.chdir(directory)
    log.setLevel(logging.WARNING)
    run_layers(layers, [_Reporter(link)], "if_exists")


def _score(ledger: Ledger, trial: Trial, episodes: int) -> None:
    """A run's own best score flatters it, so all play the same fresh games."""
    if trial.status == "failed" or len(trial.scores) == episodes:
        return
    try:
        trial.scores = score_run(ledger.location(trial.folder), episodes=episodes).scores
    except (InputError, EnvError) as error:
        trial.status, trial.error, trial.scores = "failed", str(error), []
        log.warning("%s failed: %s", trial.folder, error)
    ledger.save()


def _conclude(ledger: Ledger) -> str:
    standings = ranked(ledger.trials)
    if not standings[0].scored:
        raise TrainingError(f"every run failed; the first with: {ledger.trials[0].error}")
    ranking, winner = table(standings), standings[0].best
    ledger.write("ranking.md", f"{ranking}\n".encode())
    folder = RunFolder.existing(ledger.location(winner.folder))
    config = yaml_reader.read_file(folder.path / CONFIG)
    ledger.write("best.yaml", yaml_reader.dump({**config, "output": None}).encode())
    return "\n".join(
        [
            ranking,
            f"Best run:    {ledger.location(winner.folder)}, with {number(statistics.fmean(winner.scores))}",
            f"Best config: {ledger.location('best.yaml')}",
            f"Curves:      {_plot(ledger, standings)}",
        ]
    )


def _plot(ledger: Ledger, standings: list[Standing]) -> str:
    """Of the best settings. Returns where it is, or why there is none."""
    runs = [ledger.location(trial.folder) for standing in standings[:_MOST_CURVES] for trial in standing.scored]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "curves.png"
        try:
            plot_runs(runs, file)
        except InputError as error:
            return f"none. {error}"
        ledger.write(file.name, file.read_bytes())
    return ledger.location(file.name)
