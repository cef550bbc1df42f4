"""The trial, from a config to an `EnvInfo`: a look at the env, random play, and perhaps a search of its actions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from raylearn.algorithms.built_in import algorithm_class
from raylearn.config.held_out import blaming_evaluation, evaluation_env
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, TrainingError, blaming
from raylearn.core.logging import log
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.history import SETS_CANNOT_BE_STACKED
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import QUICK_SECONDS, probe
from raylearn.envs.settings import SLOW_STEP_SECONDS
from raylearn.evaluation.episodes import describe_failures
from raylearn.models.heads import ActorCriticHead
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory, usable_cores
from raylearn.process.watchdog import watching_for_hangs
from raylearn.records.messages import LONG_EPISODE_STEPS
from raylearn.rollout.behaviours import Behaviour
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.observations import ObservationSpec
from raylearn.trial.action_ranges import ActionRanges, policy_ranges
from raylearn.trial.action_search import ActionSearch
from raylearn.trial.agents.seating import RunLoader
from raylearn.trial.agents.teams import GameWatch, Teams, teams_of
from raylearn.trial.allowance import RunSize
from raylearn.trial.findings import with_findings
from raylearn.trial.info import EnvInfo, Measurements
from raylearn.trial.inputs import MOST_OUTPUTS, choice_hint, model_for, require_at_most, with_images
from raylearn.trial.limits import findings_in
from raylearn.trial.random_play import FIRST_STEPS, QuickRandomBehaviour, RandomPlay
from raylearn.trial.timing import key_to_follow, timing_of

_MOST_FEATURES = 10_000_000
_TELLING_EPISODES = 3
_TELLING_CALLS = 3100


@keeping_directory()
def look_at_env(written: Config, load_run: RunLoader | None = None) -> EnvInfo:
    """All that can be known from making the env and resetting it."""
    algorithm_class(written.algorithm)  # an unknown one is refused before the env is made
    if written.env.frame_stack > 1 and (written.model.sets or written.model.choose_from):
        raise SettingError("env.frame_stack", SETS_CANNOT_BE_STACKED)
    atari = written.env.atari.with_defaults(fire_first=written.rollout.vector == "native")
    factory = EnvFactory(written.env.model_copy(update={"atari": atari}))
    env = held_out = probe(factory, EnvIdentity(), written.start_seconds, written.agents.critic_state)
    teams = teams_of(written, env, load_run)
    if written.evaluation.env:
        settings = evaluation_env(env.settings, written.evaluation.env)
        with blaming_evaluation():
            held_out = probe(EnvFactory(settings), EnvIdentity(), written.start_seconds)
            if held_out.layout.has_agents != env.layout.has_agents:
                raise SettingError("env", "should have several agents just if the training env has")
    return _described(written, env, held_out, teams)


def _described(written: Config, env: EnvFactory, held_out: EnvFactory, teams: Teams | None) -> EnvInfo:
    if teams is not None:
        env, held_out = teams.seated(env, held_out)
    for view in env.policy_views:
        with blaming("env.id"):
            observations = ObservationSpec(view.observation_space)
            actions = ActionSpec(view.action_space, observations, joint=False)
        require_at_most("env.id", observations.feature_width, _MOST_FEATURES, "inputs, with categories one-hot")
        require_at_most("env.id", actions.logits + actions.reals, MOST_OUTPUTS, "outputs for its actions")
    if teams is None:
        ranges = [ActionRanges.before_any_step(written.env, *env.policy_views)]
    else:
        ranges = policy_ranges(written.env, env.policy_views)
    model = with_images(written.model, env.policy_views)
    if held_out is not env:
        for offered, trained in zip(held_out.policy_views, env.policy_views):
            if mismatch := model.space_mismatch(offered, trained):
                cause = "has the {} space {}, but the training env has {}".format(*mismatch)
                raise SettingError("evaluation.env", cause)
    return EnvInfo(env=env, evaluation_env=held_out, ranges=ranges, teams=teams)


def play_env(written: Config, info: EnvInfo) -> EnvInfo:
    """Adds what random play shows: the cost of a step, the length of an episode, the teams, and the limits' numbers."""
    config = with_findings(written, info).config
    limits = {}
    if config.evaluation.episodes:
        limits = config.evaluation.require
    tallied = []
    if info.evaluation_env is info.env:
        tallied = list(limits)

    watch = None
    behaviours: Sequence[Behaviour] = list(map(QuickRandomBehaviour, _random_specs(config, info, info.env)))
    if info.teams is not None:
        watch = GameWatch(info.teams, written, info.env, [behaviour.spec for behaviour in behaviours])
        behaviours = watch.behaviours
    identities, options = _copies_to_try(_size(written, info))
    opener = partial(open_envs, identities=identities, options=options, for_evaluation=True)
    followed = list(tallied)
    if elapsed_key := key_to_follow(info.env):
        followed.append(elapsed_key)
    play = RandomPlay(partial(opener, info.env), behaviours, followed)
    with play.opened(config.start_seconds) as envs:
        if envs.copies != len(identities):
            cause = f"is {len(identities):,}, but {info.env.name} has {envs.copies:,} copies"
            raise SettingError("rollout.envs_per_worker", cause)
        play.play_beginning(options.processes, reads_clock=not config.deterministic)
        size = _size(written, _measured(info, play))
        if watch is not None:
            _warn_of_unknown_cost(size, play.step_seconds)
            watch.play_games(play, size.trial_calls(), size.free_calls())
        elif _wants_whole_episode(written, config, info):
            _warn_of_unknown_cost(size, play.step_seconds)
            last_call = play.step_calls + size.trial_calls()
            play.play_while(lambda: not play.has_ended and not describe_failures(play.episodes), last_call)
        if watch is None and _wants_repeats(written, size.config):
            last_call = min(size.trial_calls(), _TELLING_CALLS * size.copies_per_step)
            play.repeats_seed = True
            play.play_while(
                lambda: play.repeats < _TELLING_EPISODES and not describe_failures(play.episodes), last_call
            )
            play.repeats_seed = False
        play.stop()
        _refuse_hopeless(config, info, play)
        info = replace(_measured(info, play), timing=timing_of(info.env, play.episodes))
        if tallied:
            info = _with_limits(written, info, play)
    if failures := describe_failures(play.episodes, counted_as_worst=False):
        log.warning("In a trial before training, %s", failures)

    if watch is not None:
        teams, further_calls = watch.found_teams(play, opener)
        seated = _described(written, info.env, info.evaluation_env, teams)
        teams.require_opponents(seated.evaluation_env)
        info = replace(
            info,
            env=seated.env,
            evaluation_env=seated.evaluation_env,
            ranges=seated.ranges,
            teams=teams,
            trial_calls=info.trial_calls + further_calls,
        )
    if limits and not tallied:
        info = _with_held_out_limits(written, info)
    return info


