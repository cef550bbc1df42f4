"""What a resume may change, and what of the run folder a change makes stale."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from raylearn.config.schema import Config
from raylearn.core.errors import InputError, SettingError
from raylearn.core.logging import log
from raylearn.exploration.base import Exploration, strategy_class
from raylearn.exploration.parameter_noise import ParameterNoise
from raylearn.exploration.per_worker_epsilon_greedy import PerWorkerEpsilonGreedy
from raylearn.exploration.wrapper import Wrapper
from raylearn.models.spec import ModelSpec
from raylearn.old_formats import may_be_same_setting, placed_best
from raylearn.planning.planner import ResolvedConfig
from raylearn.policy.description import policies_of
from raylearn.policy.fit import require_fitting_spaces, require_same_encoder, require_same_state
from raylearn.records.messages import State
from raylearn.settings.base import FIXED, REFILLS_REPLAY, RESETS_BEST
from raylearn.settings.serialization import decode, encode
from raylearn.settings.variables import fingerprints, substituted
from raylearn.store import tensor_file
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.rows import refuse_newer_format
from raylearn.store.run_folder import RunFolder

# These return the rewards as they are; any other may add a bonus.
_LEAVE_REWARDS = [kind.process_rollout for kind in (Exploration, Wrapper, ParameterNoise, PerWorkerEpsilonGreedy)]


NO_BEST: State = {
    "score": None,
    "steps": None,
    "samples": False,
    "limits": None,  # whether it keeps them, as a `Status`
    "breaches": [],
    "part_steps": None,  # where its episodes were cut, if they were
}


@dataclass
class ResumeState:
    """What a run starts with. Finding it out writes nothing."""

    saved: State | None = None
    best: State = field(default_factory=lambda: dict(NO_BEST))
    scoring_changes: int = 0
    """How often a resume has changed the env that scores are from. Checkpoints record it, so that a best one, which
    holds no env arguments, can be told from that of another env."""
    replay_is_stale: str = ""
    """Why the stored replay no longer fits. It is empty if the replay does."""
    best_is_stale: str = ""
    """Why the best checkpoint's score no longer counts. It is empty if the score does."""

    @property
    def steps(self) -> int:
        """The env steps that the run has behind it."""
        if not self.saved:
            return 0
        return self.saved["steps"]

    def losses(self, checkpoints: Checkpoints) -> list[str]:
        """Says what `clear_stale` would do."""
        losses = []
        if self.replay_is_stale and checkpoints.snapshots.newest():
            losses.append(f"A resume would delete the stored replay, because {self.replay_is_stale}")
        if self.best_is_stale:
            losses.append(
                f"A resume would set the best checkpoint aside and start afresh, because {self.best_is_stale}"
            )
        return losses

    def clear_stale(self, checkpoints: Checkpoints) -> None:
        if self.replay_is_stale and checkpoints.snapshots.newest():
            log.warning("Replay refills, because %s", self.replay_is_stale)
            checkpoints.snapshots.remove_all()
        if self.best_is_stale:
            path = checkpoints.set_best_aside(self.steps)
            log.warning(
                "The best checkpoint starts afresh, because %s. The old one is %s", self.best_is_stale, path.stem
            )


