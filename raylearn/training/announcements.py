"""What a run tells its user before it trains, and when it has ended."""

import math
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from raylearn.core.logging import log, number
from raylearn.envs.agents.settings import short_name
from raylearn.envs.atari import describe_atari
from raylearn.evaluation.budget import SHARE_BEFORE_END
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.intervals import interval_in_words
from raylearn.learning.demonstrations import FUNCTION_STEPS
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import State
from raylearn.settings import plugins
from raylearn.training.logbook import Times

_ENDINGS = {
    "steps": "Reached stop.steps",
    "seconds": "Reached stop.seconds",
    "score": "Reached stop.score",
    "callback": "A callback stopped the run",
    "signal": "A signal stopped the run",
}
_SATURATED = 0.6
_WORKER_ADVICE = "raise rollout.workers if cores are free, or make the env faster"
_LOCAL_WORKER_ADVICE = "make the env faster, or run several rollout.workers with runtime=ray"


def announce_cost(resolved: ResolvedConfig, saved: State | None) -> None:
    """On a costly env: how long the run will take, and whether its evaluations see whole episodes."""
    config, rollout = resolved.config, resolved.config.rollout
    step_seconds, stop, evaluation = config.env.step_seconds or 0.0, config.stop, config.evaluation
    if config.env.is_costly and stop.steps is None and stop.seconds is None:
        log.info("A step takes %g s, and the run has no end but stop.score", step_seconds)
    elif config.env.is_costly:
        steps = max(0, (stop.steps or math.inf) - (saved["steps"] if saved else 0))
        at_once = (1 if config.runtime == "local" else rollout.workers) * resolved.plan.task.env_options.processes
        steps = round(min(steps, at_once * (stop.seconds or math.inf) / step_seconds))
        before = config.demonstrations.has_rule * (config.demonstrations.steps or FUNCTION_STEPS)
        ways = len(evaluation.ways_of_acting(resolved.plan.task.model.head))
        each = ways * evaluation.episodes * min(evaluation.played_steps, resolved.longest_episode_steps or math.inf)
        beside = max(0.0, evaluation.budget_share * steps - before) if evaluation.episodes else 0.0
        if evaluation.fixed_schedule:
            beside += (math.ceil(steps / evaluation.every_steps) + evaluation.early + 1) * each
        closing = (1 - SHARE_BEFORE_END) * beside
        training = steps / at_once + beside if config.runtime == "local" else max(steps / at_once + closing, beside)
        duration = timedelta(seconds=round(min((before + training) * step_seconds, 1e12)))
        calls = f"{steps:,} steps of training and up to {round(before + beside):,} for teaching and evaluation"
        log.info(
            "At %g s a step, %s will take about %s, apart from the time for learning", step_seconds, calls, duration
        )
    if evaluation.episodes and (evaluation.part_steps or math.inf) < (resolved.longest_episode_steps or math.inf):
        log.info(
            "Evaluations play only the first %s steps of each episode (evaluation.part_steps)",
            f"{evaluation.part_steps:,}",
        )


def announce_start(resolved: ResolvedConfig, saved: State | None, path: str) -> None:
    task = resolved.plan.task
    log.info(
        "%s %s on %s. Workers: %d. Envs for each: %d. Updates run in: %s.",
        f"Resuming from step {saved['steps']:,}:" if saved else "Training",
        plugins.name_of(resolved.config.algorithm),
        task.env.name,
        task.rollout.workers,
        task.rollout.envs_per_worker,
        "compiled kernels" if path == "compiled" else path,
    )
    if task.env.is_atari:
        log.info(describe_atari(task.env.settings))
    for notice in resolved.notices:
        log.info("%s", notice)
    if resolved.plan.learner.device == "auto" and "cuda" not in path:
        log.warning("The learner was given a GPU that its PyTorch cannot use, so it trains on the CPU")


def _advice(summary: dict[str, Any], advice: Mapping[str, str], is_local: bool) -> list[str]:
    """None where the shares would mislead: in a very short run, or one that was held up by a fault."""
    busy = summary["busy"]
    advice = {"worker": _LOCAL_WORKER_ADVICE if is_local else _WORKER_ADVICE, **advice}
    role = max((role for role in busy if role in advice), key=busy.get)
    if summary["train_seconds"] < 1 or summary["restarts"]:
        return []
    named = [f"Bottleneck: the {role}; {advice[role]}."]
    if is_local:  # the roles take turns, so the one with most of the time is the limit
        return named if busy[role] > 0.5 else []
    if busy[role] < _SATURATED:
        return [f"Bottleneck: no one role, but the cores or the calls between roles; {advice['calls']}."]
    return named


