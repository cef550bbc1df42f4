"""Putting a report together."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from raylearn.config import yaml_reader
from raylearn.core.errors import InputError, import_extra
from raylearn.core.logging import log, number
from raylearn.envs.settings import NO_ENV
from raylearn.models.spec import ModelSpec
from raylearn.policy.description import policies_of
from raylearn.policy.familiarity import Familiarity
from raylearn.policy.run_player import StoredPolicy
from raylearn.policy.scoring import Stage
from raylearn.process.machine import keeping_directory
from raylearn.records.messages import State
from raylearn.reporting import history, play
from raylearn.reporting.page import Page, Section, Statement, Table, public
from raylearn.reporting.verdict import add_verdict
from raylearn.settings.plugins import name_of
from raylearn.store.rows import Row
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import require_writable, write_atomically

_MOST_RANGES = 30


class Request(NamedTuple):
    run: str
    against: str | None = None
    variations: Sequence[str] = ()
    """Each is KEY=A,B."""
    overrides: Sequence[str] = ()
    episodes: int | None = None
    has_trees: bool = True


@keeping_directory()
def write_report(request: Request, output: Path | None = None) -> Path:
    for module in ("jinja2", "matplotlib", *["sklearn"] * request.has_trees):
        import_extra(module, "report", "A report")
    cases = _cases(request.variations)
    given = RunFolder(request.run)
    ranking = _ranking_of(given)
    folder = RunFolder.existing(f"{given.location}/{ranking[0].rows[0][-1]}" if ranking else request.run)
    if output is None:
        output = given.location / "report.html" if isinstance(given.location, Path) else Path("report.html")
    require_writable(output)
    target = output.absolute()
    page = _Report(request, folder, cases).page()
    if ranking:
        words = "This report is on the first run. It was chosen among all these, so its score here may flatter it."
        page.sections.insert(-1, Section("The sweep", [words], tables=ranking))
    write_atomically(target, page.html().encode())
    return output


def _ranking_of(folder: RunFolder) -> list[Table]:
    """It is empty unless the folder is a sweep's."""
    if folder.read("sweep.json") is None:
        return []
    if folder.read("best.yaml") is None:
        raise InputError(f"the sweep in {folder.public_location} has named no best run; report on one of its runs")
    return history.ranking_tables((folder.read("ranking.md") or b"").decode())


def _cases(variations: Sequence[str]) -> list[str]:
    """An override for each value."""
    cases = []
    for variation in variations:
        key, _, text = variation.partition("=")
        values = yaml_reader.parse(f"[{text}]", f"--vary {key}", key)
        if not key.startswith("env.") or not values:
            raise InputError(f"--vary: {variation!r} should be like env.kwargs.demand=0.8,1.2")
        cases += [f"{key}={json.dumps(value, ensure_ascii=False)}" for value in values]
    return cases


