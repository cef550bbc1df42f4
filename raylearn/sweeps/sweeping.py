"""Running a sweep: checking its settings, and having its trials trained and scored."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from raylearn.config.held_out import evaluation_env
from raylearn.config.schema import Config
from raylearn.core.errors import EnvError, InputError
from raylearn.core.logging import log, show_messages
from raylearn.core.privacy import redacted
from raylearn.planning.checks import check_budget
from raylearn.planning.placement import Machine, reserved_gpus
from raylearn.planning.planner import resolve
from raylearn.policy.run_player import RunScript
from raylearn.runtime.calls import Placement, Runtime
from raylearn.runtime.ray.releases import import_ray
from raylearn.runtime.settings import RaySettings
from raylearn.settings import plugins
from raylearn.settings.base import RESETS_BEST
from raylearn.settings.serialization import encode
from raylearn.settings.variables import REFERENCE
from raylearn.store.run_folder import RunFolder
from raylearn.sweeps import early_stopping
from raylearn.sweeps.conclusion import conclude
from raylearn.sweeps.host import Evaluation, TrialOutcome
from raylearn.sweeps.ledger import Ledger, Trial
from raylearn.sweeps.pool import Entry, Pool
from raylearn.sweeps.search import MOST_RUNS, Point, Search, identity, public
from raylearn.sweeps.trial import Job
from raylearn.training.signals import Signals
from raylearn.trial.trying import look_at_env


@dataclass
class _Setting:
    """One point of the search."""

    point: Point
    config: Config
    wants_gpu: bool = False

    @property
    def has_no_fixed_teammates(self) -> bool:
        """Whether the stated teams show that."""
        fixed = self.config.agents.fixed.keys()
        fixed_teams = [team for team in self.config.agents.teams or () if fixed >= set(team)]
        return fixed <= {pattern for team in fixed_teams for pattern in team}

    @property
    def scoring_conditions(self) -> str:
        """The env, rules and other players that it is scored with. Only scores with the same can be compared."""
        env = evaluation_env(self.config.env, self.config.evaluation.env)
        scored_on = env.model_dump(include=set(env.marked(RESETS_BEST)))
        evaluation = self.config.evaluation
        rules = evaluation.model_dump(include={"max_episode_steps", "require", "opponents", "opening_moves"})
        others = self.config.agents.model_dump(include={"fixed", "teams", "opposed"})
        if evaluation.opponents and self.has_no_fixed_teammates:  # so the opponents take the place of all fixed players
            others["fixed"] = [*others["fixed"]]
        return identity(encode([scored_on, rules, others]))


def _start_ray(settings: RaySettings, name: str) -> Runtime:
    import_ray(settings)
    from raylearn.runtime.ray.runtime import RayRuntime

    return RayRuntime(settings, name)


def _has_usable_gpus(runtime: Runtime, beside_driver: bool) -> bool:
    """Ray also counts GPUs that PyTorch cannot use, as on Apple Silicon, and trials would take turns at such a one for
    nothing. Only this node's can be tried from here."""
    on_this_node = runtime.driver_resources().get("GPU", 0)
    within_reach = on_this_node
    if not beside_driver:
        within_reach = runtime.gpus()
    if within_reach > on_this_node:
        return True
    if not within_reach:
        return False
    import torch  # it takes seconds, which a sweep without GPUs need not spend

    return torch.cuda.is_available()