def _times_in_words(times: Times) -> str:
    parts = {
        "start-up": times.startup_seconds,
        "training": times.train_seconds,
        "closing evaluations": times.closing_evaluation_seconds,
    }
    parts["saving and shutting down"] = max(0.0, times.total_seconds - sum(parts.values()))
    by_purpose = ", ".join(f"{purpose} {seconds:.1f}" for purpose, seconds in parts.items())
    return f"Time: {times.total_seconds:.1f} s ({by_purpose})."


def _best_in_words(summary: dict[str, Any]) -> list[str]:
    way = "sampling its actions" if summary["best_samples"] else "acting greedily"
    lines = [f"Best checkpoint: that of step {summary['best_steps']:,}, {way}."]
    if summary["best_score"] is None:
        return lines
    count = summary["best_episodes"]
    played = f"{count:,} fresh episodes" if count > 1 else "a single fresh episode"
    if summary["best_episodes_identical"]:
        played = f"{count:,} identical episodes"
    if steps := summary["best_part_steps"]:
        played = f"only the first {steps:,} steps of {played}"
    if names := summary.get("opponents"):
        played += f" against {' and '.join(short_name(name, names) for name in names)}"
    interval = summary["best_score_interval"]
    spread = ", which all scored the same" if interval and interval[0] == interval[1] else interval_in_words(interval)
    lines.append(f"Score: {number(summary['best_score'])} on {played}{spread}.")
    if "limits" in summary:
        lines.append(f"Limits: {summary['limits']}.")
    if "lead_over_rule" in summary:
        lines.append(_lead_in_words(summary))
    return lines


def _lead_in_words(summary: dict[str, Any]) -> str:
    count, interval = summary["rule_episodes"], summary["lead_over_rule_interval"]
    played = "the same episodes" if count == summary["best_episodes"] else f"the first {count:,} of those episodes"
    words = f"Lead over the rule: {number(summary['lead_over_rule'])}{interval_in_words(interval)}"
    if interval is not None and interval[0] < 0 < interval[1]:
        words += ", which is too close to call"
    words += f". The rule scores {number(summary['rule_score'])} on {played}"
    if "rule_limits" in summary:
        words += f", and its limits are {summary['rule_limits']}"
    return f"{words}."


def closing_words(
    summary: dict[str, Any], times: Times, location: str, advice: Mapping[str, str], is_local: bool
) -> str:
    by_purpose = ", ".join(f"{purpose.replace('_', ' ')} {count:,}" for purpose, count in summary["calls"].items())
    lines = [
        f"{_ENDINGS[summary['stopped_by']]} after {summary['steps']:,} steps and {summary['updates']:,} updates, "
        f"in {summary['train_seconds']:.1f} s of training.",
        _times_in_words(times),
        f"Simulator calls: {summary['simulator_calls']:,} ({by_purpose}).",
    ]
    if summary["best_steps"] is not None:
        lines += _best_in_words(summary)
    busy = summary["busy"]
    lines.append(
        "Share of the time that each role was busy: "
        + ", ".join(f"{role} {share:.0%}" for role, share in busy.items())
        + "."
    )
    lines += _advice(summary, advice, is_local)
    run = shlex.quote(location)
    limits = {"steps": 2 * summary["steps"], "seconds": math.ceil(2 * summary["train_seconds"]), "score": "null"}
    more = f" stop.{reason}={limits[reason]}" if (reason := summary["stopped_by"]) in limits else ""
    lines += [
        f"Evaluate: python -m raylearn.evaluate {run}",
        f"Resume:   python -m raylearn.train --resume {run}{more}",
    ]
    return "\n".join(lines)


def closing_warnings(summary: dict[str, Any]) -> list[str]:
    warnings = []
    if summary.get("limits_kept") is False:
        claim = "breaks" if summary["limits"] == Status.BROKEN else "is not shown to keep"
        findings = "; ".join(summary["breaches"]) or "it has not played fresh episodes"
        warnings.append(f"The best checkpoint {claim} the limits of evaluation.require: {findings}")
    lead, interval = summary.get("lead_over_rule", 0), summary.get("lead_over_rule_interval")
    is_clear = interval[1] < 0 if interval else summary.get("best_episodes_identical")
    if lead < 0 and is_clear:
        behind = f"The best checkpoint is {number(-lead)} behind the rule"
        warnings.append(behind + ", but that breaks the limits" * (summary.get("rule_limits") == Status.BROKEN))
    return warnings
