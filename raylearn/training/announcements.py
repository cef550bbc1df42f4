"""What a run tells its user before it trains, and when it has ended."""

import math
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from raylearn.core.logging import log, number
from raylearn.envs.atari import describe_atari
from raylearn.evaluation.budget import SHARE_BEFORE_END
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.intervals import interval_in_words
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import State
from raylearn.settings import plugins
from raylearn.training.game_metrics import opponents_in_words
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
    config = resolved.config
    evaluation = config.evaluation
    if config.env.is_costly:
        if config.stop.steps is None and config.stop.seconds is None:
            log.info("A step takes %g s, and the run has no end but stop.score", config.env.step_seconds or 0.0)
        else:
            _announce_duration(resolved, saved)
    if evaluation.episodes and (evaluation.part_steps or math.inf) < (resolved.longest_episode_steps or math.inf):
        log.info(
            "Evaluations play only the first %s steps of each episode (evaluation.part_steps)",
            f"{evaluation.part_steps:,}",
        )


def _announce_duration(resolved: ResolvedConfig, saved: State | None) -> None:
    config = resolved.config
    step_seconds = config.env.step_seconds or 0.0
    steps_at_once = resolved.plan.task.env_options.processes
    if config.runtime != "local":
        steps_at_once *= config.rollout.workers
    steps_left = config.stop.steps or math.inf
    if saved:
        steps_left = max(0, steps_left - saved["steps"])
    steps = round(min(steps_left, steps_at_once * (config.stop.seconds or math.inf) / step_seconds))
    teaching_calls = 0
    if config.demonstrations.has_rule:
        teaching_calls = config.demonstrations.rule_steps
    evaluation_calls = _evaluation_calls(resolved, steps, teaching_calls)
    if config.runtime == "local":
        awaited_calls = steps / steps_at_once + evaluation_calls
    else:  # the evaluator plays beside the workers, apart from its closing episodes
        closing_calls = (1 - SHARE_BEFORE_END) * evaluation_calls
        awaited_calls = max(steps / steps_at_once + closing_calls, evaluation_calls)
    duration = timedelta(seconds=round(min((teaching_calls + awaited_calls) * step_seconds, 1e12)))
    further_calls = round(teaching_calls + evaluation_calls)
    calls = f"{steps:,} steps of training and up to {further_calls:,} for teaching and evaluation"
    log.info("At %g s a step, %s will take about %s, apart from the time for learning", step_seconds, calls, duration)


def _evaluation_calls(resolved: ResolvedConfig, steps: int, teaching_calls: int) -> float:
    """Returns the most that the evaluations of so many steps of training will take."""
    settings = resolved.config.evaluation
    calls = 0.0
    if settings.episodes:
        calls = max(0.0, settings.budget_share * steps - teaching_calls)
    if settings.fixed_schedule:
        ways = len(settings.ways_of_acting(resolved.plan.task.model.head))
        episode_steps = min(settings.played_steps, resolved.longest_episode_steps or math.inf)
        evaluations = math.ceil(steps / settings.every_steps) + settings.early + 1
        calls += evaluations * (ways * settings.episodes * episode_steps)
    return calls


def announce_start(resolved: ResolvedConfig, saved: State | None, path: str) -> None:
    """`path` says how the learner makes its updates."""
    task = resolved.plan.task
    opening = "Training"
    if saved:
        opening = f"Resuming from step {saved['steps']:,}:"
    if path == "compiled":
        path = "compiled kernels"
    logged = resolved.info.log
    if logged is not None and not resolved.config.has_env:
        counts = f"{logged.learned_steps:,} steps of {logged.name}, with {logged.held_out_steps:,} held out"
        log.info("%s on %s. The run's own steps are updates, which run in: %s.", opening, counts, path)
        return
    log.info(
        "%s %s on %s. Workers: %d. Envs for each: %d. Updates run in: %s.",
        opening,
        plugins.name_of(resolved.config.algorithm),
        task.env.name,
        task.rollout.workers,
        task.rollout.envs_per_worker,
        path,
    )
    if task.env.is_atari:
        log.info(describe_atari(task.env.settings))
    for notice in resolved.notices:
        log.info("%s", notice)
    if resolved.plan.learner.device == "auto" and "cuda" not in path:
        log.warning("The learner was given a GPU that its PyTorch cannot use, so it trains on the CPU")