def _random_specs(config: Config, info: EnvInfo, env: EnvFactory) -> list[ModelSpec]:
    """For each policy, one that is good for playing at random."""
    each = zip(env.policy_views, info.ranges)
    return [model_for(config.model, view, ActorCriticHead(), ranges.as_setting) for view, ranges in each]


def _copies_to_try(size: RunSize) -> tuple[list[EnvIdentity], EnvOptions]:
    """Some envs cannot live side by side, so there is a second copy if the run has one and that is quick."""
    config, rollout = size.config, size.config.rollout
    has_several = rollout.envs_per_worker > 1
    if rollout.is_hosted:
        shares_process = rollout.envs_per_worker > rollout.env_processes(usable_cores())
    else:
        is_one_of_several = rollout.workers > 1 or config.evaluation.episodes > 0
        shares_process = has_several or (config.runtime == "local" and is_one_of_several)
    copies, processes = size.copies_per_step, 1
    is_quick = size.info.env.layout.start_seconds < QUICK_SECONDS
    if is_quick and (shares_process or has_several) and not size.info.env.layout.steps_together:
        copies = 2
        if not shares_process:
            processes = 2
    options = EnvOptions(rollout.local_backend, processes, config.faults.timeout_seconds)
    return rollout.identities(0, copies, config.seed), options


def _refuse_hopeless(config: Config, info: EnvInfo, play: RandomPlay) -> None:
    """A failure that comes later in the episodes may be a rare one, which training survives."""
    if info.teams is not None and all(game.failure and game.length <= FIRST_STEPS for game in play.episodes):
        raise SettingError("env", f"every game of a trial failed; the first: {play.episodes[0].failure}")
    if (hopeless := play.hopeless_copy()) is None:
        return
    copy, episode = hopeless
    when = "in its reset"
    if episode.length:
        when = "at step 1 of its episode"
    message = f"env {copy} ({info.env.name}) failed {when}: {episode.failure}"
    if hint := choice_hint(config.model, info.env.policy_views[0]):  # it may have got a row that it does not have
        message += f". {hint}"
    raise TrainingError(message)


