"""Writing what is known of the env into the settings that the user has left open."""

from typing import NamedTuple

from raylearn.algorithms.built_in import algorithm_class
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming
from raylearn.envs.factory import EnvFactory
from raylearn.envs.settings import AUTO
from raylearn.rollout.task import RolloutSettings
from raylearn.trial.info import EnvInfo
from raylearn.trial.inputs import with_images, with_roles

FOR_ENV = "default for this env"
_MEASURED = "measured in the trial"


class Findings(NamedTuple):
    config: Config
    sources: dict[str, str]
    """For each key that may have been filled in, where its value came from."""


def with_findings(written: Config, info: EnvInfo) -> Findings:
    env = info.env
    sections: dict[str, object] = {"model": with_roles(with_images(written.model, env.policy_views), env.policy_views)}
    sources = dict.fromkeys(["model.images", "model.ordered", "model.critic_only"], FOR_ENV)
    if env.is_atari:
        sources |= dict.fromkeys(["env.frame_stack", "env.clip_rewards"], FOR_ENV)
    if env.layout.own_copies:
        sections["rollout"] = _rollout_of_batch(written, env, env.layout.own_copies)
        sources |= dict.fromkeys(["rollout.vector", "rollout.envs_per_worker"], FOR_ENV)

    if not written.has_env:
        sections["evaluation"] = written.evaluation.with_defaults(episodes=0)

    found: dict[str, object] = {"action_range": info.ranges[0].as_setting}
    if info.ranges[0].sources:
        sources["env.action_range"] = " and ".join(info.ranges[0].sources)
    if info.teams is not None:
        sections["agents"] = info.teams.settings
        sources |= dict.fromkeys(info.teams.FOUND_KEYS, FOR_ENV)
        # One setting cannot hold what each policy has found, so they find it again.
        found["action_range"] = None
        if written.env.action_range != "auto":
            found["action_range"] = written.env.action_range

    measured = info.measured
    if measured is not None and written.env.step_seconds is None and not written.deterministic:
        found["step_seconds"] = float(f"{measured.step_seconds:.2g}")
        sources["env.step_seconds"] = _MEASURED
    if measured is not None and "episode_steps" not in written.env.model_fields_set:
        if measured.has_ended:
            found["episode_steps"] = measured.episode_steps
            sources["env.episode_steps"] = _MEASURED
        else:
            found["episode_steps"] = env.layout.time_limit
            sources["env.episode_steps"] = FOR_ENV
    if written.env.elapsed_key == AUTO:
        found["elapsed_key"] = info.timing.elapsed_key
        sources["env.elapsed_key"] = FOR_ENV
    sections["env"] = env.settings.model_copy(update=found)
    return Findings(written.model_copy(update=sections), sources)


def _rollout_of_batch(written: Config, env: EnvFactory, copies: int) -> RolloutSettings:
    if "vector" in written.rollout.model_fields_set and written.rollout.vector != "native":
        cause = f"{env.name} steps its copies itself, in each worker's process; leave this out"
        raise SettingError("rollout.vector", cause)
    most_copies = algorithm_class(written.algorithm).most_batched_copies
    if most_copies and not env.layout.fixed_copies:
        copies = min(copies, most_copies)
    with blaming("rollout"):
        return written.rollout.with_defaults(vector="native", envs_per_worker=copies)