def _advice(summary: dict[str, Any], advice: Mapping[str, str], is_local: bool) -> list[str]:
    """Returns no lines where the shares would mislead: in a very short run, or one that was held up by a fault."""
    if summary["train_seconds"] < 1 or summary["restarts"]:
        return []
    worker_advice = _WORKER_ADVICE
    if is_local:
        worker_advice = _LOCAL_WORKER_ADVICE
    advice = {"worker": worker_advice, **advice}
    busy = summary["busy"]
    role = max((role for role in busy if role in advice), key=busy.get)
    if is_local and busy[role] <= 0.5:  # the roles take turns, so only one with most of the time is the limit
        return []
    if not is_local and busy[role] < _SATURATED:
        return [f"Bottleneck: no one role, but the cores or the calls between roles; {advice['calls']}."]
    return [f"Bottleneck: the {role}; {advice[role]}."]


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
    way = "acting greedily"
    if summary["best_samples"]:
        way = "sampling its actions"
    lines = [f"Best checkpoint: that of step {summary['best_steps']:,}, {way}."]
    if summary["best_score"] is None:
        return lines
    interval = summary["best_score_interval"]
    spread = interval_in_words(interval)
    if interval and interval[0] == interval[1]:
        spread = ", which all scored the same"
    lines.append(f"Score: {number(summary['best_score'])} on {_episodes_in_words(summary)}{spread}.")
    if "limits" in summary:
        lines.append(f"Limits: {summary['limits']}.")
        lines += [f"{words}." for words in summary.get("prices_in_words", ())]
    if "lead_over_rule" in summary:
        lines.append(_lead_in_words(summary))
    if summary.get("sparred_with_rule"):
        lines.append("The policy has trained against the rule, so beating it does not show how it does against others.")
    return lines


def _episodes_in_words(summary: dict[str, Any]) -> str:
    count = summary["best_episodes"]
    if summary["best_episodes_identical"]:
        played = f"{count:,} identical episodes"
    elif count > 1:
        played = f"{count:,} fresh episodes"
    else:
        played = "a single fresh episode"
    if steps := summary["best_part_steps"]:
        played = f"only the first {steps:,} steps of {played}"
    return played + opponents_in_words(summary)


def _lead_in_words(summary: dict[str, Any]) -> str:
    interval = summary["lead_over_rule_interval"]
    played = "the same episodes"
    if summary["rule_episodes"] != summary["best_episodes"]:
        played = f"the first {summary['rule_episodes']:,} of those episodes"
    words = f"Lead over the rule: {number(summary['lead_over_rule'])}{interval_in_words(interval)}"
    if interval is not None and interval[0] < 0 < interval[1]:
        words += ", which is too close to call"
    words += f". The rule scores {number(summary['rule_score'])} on {played}"
    if "rule_limits" in summary:
        words += f", and its limits are {summary['rule_limits']}"
    return f"{words}."


def closing_words(
    summary: dict[str, Any],
    times: Times,
    location: str,
    advice: Mapping[str, str],
    is_local: bool,
    has_env: bool = True,
) -> str:
    by_purpose = ", ".join(f"{purpose.replace('_', ' ')} {count:,}" for purpose, count in summary["calls"].items())
    lines = [
        f"{_ENDINGS[summary['stopped_by']]} after {summary['steps']:,} steps and {summary['updates']:,} updates, "
        f"in {summary['train_seconds']:.1f} s of training.",
        _times_in_words(times),
    ]
    run = shlex.quote(location)
    resume = f"Resume:   python -m raylearn.train --resume {run}{_override_to_go_on(summary)}"
    if not has_env:
        evaluate = f"Evaluate, if you have a simulator: python -m raylearn.evaluate {run} env.id=..."
        return "\n".join([*lines, *summary.get("log_verdict", ()), evaluate, resume])
    lines.append(f"Simulator calls: {summary['simulator_calls']:,} ({by_purpose}).")
    if summary["best_steps"] is not None:
        lines += _best_in_words(summary)
    shares = ", ".join(f"{role} {share:.0%}" for role, share in summary["busy"].items())
    lines.append(f"Share of the time that each role was busy: {shares}.")
    lines += _advice(summary, advice, is_local)
    lines += [f"Evaluate: python -m raylearn.evaluate {run}", resume]
    return "\n".join(lines)


def _override_to_go_on(summary: dict[str, Any]) -> str:
    """Without it, a resume would stop at once, at the limit that ended the run."""
    limits = {"steps": 2 * summary["steps"], "seconds": math.ceil(2 * summary["train_seconds"]), "score": "null"}
    reason = summary["stopped_by"]
    if reason not in limits:
        return ""
    return f" stop.{reason}={limits[reason]}"


def _is_clearly_behind_rule(summary: dict[str, Any]) -> bool:
    if not summary.get("lead_over_rule", 0) < 0:
        return False
    if interval := summary.get("lead_over_rule_interval"):
        return bool(interval[1] < 0)
    return bool(summary.get("best_episodes_identical"))


def closing_warnings(summary: dict[str, Any]) -> list[str]:
    warnings = []
    if summary.get("limits_kept") is False:
        claim = "is not shown to keep"
        if summary["limits"] == Status.BROKEN:
            claim = "breaks"
        findings = "; ".join(summary["breaches"]) or "it has not played fresh episodes"
        warnings.append(f"The best checkpoint {claim} the limits of evaluation.require: {findings}")
    if _is_clearly_behind_rule(summary):
        warning = f"The best checkpoint is {number(-summary['lead_over_rule'])} behind the rule"
        if summary.get("rule_limits") == Status.BROKEN:
            warning += ", but that breaks the limits"
        warnings.append(warning)
    return warnings