def _wants_whole_episode(written: Config, config: Config, info: EnvInfo) -> bool:
    """Not if its length is stated, or a time limit shows that it is short and it has no set that could grow."""
    if info.env.is_atari or "episode_steps" in written.env.model_fields_set:
        return False
    is_short = (info.env.layout.time_limit or np.inf) <= LONG_EPISODE_STEPS
    return not is_short or bool(config.model.packer(*info.env.policy_views).observations.sets)


def _wants_repeats(written: Config, config: Config) -> bool:
    """The discount and the algorithm follow from what the same seed gives with other actions, except with pictures."""
    is_open = "gamma" not in written.learner.model_fields_set or "algorithm" not in written.model_fields_set
    return is_open and not config.model.images and not config.env.is_costly


def _warn_of_unknown_cost(size: RunSize, step_seconds: float) -> None:
    if size.config.env.step_seconds is None and step_seconds > SLOW_STEP_SECONDS:
        cause = "A deterministic run treats its steps as cheap, and its trial may take up to %s of them"
        log.warning(f"{cause}; set env.step_seconds=%.2g", f"{size.trial_calls():,}", step_seconds)


def _measured(info: EnvInfo, play: RandomPlay) -> EnvInfo:
    measured = Measurements(
        step_seconds=play.step_seconds,
        moving_share=play.moving_share,
        set_sizes=play.set_sizes,
        has_ended=play.has_ended,
        episode_steps=play.episode_steps,
    )
    return replace(info, measured=measured, trial_calls=play.step_calls)


def _size(written: Config, info: EnvInfo, cores: int | None = None) -> RunSize:
    return RunSize(with_findings(written, info).config, info, cores or usable_cores())


def _with_limits(written: Config, info: EnvInfo, play: RandomPlay) -> EnvInfo:
    """Plays on for as long as a name that has a limit has not been seen."""
    limits, calls_before = written.evaluation.require, play.step_calls

    def lacks_name() -> bool:
        return findings_in(limits, play.episodes).sightings.keys() != limits.keys()

    play.play_while(lacks_name, last_call=calls_before + _size(written, info).limit_calls())
    further_calls = play.step_calls - calls_before
    return replace(info, limits=findings_in(limits, play.episodes), trial_calls=info.trial_calls + further_calls)


def _with_held_out_limits(written: Config, info: EnvInfo) -> EnvInfo:
    """The limits are judged on the evaluation env, whose `info` may differ."""
    config = with_findings(written, info).config
    identities = config.rollout.evaluator_identities(1, config.seed)
    options = EnvOptions(config.rollout.local_backend, 1, config.faults.timeout_seconds)
    behaviours = list(map(QuickRandomBehaviour, _random_specs(config, info, info.evaluation_env)))
    opener = partial(open_envs, info.evaluation_env, identities, options, for_evaluation=True)
    play = RandomPlay(opener, behaviours, list(config.evaluation.require))
    with play.opened(config.start_seconds):
        play.play_beginning(options.processes, reads_clock=not config.deterministic)
        play.stop()
        return _with_limits(written, replace(info, trial_calls=info.trial_calls + play.step_calls), play)


def search_actions(written: Config, info: EnvInfo, teachers_reals: np.ndarray | None, cores: int) -> EnvInfo:
    """Settles the ranges that are open, by a teacher's actions where it has moved them, and else by trying."""
    (ranges,) = info.ranges
    if teachers_reals is not None:
        ranges = ranges.from_teacher(teachers_reals)
    info = replace(info, ranges=[ranges])
    if not ranges.is_open.any():
        return info
    size = _size(written, info, cores)
    config = size.config
    options = EnvOptions(config.rollout.local_backend, 1, config.faults.timeout_seconds)
    opener = partial(open_envs, info.env, config.rollout.identities(0, size.copies_per_step, config.seed), options)
    (spec,) = _random_specs(config, info, info.env)
    search = ActionSearch(opener, spec.packer, spec.actions, ranges.known)
    log.info("The actions' bounds are very wide, so up to %s steps will try several scales", f"{size.search_calls():,}")
    with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(config.start_seconds):
        ranges = ranges.from_search(search, size.search_calls())
    return replace(info, ranges=[ranges], search_calls=search.step_calls)