class _Report:
    def __init__(self, request: Request, folder: RunFolder, cases: Sequence[str]) -> None:
        self._request = request
        self._folder = folder
        self._cases = cases
        self._config = folder.layers().values
        self._checkpoint = folder.checkpoints.load("best")
        self._summary: Row = json.loads(folder.read("summary.json") or "{}")
        if self._summary.get("best_steps") not in (None, self._checkpoint["steps"]):  # the run has gone on since
            self._summary = {}
        self._has_env = self._config["env"]["id"] != NO_ENV

    def page(self) -> Page:
        request = self._request
        subject = self._config["env"]["id"] if self._has_env else self._config["logs"]["source"]
        page = Page(f"A policy for {subject if isinstance(subject, str) else 'your data'}")
        sections = [history.learning_section(self._folder, self._has_env)]
        if self._has_env or request.overrides:
            sections += self._play(page)
        else:
            self._add_verdict_of_logs(page)
        sections.append(self._ranges(page))
        command = ["python", "-m", "raylearn.report", "RUN", *request.overrides]
        for flag, values in (("--against", [request.against]), ("--vary", request.variations)):
            command += [word for value in values if value for word in (flag, value)]
        if request.episodes:
            command += ["--episodes", str(request.episodes)]
        line = shlex.join(map(public, command))
        sections.append(history.reproduction_section(self._config, self._checkpoint["steps"], self._summary, line))
        page.sections = [section for section in sections if section is not None]
        return page

    def _play(self, page: Page) -> list[Section | None]:
        request = self._request
        stage, *varied = (self._stage(*case) for case in [(), *zip(self._cases)])  # any fault shows before the episodes
        episodes = request.episodes or stage.usual_episodes
        log.info("Playing %s episodes", f"{episodes:,}")
        scores = stage.scores(episodes)
        add_verdict(page, scores, self._summary)
        sections = [play.episodes_section(scores), play.trace_section(stage)]
        if varied:
            by_case = {case.removeprefix("env.kwargs."): own.scores(episodes) for case, own in zip(self._cases, varied)}
            sections.append(play.variations_section(by_case))
            if lost := [case for case, own in by_case.items() if play.loses(own)]:
                page.findings.append(f"It is behind or breaks a limit with {', and with '.join(lost)}.")
            page.caveats.append(f"Only {len(by_case)} changes of the conditions were tried, one at a time.")
        else:
            page.caveats.append("No other conditions were tried than those that the simulator was set to.")
        if request.has_trees:
            sections.append(play.trees_section(stage, scores))
        return sections

    def _stage(self, *case: str) -> Stage:
        rival = self._request.against
        teacher = (self._config.get("demonstrations") or {}).get("source")
        if rival is None and isinstance(teacher, str) and ":" in teacher:
            can_be_loaded = (
                teacher != name_of(StoredPolicy) and not teacher.startswith("__main__:") and "<" not in teacher
            )
            rival = teacher if can_be_loaded else None
        return Stage(self._folder, overrides=[*self._request.overrides, *case], rivals=[rival] if rival else [])

    def _add_verdict_of_logs(self, page: Page) -> None:
        request = self._request
        if request.against or request.variations or request.episodes:
            raise InputError("this run learned from logs alone, so playing it needs a simulator: add env.id=...")
        if "log_verdict" not in self._summary:
            raise InputError("this run has no verdict yet; let it finish, or resume it")
        low, high = self._summary["estimated_lead_interval"] or (0, 0)
        page.headline = Statement(
            "The logs do not show the policy to be better or worse than their controller.", "open"
        )
        if low > 0:
            page.headline = Statement(
                "By an estimate from the logs, the policy does better than their controller.", "good"
            )
        if high < 0:
            page.headline = Statement(
                "By an estimate from the logs, the policy does worse than their controller.", "bad"
            )
        page.findings += [
            "A clone is a model that has learned to act as the controller did.",
            *self._summary["log_verdict"],
        ]
        page.caveats += [
            "The policy has never acted, neither in the plant nor in a simulator.",
            "The estimate is for the situations that the controller got into. The policy may get into others.",
        ]

    def _ranges(self, page: Page) -> Section | None:
        entries = [entry for policy in policies_of(self._checkpoint) for entry in _ranges_of(policy)]
        if not entries:
            page.caveats.append("The policy has no record of its inputs' ranges, so it cannot notice a faulty sensor.")
            return None
        page.caveats.append(
            "Far outside the ranges listed below, as with a faulty sensor, its actions may make no sense."
        )
        words = (
            "Categories are not listed. Beyond these by over half their width, the loaded policy warns or falls back."
        )
        if len(entries) > _MOST_RANGES:
            words += f" These are the first {_MOST_RANGES} of {len(entries):,} inputs."
        table = Table(["input", "lowest", "highest"], entries[:_MOST_RANGES])
        return Section("The inputs that it knows", [words], tables=[table])


def _ranges_of(policy: State) -> list[list[str]]:
    prefix = f"{policy['policy']}: " if policy["policy"] else ""
    leaves = Familiarity(ModelSpec.from_json(policy["model"]), policy).leaves
    return [[prefix + name, number(lowest), number(highest)] for own in leaves for name, lowest, highest in own.entries]