def run_sweep(search: Search, seeds: int, episodes: int | None, stops_early: bool) -> str:
    """Returns the closing words. Raises TrainingError if no trial gave a policy, or if some are left for later."""
    show_messages()
    if (runs := seeds * len(search.points)) > MOST_RUNS:
        raise InputError(f"--seeds: that makes {runs:,} runs, and the limit is {MOST_RUNS:,}")
    settings = [_Setting(point, search.layers(point).config()) for point in search.points]
    first = settings[0].config
    if first.output is None:
        raise InputError("a sweep needs a folder for its runs: set output")
    if stops_early and not all(each.config.stop.steps and each.config.evaluation.episodes for each in settings):
        raise InputError("--early-stop compares evaluations at equal steps, so it needs stop.steps and evaluation")
    folder = RunFolder(first.output)
    signals = Signals()
    if folder.holds_run():
        raise InputError(f"output: {folder.location} holds a run; a sweep needs a folder of its own")
    with signals.handled(), folder.claimed():
        sweep = _Sweep(search, settings, Ledger(folder, search, range(first.seed, first.seed + seeds)), episodes)
        sweep.fail_what_cannot_start()
        sweep.ledger.save()
        try:
            if sweep.unscored:
                log.info("Training %d of %d runs, in %s", len(sweep.unscored), runs, folder.location)
                # The signals are handled anew, since Ray installs a handler of its own.
                with closing(_start_ray(first.ray, folder.name)) as runtime, signals.handled():
                    signals.is_deferring = True
                    runtime.open_dashboard()
                    beside_driver = isinstance(folder.location, Path)
                    sweep.train(runtime, signals, stops_early, beside_driver)
                    if signals.received is None and sweep.unevenly_cut:
                        sweep.train(runtime, signals, stops_early, beside_driver)
                signals.raise_if_received()
            return redacted(conclude(sweep.ledger, list(sweep.comparable_groups.values())))
        finally:
            folder.upload_last(lambda: signals.received is not None)


