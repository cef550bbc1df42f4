"""What a run tells its user before it trains, and when it has ended."""

import math
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from raylearn.config.planning import ResolvedConfig
from raylearn.core import plugins
from raylearn.core.interfaces import State
from raylearn.core.logging import log, number
from raylearn.envs.agents.settings import short_name
from raylearn.envs.atari import describe_atari
from raylearn.learning.demonstrations import FUNCTION_STEPS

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
        ways = len(resolved.plan.task.model.head.sampling_choices) if evaluation.sample is None else 1
        episode_steps = min(evaluation.played_steps, resolved.longest_episode_steps or math.inf)
        each = ways * evaluation.episodes * episode_steps  # the most that an evaluation takes, unconfirmed
        before = config.demonstrations.has_rule * ((config.demonstrations.steps or FUNCTION_STEPS) + each)
        beside = (
            math.ceil(steps / evaluation.every_steps) + evaluation.early + (config.demonstrations.source is not None)
        ) * each
        training = steps / at_once + beside if config.runtime == "local" else max(steps / at_once + each, beside)
        duration = timedelta(seconds=round(min((before + training) * step_seconds, 1e12)))
        calls = f"{steps:,} steps of training and about {round(before + beside):,} for teaching and evaluation"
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


def closing_words(summary: dict[str, Any], location: str, advice: Mapping[str, str], is_local: bool) -> str:
    lines = [
        f"{_ENDINGS[summary['stopped_by']]} after {summary['steps']:,} steps and {summary['updates']:,} updates, "
        f"in {summary['train_seconds']:.1f} s of training and {summary['startup_seconds']:.1f} s of start-up."
    ]
    by_purpose = ", ".join(f"{purpose.replace('_', ' ')} {count:,}" for purpose, count in summary["calls"].items())
    lines.append(f"Simulator calls: {summary['simulator_calls']:,} ({by_purpose}).")
    if summary["best_score"] is not None and summary["updates"]:
        way = "sampling its actions" if summary["best_samples"] else "acting greedily"
        way += f", on only the first {steps:,} steps of episodes" if (steps := summary["best_part_steps"]) else ""
        if names := summary.get("opponents"):
            way += f", against {' and '.join(short_name(name, names) for name in names)}"
        way += ", within the limits" * summary.get("limits_kept", False)
        lines.append(f"Best evaluation: {number(summary['best_score'])}, at step {summary['best_steps']:,}, {way}.")
    if summary.get("lead_over_rule", -1) >= 0:
        lead, score = number(summary["lead_over_rule"]), number(summary["rule_score"])
        where = f"On the episodes that every evaluation plays, where the rule scores {score}"
        lines.append(f"{where}, that checkpoint is {lead} ahead of the rule.")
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
        nearest = f"The one saved as best is only the nearest: {'; '.join(summary['breaches'])}"
        nearest = nearest if summary["breaches"] else "None could be scored"
        warnings.append(f"No checkpoint kept the limits of evaluation.require. {nearest}")
    if summary.get("lead_over_rule", 0) < 0:
        lag, score = number(-summary["lead_over_rule"]), number(summary["rule_score"])
        behind = f"The best checkpoint is {lag} behind the rule, which scores {score} on the same episodes"
        warnings.append(behind + " but breaks the limits there" * (summary.get("rule_limits_kept") is False))
    return warnings
