"""What is found out about a run's env before its settings are resolved: by a probe, a trial and a search of scales."""

from functools import partial

import numpy as np

from raylearn.algorithms.base import Facts
from raylearn.algorithms.built_in import algorithm_class
from raylearn.config.held_out import blaming_evaluation, evaluation_env
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, TrainingError, blaming
from raylearn.core.logging import log
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.action_search import ActionSearch
from raylearn.envs.batch import BatchEnv
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import SETS_CANNOT_BE_STACKED, EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import QUICK_SECONDS, EnvDescription, probe
from raylearn.envs.settings import SLOW_STEP_SECONDS
from raylearn.envs.trial import Trial, TrialResult
from raylearn.evaluation.player import EpisodePlayer, Habits
from raylearn.models.heads import ActorCriticHead
from raylearn.models.spec import ModelSpec
from raylearn.planning.action_ranges import ActionRanges, policy_ranges
from raylearn.planning.agent_survey import AgentSurvey
from raylearn.planning.call_budget import limit_trial_calls, search_calls, trial_calls
from raylearn.planning.defaults import FOR_ENV
from raylearn.planning.facts import facts_of, joint_facts, model_for, with_images
from raylearn.planning.limit_trial import LimitFindings, try_limits
from raylearn.planning.notices import choice_notices
from raylearn.planning.seating import RunLoader, refuse_without_agents
from raylearn.planning.sizes import check_space_sizes
from raylearn.process.machine import keeping_directory, usable_cores
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.messages import LONG_EPISODE_STEPS
from raylearn.rollout.task import RolloutSettings
from raylearn.spaces.actions import ActionSpec, Ranges
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.packer import Packer

_MEASURED = "measured in the trial"