class _Sweep:
    def __init__(self, search: Search, settings: list[_Setting], ledger: Ledger, episodes: int | None) -> None:
        self._search = search
        self.ledger = ledger
        # Runs that are added to a sweep play the same episodes as those that are there.
        self._episodes = episodes or next((trial.asked_episodes for trial in ledger.trials if trial.scores), None)
        self._settings = {identity(public(setting.point)): setting for setting in settings}
        self.comparable_groups: dict[str, list[Trial]] = defaultdict(list)
        for trial in ledger.trials:
            self.comparable_groups[self._setting_of(trial).scoring_conditions].append(trial)

    @property
    def unscored(self) -> list[Trial]:
        trials = [trial for trial in self.ledger.trials if trial.status != "failed"]
        unscored = [trial for trial in trials if not trial.scores or trial.asked_episodes != self._episodes]
        return unscored or self.unevenly_cut

    @property
    def unevenly_cut(self) -> list[Trial]:
        """Those that have played more of each episode than a run that they are compared with."""
        scored = [trial for trial in self.ledger.trials if trial.scores]
        return [trial for trial in scored if trial.part_steps != self._shortest_part(trial)]

    def _shortest_part(self, trial: Trial) -> int | None:
        if self._episodes is not None:
            return None
        return min(
            (rival.part_steps for rival in self._rivals(trial) if rival.scores and rival.part_steps), default=None
        )

    def _rivals(self, trial: Trial) -> list[Trial]:
        """The trials that it is ranked among, itself included."""
        return self.comparable_groups[self._setting_of(trial).scoring_conditions]

    def _setting_of(self, trial: Trial) -> _Setting:
        return self._settings[identity(trial.point)]

    def fail_what_cannot_start(self) -> None:
        """Runs before Ray starts. Some points of a grid may well not work, but if none does, that is bad input."""
        errors: dict[str, Exception] = {}
        waiting = [trial for trial in self.ledger.trials if trial.status == "open"]
        for key in dict.fromkeys(identity(trial.point) for trial in waiting):
            setting = self._settings[key]
            try:
                with self._search.layers(setting.point).blaming_origin():
                    resolved = resolve(setting.config, look_at_env(setting.config, RunScript), Machine(cores=1))
                    check_budget(resolved.config, resolved.plan, resolved.parts)
                setting.wants_gpu = resolved.wants_free_gpu
            except (InputError, EnvError) as error:
                errors[key] = error
        if len(errors) == len(self._settings):
            raise next(iter(errors.values()))
        for trial in waiting:
            if cause := errors.get(identity(trial.point)):
                trial.status = "failed"
                trial.error = str(cause)
        for cause in errors.values():
            log.warning("Some runs are left out: %s", cause)

    def train(self, runtime: Runtime, signals: Signals, stops_early: bool, beside_driver: bool) -> None:
        configs = [setting.config for setting in self._settings.values()]
        most_steps = max(config.stop.steps or 0 for config in configs)

        def lags_behind(trial: Trial, evaluation: Evaluation) -> bool:
            if not stops_early:
                return False
            rungs = len(trial.rung_scores)
            lags = early_stopping.lags_behind(trial, evaluation, self._rivals(trial), most_steps)
            if len(trial.rung_scores) > rungs:
                self.ledger.save()
            return lags

        wants_gpus = any(setting.wants_gpu for setting in self._settings.values())
        has_gpus = wants_gpus and _has_usable_gpus(runtime, beside_driver)
        joining = runtime.joining_variables()
        entries = [self._entry(trial, beside_driver, has_gpus, joining) for trial in self.unscored]
        Pool(runtime, signals, configs[0].ray.wait_seconds, lags_behind, self._record).run(entries)

    def _entry(self, trial: Trial, beside_driver: bool, has_gpus: bool, joining: dict[str, str]) -> Entry:
        setting = self._setting_of(trial)
        config = setting.config
        location = self.ledger.location(trial.folder)
        layers = self._search.layers(setting.point)
        layers.add({"seed": trial.seed, "output": location}, "command line")
        names = [name for text in config.references.values() for name in REFERENCE.findall(text)]
        variables = {name: os.environ[name] for name in names}
        resources = {"CPU": 1.0}
        most_cores = None
        # Runs side by side use the cores better than the actors of one.
        if config.runtime == "local" or "runtime" not in config.model_fields_set:
            layers.add({"runtime": "local"}, "command line")
            layers.add({"ray": RaySettings().model_dump()}, "command line")  # that section was for the sweep
            most_cores = config.learner.threads or 1
            resources["CPU"] = most_cores
            if gpus := reserved_gpus(config):
                resources["GPU"] = gpus
            elif config.learner.device.startswith("cuda") or (has_gpus and setting.wants_gpu):
                resources["GPU"] = 1.0
            else:
                variables["CUDA_VISIBLE_DEVICES"] = ""
        else:
            layers.add({"runtime": "ray"}, "command line")
            variables |= joining
        job = Job(
            location=location,
            layers=layers,
            trains=trial.status == "open",
            episodes=self._episodes,
            most_cores=most_cores,
            directory=None if plugins.in_job_copy() else os.getcwd(),
        )
        if part_steps := self._shortest_part(trial):
            counts = [len(rival.scores) for rival in self._rivals(trial) if rival.scores]
            job = job._replace(part_steps=part_steps, part_count=min(counts))
        return Entry(
            trial=trial,
            job=job,
            placement=Placement(resources, threads=int(resources["CPU"]), beside_driver=beside_driver),
            variables=variables,
            patience_seconds=config.start_seconds + config.faults.timeout_seconds,
            most_retries=config.faults.max_restarts,
        )

    def _record(self, trial: Trial, outcome: TrialOutcome) -> None:
        trial.error = redacted(outcome.error)
        trial.scores = []
        trial.run_calls = outcome.run_calls or trial.run_calls
        trial.ranking_calls += outcome.ranking_calls
        if (card := outcome.scorecard) is not None:
            trial.scores = card.scores
            trial.groups = card.groups
            trial.were_identical = card.were_identical
            trial.failed_games = [number for number, episode in enumerate(card.episodes) if episode.failure]
            trial.limits = card.compliance.status.value
            trial.breaches = card.compliance.breaches
            trial.unit = outcome.unit
            trial.part_steps = outcome.part_steps
            trial.asked_episodes = self._episodes
        if outcome.was_kept_out:
            log.warning("%s is left for later: %s", trial.folder, trial.error)
        elif outcome.error:
            trial.status = "failed"
            log.warning("%s failed: %s", trial.folder, outcome.error)
        else:
            if trial.status == "open" and outcome.stopped_early:
                trial.status = "stopped early"
            elif trial.status == "open":
                trial.status = "finished"
            log.info("%s %s", trial.folder, trial.status)
        self.ledger.save()
