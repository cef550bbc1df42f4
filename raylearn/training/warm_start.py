"""Beginning a run with what another has learned, or a teacher knows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raylearn.config.layers import Layers
from raylearn.config.schema import Config
from raylearn.config.stored import storable
from raylearn.core.errors import InputError, SettingError, blaming
from raylearn.core.logging import log
from raylearn.evaluation.limits import Sighting
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.learner import InitialState, start_of
from raylearn.learning.normalizers import for_warm_start
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.planning.planner import ResolvedConfig
from raylearn.policy.description import has_agents, learned_from_logs, policies_of
from raylearn.policy.fit import require_fitting_spaces, require_same_encoder, require_same_state
from raylearn.process.machine import limited_threads
from raylearn.records.messages import State
from raylearn.rollout.task import Task
from raylearn.settings.base import FIXED
from raylearn.settings.serialization import decode
from raylearn.spaces.actions import SquashedBox
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.run_folder import CONFIG, RunFolder
from raylearn.store.tensor_file import SUFFIX
from raylearn.training.recording import record
from raylearn.trial.info import EnvInfo

INHERITED_ENV_KEYS = ("frame_stack", "previous_action", "previous_reward")
_ENV_IDENTITY_KEYS = ("id", "kwargs", "wrappers")


@dataclass(frozen=True)
class WarmStart:
    """The checkpoint that `init_from` names. It is only read."""

    name: str
    checkpoint: State
    config: State

    @staticmethod
    def open(location: str) -> "WarmStart":
        with blaming("init_from"):
            folder, checkpoint = _find_checkpoint(location)
            config = checkpoint["config"]
            if "format_version" not in config and folder:  # a best checkpoint holds little of it
                config = folder.layers().values
        return WarmStart(location, checkpoint, config)

    def beneath(self, given: Layers) -> Layers:
        """Returns the settings that the weights need, under those that the user gave."""
        if learned_from_logs(self.checkpoint):
            cause = "learned from logs. It can only be the teacher of a run with an env and no other demonstrations"
            raise InputError(f"init_from: {self.name} {cause}")
        first = ModelSpec.from_json(self.checkpoint["policies"][0]["model"])
        stored_env = self.config.get("env", {})
        values: State = {
            "model": self._model_settings(),
            "env": {key: value for key, value in stored_env.items() if key in INHERITED_ENV_KEYS},
        }
        if has_agents(self.checkpoint):  # one agent's ranges come from `with_its_ranges`
            values["env"]["action_range"] = first.action_range
            if len(self.checkpoint["policies"]) > 1:
                values["env"]["action_range"] = stored_env.get("action_range")
            values["agents"] = {"tell_side": any(own["sides"] for own in self.checkpoint["policies"])}
            if first.state_size:
                values["agents"]["critic_state"] = True
        algorithm = self.config.get("algorithm")
        if algorithm:
            values["algorithm"] = algorithm
        section = first.head.section
        keeps_algorithm = given.values.get("algorithm", algorithm) == algorithm
        if section and keeps_algorithm and (algorithm == section or section in self.config):
            values[section] = first.head.as_settings()
        if not self._scales_returns:
            values["learner"] = {"normalize_returns": False}
        return Layers().add(values, f"init_from {self.name}").add_layers(given)

    def _model_settings(self) -> State:
        """Each policy has only the settings for the kinds of input that it has, so theirs are joined."""
        stored = [own["model"] for own in self.checkpoint["policies"]]
        specs = list(map(ModelSpec.from_json, stored))
        model = {}
        for name in (*ModelSettings.marked(FIXED), "encoder"):
            values = [getattr(spec.settings, name) for spec in specs]
            model[name] = next(filter(None, values), values[-1])
        if model["images"]:
            model["images"] = list(dict.fromkeys(name for spec in specs for name in spec.settings.images or ()))
        model["encoder_kwargs"] = decode(stored[0]["settings"]["encoder_kwargs"])  # with variables by their names
        return {name: value for name, value in model.items() if f"model.{name}" not in specs[0].head.unused_settings}

    def with_its_ranges(self, written: Config, info: EnvInfo) -> EnvInfo:
        """Offers the ranges that the policy's actions had, unless the user has stated others. They are taken as they
        are in the same env. In any other, or if the user asks for `auto`, they first have to prove useful."""
        trained = ModelSpec.from_json(self.checkpoint["policies"][0]["model"])
        if written.env.action_range != "auto" or info.teams is not None:
            return info
        (ranges,) = info.ranges
        if trained.actions.reals != len(ranges.is_open):  # `require_fit` will name the spaces
            return info
        before, now = self.config.get("env", {}), storable(written.model_dump(), written)["env"]
        is_same_env = all(before.get(key) == now[key] for key in _ENV_IDENTITY_KEYS)
        ranges = ranges.from_warm_start(
            trained.action_range,
            are_limits=isinstance(trained.actions.model_space, SquashedBox),
            is_same_env=is_same_env and "action_range" not in written.env.model_fields_set,
        )
        return replace(info, ranges=[ranges])

    def require_fit(self, resolved: ResolvedConfig) -> None:
        for task in resolved.plan.tasks:
            self._require_fit(self.policy_for(task), task.model, resolved)

    def policy_for(self, task: Task) -> State:
        """Returns the stored policy of the same name, or else that of one of the task's agents, or the only one."""
        policies = policies_of(self.checkpoint)
        found = [own for own in policies if own["policy"] == task.policy]
        if not found:
            found = [own for own in policies if set(own["agents"]) & set(task.agents)]
        if not found:
            found = policies
        if len(found) > 1:
            raise SettingError("init_from", f"{self.name} has several policies, and no one of them is {task.policy!r}")
        return found[0]

    def _require_fit(self, policy: State, offered: ModelSpec, resolved: ResolvedConfig) -> None:
        trained = ModelSpec.from_json(policy["model"])
        if trained.head.section != offered.head.section:
            own = self.config.get("algorithm", "another algorithm")
            raise SettingError(
                "algorithm", f"{resolved.plan.algorithm_name} cannot use the weights of {own} in {self.name}"
            )
        for key, value in trained.head.as_settings().items():
            self._require_same(f"{trained.head.section}.{key}", value, offered.head.as_settings()[key])
        for name in ModelSettings.marked(FIXED):
            if name != "encoder_kwargs" and f"model.{name}" not in trained.head.unused_settings:
                self._require_same(f"model.{name}", getattr(trained.settings, name), getattr(offered.settings, name))
        self._require_same("model.encoder", bool(trained.settings.encoder), bool(offered.settings.encoder))
        self._require_same("learner.normalize_returns", self._scales_returns, resolved.config.learner.normalize_returns)
        require_fitting_spaces(trained, offered)
        require_same_state(trained, offered)
        if offered.settings.encoder:
            require_same_encoder(policy, offered)

    @property
    def _scales_returns(self) -> bool:
        return bool(self.checkpoint["learners"][0]["returns"]["count"])

    def _require_same(self, key: str, before: object, now: object) -> None:
        if before != now:
            raise SettingError(key, f"is {now}, but the weights in {self.name} need {before}")


