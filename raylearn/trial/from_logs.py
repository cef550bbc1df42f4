"""What a log tells of its plant, in place of a trial."""

from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.envs.factory import EnvFactory
from raylearn.envs.kinds import EnvKind
from raylearn.envs.layout import EnvLayout, View
from raylearn.envs.masks import MaskPlace
from raylearn.logs.opening import open_log
from raylearn.trial.action_ranges import ActionRanges
from raylearn.trial.info import EnvInfo, Measurements

_ENV_KEYS = {"id", "reward_scale", "clip_rewards", "action_range", "elapsed_key", "step_seconds", "episode_steps"}


def look_at_log(written: Config) -> EnvInfo:
    _refuse_what_needs_an_env(written)
    log = open_log(written.logs)
    view = View(
        observation_space=log.observation_space, action_space=log.action_space, mask=MaskPlace(), text_leaves=[]
    )
    layout = EnvLayout(
        kind=EnvKind.SINGLE,
        views={SOLE_AGENT: view},
        time_limit=None,
        start_seconds=0.0,
        attributes=frozenset(),
        whole_number_schedules=frozenset(),
    )
    settings = written.env
    if settings.action_range == "auto":  # the log's own range is the useful one
        settings = settings.model_copy(update={"action_range": None})
    env = EnvFactory(settings).with_layout(layout)
    env.name = log.name
    measured = Measurements(step_seconds=0.0, has_ended=True, episode_steps=max(1, log.steps // log.episodes))
    ranges = [ActionRanges.before_any_step(settings, view)]
    return EnvInfo(env=env, evaluation_env=env, ranges=ranges, measured=measured, log=log)


def _refuse_what_needs_an_env(written: Config) -> None:
    keys = [f"env.{name}" for name in sorted(written.env.model_dump(exclude_defaults=True).keys() - _ENV_KEYS)]
    evaluation = written.evaluation
    is_set = {
        "env.elapsed_key": written.env.elapsed_key not in ("auto", None),
        "evaluation.episodes": "episodes" in evaluation.model_fields_set and evaluation.episodes,
        "evaluation.require": evaluation.require,
        "evaluation.env": evaluation.env,
        "demonstrations.source": written.demonstrations.source,
        "stop.score": written.stop.score is not None,
    }
    for key in [*keys, *(key for key, value in is_set.items() if value)]:
        raise SettingError(key, "needs an env, and this run learns from logs alone")