class EnvSurvey:
    """Making one probes the env. `config` is the user's, with all that has been found so far filled in."""

    @keeping_directory()
    def __init__(self, written: Config, load_run: RunLoader | None = None) -> None:
        self.written, algorithm = written, algorithm_class(written.algorithm)  # refused before the env is made
        if written.env.frame_stack > 1 and (written.model.sets or written.model.choose_from):
            raise SettingError("env.frame_stack", SETS_CANNOT_BE_STACKED)
        atari = written.env.atari.with_defaults(fire_first=written.rollout.vector == "native")
        self.env = EnvFactory(written.env.model_copy(update={"atari": atari}))
        self.description = probe(self.env, EnvIdentity(), written.start_seconds, written.agents.critic_state)
        self.descriptions = [self.description]
        """The env as each policy sees it."""
        self.agents = AgentSurvey(written, self.env, self.description, load_run) if self.env.has_agents else None
        if self.agents is None:
            refuse_without_agents(written, self.env.name)
        else:
            self.descriptions = self.agents.descriptions(self.env, self.description)
            self.description = self.descriptions[0]
        for description in self.descriptions:
            with blaming("env.id"):
                spec = ObservationSpec(description.observation_space)
                actions = ActionSpec(description.action_space, spec, joint=False)
            check_space_sizes(spec, actions)
        self._policy_ranges = policy_ranges(written.env, self.descriptions) if self.agents else []
        self.ranges = (
            self._policy_ranges[0] if self.agents else ActionRanges.before_any_step(written.env, self.description)
        )
        self._config = with_images(written, self.descriptions).model_copy(update={"env": self.env.settings})
        self.evaluation_env, self.evaluation_descriptions = self.env, self.descriptions
        if written.evaluation.env:
            self._probe_evaluation_env()
        for_env = ["model.images", *(["env.frame_stack", "env.clip_rewards"] if self.env.is_atari else [])]
        self.sources = dict.fromkeys(for_env, FOR_ENV)
        if copies := self.description.batched_copies:
            rollout = self._batched_rollout(copies, algorithm.most_batched_copies)
            self._config = self._config.model_copy(update={"rollout": rollout})
            self.sources |= dict.fromkeys(["rollout.vector", "rollout.envs_per_worker"], FOR_ENV)
        self.trial = TrialResult(0.0)
        self.limits = LimitFindings()
        self.search_calls = 0

    @property
    def spent_calls(self) -> int:
        return self.trial.step_calls + self.limits.step_calls + self.search_calls

    @property
    def evaluation_copies(self) -> int:
        """How many copies step together in an evaluation on a batched simulator, and else 1."""
        copies = self.evaluation_descriptions[0].batched_copies
        if copies and self.evaluation_env.takes_num_envs and self.env.is_batched:
            return self._config.rollout.envs_per_worker
        return copies or 1

    @property
    def config(self) -> Config:
        if self.agents is None:
            return _with_env(self._config, action_range=self.ranges.as_setting)
        stated = None if self.written.env.action_range == "auto" else self.written.env.action_range
        return _with_env(self._config, action_range=stated).model_copy(update={"agents": self.agents.settings})

    @property
    def action_ranges(self) -> list[Ranges | None]:
        """For each policy."""
        return [ranges.as_setting for ranges in self._policy_ranges or [self.ranges]]

    @property
    def longest_episode_steps(self) -> int | None:
        """Without a time limit, a trained policy's episodes may well be longer than the one that was seen."""
        seen = self._config.env.episode_steps
        return self.evaluation_descriptions[0].time_limit or (seen and 2 * seen)

    def facts(self, cores: int) -> Facts:
        facts = joint_facts([facts_of(self._config, each, cores, self.trial) for each in self.descriptions])
        return facts if self.agents is None else self.agents.with_facts(facts)

    def refuse_unsaved_statistics(self) -> None:
        """Only a new run calls this. One that was begun with such an env can still be resumed and evaluated."""
        for wrapper in (*self.description.kept_normalizers, *self.evaluation_descriptions[0].kept_normalizers):
            if self.written.env.replace_normalizers:
                cause = f"{wrapper.__name__} keeps statistics that cannot be saved, so the trained policy would be "
                cause += "of no use. Remove it and the wrappers that work on its output, such as a clip"
                raise SettingError("env", f"{cause}: raylearn normalizes and clips by itself")

    def try_env(self) -> TrialResult:
        """With a second copy, where the run will have one and that is quick."""
        config, rollout = self._config, self._config.rollout
        has_several = rollout.envs_per_worker > 1
        if rollout.is_hosted:
            shares_process = rollout.envs_per_worker > rollout.env_processes(usable_cores())
        else:
            is_one_of_several = rollout.workers > 1 or config.evaluation.episodes > 0
            shares_process = has_several or (config.runtime == "local" and is_one_of_several)
        copies = 2 if (shares_process or has_several) and self.description.seconds < QUICK_SECONDS else 1
        if self.env.is_batched:
            copies, shares_process = rollout.envs_per_worker, True
        options = EnvOptions(rollout.local_backend, 1 if shares_process else copies, config.faults.timeout_seconds)
        identities = rollout.identities(0, copies, config.seed)
        if self.agents is not None:
            specs = self._random_specs(self.descriptions)
            opening = partial(open_envs, self.env, identities, options, for_evaluation=True)
            trial_result = self.agents.try_games(opening, specs, self._affordable_calls)
            self._follow_roster(self.agents)
            return self.take(trial_result)
        trial = Trial(self.env, identities, options, *self._specs(), self._further_calls)
        try:
            return self.take(trial.run(config.start_seconds))
        except TrainingError as error:  # the env may have been given an action for a row that it does not have
            if not (notices := choice_notices(config, self.description)):
                raise
            raise TrainingError(f"{error}. {notices[0]}") from error

    def try_limits(self) -> None:
        """On the env that will be evaluated."""
        config, rollout = self._config, self._config.rollout
        if not config.evaluation.require or not config.evaluation.episodes:
            return
        options = EnvOptions(rollout.local_backend, 1, config.faults.timeout_seconds)

        def opening(copies: int, rule: object) -> BatchEnv:
            identities = rollout.evaluator_identities(copies, config.seed)
            return open_envs(self.evaluation_env, identities, options, for_evaluation=True)

        player, specs = EpisodePlayer(opening, 1, Habits()), self._random_specs(self.evaluation_descriptions)
        most_calls = limit_trial_calls(self.facts(usable_cores()), self.trial.has_ended)
        self.limits = try_limits(config.evaluation.require, player, specs, most_calls, config.start_seconds)

    def take(self, trial: TrialResult) -> TrialResult:
        """Fills in what a trial has measured, where the user has not stated it."""
        self.trial, self._config = trial, self._with_step_seconds(trial.step_seconds)
        if self._config.env.step_seconds != self.written.env.step_seconds:
            self.sources["env.step_seconds"] = _MEASURED
        if "episode_steps" not in self.written.env.model_fields_set:
            steps = trial.episode_steps if trial.has_ended else self.description.time_limit
            self._config = _with_env(self._config, episode_steps=steps)
            self.sources["env.episode_steps"] = _MEASURED if trial.has_ended else FOR_ENV
        return trial

    def find_action_ranges(self, teachers_reals: np.ndarray | None, cores: int) -> None:
        """Settles the entries that are open, by a teacher's actions where it has moved them, and else by trying."""
        if teachers_reals is not None:
            self.ranges = self.ranges.from_teacher(teachers_reals)
        if not self.ranges.is_open.any():
            return
        config, rollout = self._config, self._config.rollout
        identities = rollout.identities(0, rollout.envs_per_worker if self.env.is_batched else 1, config.seed)
        options = EnvOptions(rollout.local_backend, 1, config.faults.timeout_seconds)
        search = ActionSearch(partial(open_envs, self.env, identities, options), *self._specs(), self.ranges.known)
        most_calls = search_calls(self.facts(cores))
        log.info("The actions' bounds are very wide, so up to %s steps will try several scales", f"{most_calls:,}")
        with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(config.start_seconds):
            self.ranges = self.ranges.from_search(search, most_calls)
        self.search_calls = search.step_calls

    def _follow_roster(self, agents: AgentSurvey) -> None:
        """The trial may have given a policy a further input, or split it."""
        self.descriptions, self.evaluation_descriptions = agents.all_descriptions
        self.description = self.descriptions[0]
        self._policy_ranges = policy_ranges(self.written.env, self.descriptions)
        model = with_images(self.written, self.descriptions).model
        self._config = self._config.model_copy(update={"model": model})

    def _random_specs(self, descriptions: list[EnvDescription]) -> list[ModelSpec]:
        """For each policy, one that is good for playing at random."""
        each = zip(descriptions, self.action_ranges)
        return [model_for(self._config.model, description, ActorCriticHead(), ranges) for description, ranges in each]

    def _specs(self) -> tuple[Packer, ActionSpec]:
        packer = self._config.model.packer(self.description)
        return packer, ActionSpec(
            self.description.action_space, packer.observations, joint=False, ranges=self.ranges.as_setting
        )

    def _with_step_seconds(self, measured: float) -> Config:
        if self._config.env.step_seconds is not None or self._config.deterministic:
            return self._config
        return _with_env(self._config, step_seconds=float(f"{measured:.2g}"))

    def _further_calls(self, step_seconds: float) -> int:
        """The trial's further steps for seeing an episode end. They are 0 if its length is stated, or if a time limit
        shows that it is short and there is no set that could grow in its course."""
        is_short = (self.description.time_limit or np.inf) <= LONG_EPISODE_STEPS
        has_sets = bool(self._config.model.packer(self.description).observations.sets)
        if (is_short and not has_sets) or self.env.is_atari or "episode_steps" in self.written.env.model_fields_set:
            return 0
        return self._affordable_calls(step_seconds)

    def _affordable_calls(self, step_seconds: float) -> int:
        config = self._with_step_seconds(step_seconds)
        calls = trial_calls(facts_of(config, self.description, usable_cores(), TrialResult(step_seconds)))
        if config.env.step_seconds is None and step_seconds > SLOW_STEP_SECONDS:
            cause = "A deterministic run treats its steps as cheap, and its trial may take up to %s of them"
            log.warning(f"{cause}; set env.step_seconds=%.2g", f"{calls:,}", step_seconds)
        return calls

    def _batched_rollout(self, copies: int, most_copies: int | None) -> RolloutSettings:
        if "vector" in self.written.rollout.model_fields_set and self.written.rollout.vector != "native":
            cause = f"{self.env.name} steps its copies itself, in each worker's process; leave this out"
            raise SettingError("rollout.vector", cause)
        if self.env.takes_num_envs:
            copies = min(copies, most_copies or copies)
        with blaming("rollout"):
            return self.written.rollout.with_defaults(vector="native", envs_per_worker=copies)

    def _probe_evaluation_env(self) -> None:
        settings = evaluation_env(self.env.settings, self.written.evaluation.env)
        with blaming_evaluation():
            self.evaluation_env = EnvFactory(settings)
            description = probe(self.evaluation_env, EnvIdentity(), self.written.start_seconds)
            if self.evaluation_env.has_agents != self.env.has_agents:
                raise SettingError("env", "should have several agents just if the training env has")
            self.evaluation_descriptions = [description]
            if self.agents is not None:
                self.evaluation_descriptions = self.agents.seat_evaluation(self.evaluation_env, description)
        for offered, trained in zip(self.evaluation_descriptions, self.descriptions):
            if mismatch := self._config.model.misfit(offered, trained):
                cause = "has the {} space {}, but the training env has {}".format(*mismatch)
                raise SettingError("evaluation.env", cause)


def _with_env(config: Config, **changes: object) -> Config:
    return config.model_copy(update={"env": config.env.model_copy(update=changes)})