def _find_checkpoint(location: str) -> tuple[RunFolder | None, State]:
    """`location` is a checkpoint's file, a run, or `RUN/checkpoints/NAME`. A file need not be in a run's folder."""
    path = Path(location).expanduser()
    if path.is_file():
        run = path.parent.parent
        checkpoint = Checkpoints(run).load(str(path))
        if (run / CONFIG).is_file():
            return RunFolder(run), checkpoint
        return None, checkpoint
    run_location, separator, name = location.rpartition("/checkpoints/")
    if separator and not RunFolder(location).holds_run():
        folder = RunFolder.existing(run_location)
        return folder, folder.checkpoints.load(name.removesuffix(SUFFIX))
    folder = RunFolder.existing(location)
    return folder, folder.checkpoints.load("best")


class StartingPoint(NamedTuple):
    starts: Sequence[InitialState] = ()
    """One for each policy, or none if they start from random weights."""
    demonstrations: Sequence[Demonstrations] = ()
    """Those of each policy, if the learners keep them."""
    sightings: Mapping[str, Sighting] = {}
    """What the trial has seen of the numbers that have limits."""
    calls: Mapping[str, int] = {}
    """The simulator's steps before training, by their purpose."""


def demonstrations_for(resolved: ResolvedConfig, is_resumed: bool) -> list[Demonstrations]:
    """A resumed run has imitated them already, and needs them only in its replay."""
    settings = resolved.config.demonstrations
    if settings.source is None or (is_resumed and not _keeps_demonstrations(resolved)):
        return []
    episode_steps = resolved.config.env.episode_steps or math.inf
    has_long_episodes = episode_steps > 2 * settings.rule_steps
    return record(resolved.plan.tasks, settings, has_long_episodes, resolved.info.log)


def begin(
    resolved: ResolvedConfig, warm_start: WarmStart | None, demonstrations: list[Demonstrations], saved: State | None
) -> StartingPoint:
    tasks = resolved.plan.tasks
    starts = []
    if warm_start is not None and saved is None:
        starts = _starts_from(warm_start, resolved.plan.tasks)
    if not demonstrations:
        return StartingPoint(starts)
    from raylearn.learning.imitation import with_states
    from raylearn.training.teaching import teach

    calls = {}
    if saved is None:
        log.info("Imitating the demonstrations, in %s updates", f"{demonstrations[0].settings.updates:,}")
        import torch  # noqa: F401  # so that the limit reaches it

        with limited_threads(resolved.placements["learner"].threads):
            starts, calls["demonstrations"] = teach(tasks, demonstrations, starts)
    if not _keeps_demonstrations(resolved):
        return StartingPoint(starts, calls=calls)
    learners = starts if saved is None else saved["learners"]
    kept = [
        own._replace(steps=with_states(task.model, own.steps, learner["weights"]))
        for task, own, learner in zip(tasks, demonstrations, learners)
    ]
    return StartingPoint(starts, kept, calls=calls)


def _starts_from(warm_start: WarmStart, tasks: Sequence[Task]) -> list[InitialState]:
    steps = warm_start.checkpoint["steps"]
    log.info("Starting with the weights that %s had at step %s", warm_start.name, f"{steps:,}")
    starts = []
    for task in tasks:
        policy = warm_start.policy_for(task)
        _announce_new_ranges(ModelSpec.from_json(policy["model"]), task.model)
        starts.append(start_of(policy["learner"]["weights"], for_warm_start(policy["learner"])))
    return starts


def _announce_new_ranges(trained: ModelSpec, offered: ModelSpec) -> None:
    """The weights give actions as shares of their ranges, so a policy keeps its shape and its exploration."""
    before, now = trained.actions, offered.actions
    if not (np.array_equal(before.center, now.center) and np.array_equal(before.radius, now.radius)):
        log.info("The actions have other ranges than in that run, and its policy's actions are stretched to fit them")


def _keeps_demonstrations(resolved: ResolvedConfig) -> bool:
    return resolved.parts.has_replay and resolved.config.demonstrations.share > 0