def inherit(folder: RunFolder, resolved: ResolvedConfig) -> ResumeState:
    """Raises InputError unless the run can go on with this config."""
    refuse_newer_format(folder.path)
    checkpoints = folder.checkpoints
    resume_state = ResumeState(checkpoints.latest())
    saved = resume_state.saved
    if saved is None:
        log.warning("The run has no checkpoint yet, so it starts from the beginning")
    else:
        _require_fit(saved, resolved)
        resume_state.scoring_changes = saved["scoring_changes"]
        if _changes(saved, resolved, RESETS_BEST):
            resume_state.scoring_changes += 1
        _reset_changed_exploration(saved, resolved)
        resume_state.replay_is_stale = _replay_staleness(saved, resolved)
        shards = checkpoints.snapshots.shards()
        if resolved.config.checkpoint.replay and shards and not resume_state.replay_is_stale:
            hint = "; with checkpoint.replay=false it can, and replay refills"
            _require_same("replay.shards", shards // len(resolved.plan.tasks), resolved.config.replay.shards, hint)
    if checkpoints.best_path.exists():
        _inherit_best(resume_state, folder, resolved)
    return resume_state


def _reset_changed_exploration(saved: State, resolved: ResolvedConfig) -> None:
    if _strategy_shape(saved["config"]["exploration"]) != _strategy_shape(resolved.stored_config["exploration"]):
        log.warning("The exploration strategy has changed, so the new one starts afresh")
        saved["workers"] = {}
        for learner in saved["learners"]:
            learner["exploration"] = None


def _replay_staleness(saved: State, resolved: ResolvedConfig) -> str:
    if _reward_changers(saved["config"]["exploration"]) != _reward_changers(resolved.stored_config["exploration"]):
        return "the exploration's bonus has changed"
    return _changes(saved, resolved, REFILLS_REPLAY)


def _require_fit(saved: State, resolved: ResolvedConfig) -> None:
    before, now = saved["config"], resolved.stored_config
    _require_same("algorithm", before["algorithm"], now["algorithm"])
    _require_same("model.encoder", bool(before["model"]["encoder"]), bool(now["model"]["encoder"]))
    for key in resolved.marked_keys[FIXED]:
        section, name = key.split(".")
        if _has_changed(before, now, section, name):
            _require_same(key, _stored_value(before, section, name), now[section][name])
        if _has_other_variables(saved, resolved, key):
            raise SettingError(key, "cannot change when resuming, and its environment variable has another value")
    policies = policies_of(saved)
    tasks = resolved.plan.tasks
    _require_same("agents.policies", [own["policy"] for own in policies], [task.policy for task in tasks])
    for own, model in zip(policies, (task.model for task in tasks)):
        trained = ModelSpec.from_json(own["model"])
        _require_same("algorithm", repr(trained.head), repr(model.head), "; that is its model's head")
        require_fitting_spaces(trained, model, at_any_size=False)  # stored transitions have a flag for each action
        require_same_state(trained, model)
        if model.settings.encoder:
            require_same_encoder(own, model)


def _inherit_best(resume_state: ResumeState, folder: RunFolder, resolved: ResolvedConfig) -> None:
    try:
        best = tensor_file.load(folder.checkpoints.best_path)
    except tensor_file.DamagedFileError:
        best = {}
    if "score" not in best:
        resume_state.best_is_stale = "that file is damaged, or has no score"
    elif resume_state.saved is None:
        resume_state.best_is_stale = "the run starts from the beginning"
    else:
        resume_state.best_is_stale = _best_staleness(best, resume_state.saved, resolved)
    if not resume_state.best_is_stale:
        resume_state.best = {key: best[key] for key in resume_state.best}


def _best_staleness(best: State, saved: State, resolved: ResolvedConfig) -> str:
    scoring_changes, scored_under = placed_best(best, saved)
    if scoring_changes != saved["scoring_changes"]:
        return "it was scored on another env than the latest checkpoint's"
    return _changes(scored_under, resolved, RESETS_BEST)


def _changes(checkpoint: State, resolved: ResolvedConfig, mark: str) -> str:
    """Says which of the settings with this mark have changed. The text is empty if none has."""
    before, now = checkpoint["config"], resolved.stored_config
    changed = []
    for key in resolved.marked_keys[mark]:
        section, name = key.split(".")
        if _has_changed(before, now, section, name) or _has_other_variables(checkpoint, resolved, key):
            changed.append(key)
    if not changed:
        return ""
    return f"{' and '.join(changed)} changed"


def _has_other_variables(checkpoint: State, resolved: ResolvedConfig, key: str) -> bool:
    """Whether the setting is written the same, but a variable in it has another value."""
    section, name = key.split(".")
    old, new = (config.get(section, {}).get(name) for config in (checkpoint["config"], resolved.stored_config))
    old_fingerprint = checkpoint["variables"].get(key)
    return old == new and old_fingerprint not in (None, fingerprints(resolved.config.references).get(key))


def _has_changed(before: State, now: State, section: str, name: str) -> bool:
    if name not in now.get(section, {}):
        return False
    old, new = _stored_value(before, section, name), now[section][name]
    return not _is_same(old, new) and not may_be_same_setting(before, old, new)


def _stored_value(config: State, section: str, name: str) -> Any:
    """A setting that the config does not hold has its default."""
    if name in config.get(section, {}) or section not in Config.sections():
        return config.get(section, {}).get(name)
    return Config.sections()[section].model_fields[name].default


def _is_same(before: Any, now: Any) -> bool:
    """A class of the training script may come back under the name of its file."""
    if isinstance(before, str) and isinstance(now, str) and "__main__:" in before + now:
        return before.rpartition(":")[2] == now.rpartition(":")[2]
    if repr(before) == repr(now):  # which also holds for NaN
        return True
    with suppress(SettingError):  # a variable that is no longer set
        return bool(encode(decode(substituted(before))) == encode(decode(substituted(now))))
    return False


def _require_same(key: str, before: Any, now: Any, hint: str = "") -> None:
    if not _is_same(before, now):
        raise SettingError(key, f"cannot change from {before} to {now} when resuming{hint}")


def _strategy_shape(exploration: dict[str, Any] | None) -> Any:
    """`width` is RND's, which shapes its saved networks."""
    if not exploration:
        return exploration
    return (exploration["type"], exploration.get("width"), _strategy_shape(exploration.get("inner")))


def _reward_changers(exploration: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The settings of the strategies whose bonuses replay stores."""
    if not exploration:
        return []
    own = []
    with suppress(InputError):  # an earlier strategy of the user's may be gone
        if strategy_class(exploration["type"]).process_rollout not in _LEAVE_REWARDS:
            own = [{key: value for key, value in exploration.items() if key not in ("inner", "framework")}]
    return own + _reward_changers(exploration.get("inner"))
