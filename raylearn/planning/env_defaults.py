"""The defaults that follow from the env, whatever the algorithm. Those of `evaluation` have a file of their own."""

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import layered, within
from raylearn.core.errors import SettingError
from raylearn.envs.wrapper_stack import NORMALIZERS
from raylearn.learning.demonstrations import FUNCTION_STEPS, DemonstrationSettings
from raylearn.trial.allowance import RunSize
from raylearn.trial.inputs import settings_for

_DEMONSTRATION_SHARE = 0.1  # of the training's steps
_SNAPSHOTS = 40
_FEWEST_SNAPSHOT_STEPS = 1000


def env_defaults(size: RunSize, facts: Facts) -> Defaults:
    config, env = size.config, size.info.env
    defaults: Defaults = {}
    if config.demonstrations.has_rule:
        steps = within(1, max(_DEMONSTRATION_SHARE * facts.budget_steps, size.free_calls() / 2), FUNCTION_STEPS)
        if facts.is_slow or steps < FUNCTION_STEPS:
            updates = within(500, 5 * steps, DemonstrationSettings().updates)
            defaults["demonstrations"] = {"steps": steps, "updates": updates}
    if facts.has_agents:
        defaults["agents"] = {"snapshot_steps": max(_FEWEST_SNAPSHOT_STEPS, facts.budget_steps // _SNAPSHOTS)}
    if config.agents.critic_state or config.model.critic_only:
        defaults["model"] = {"separate_value": True}
    if env.is_atari and env.settings.clip_rewards:  # the preprocessing has set the rewards' scale
        defaults["learner"] = {"normalize_returns": False}
    return layered(defaults, _in_place_of_normalizers(size, facts))


def _in_place_of_normalizers(size: RunSize, facts: Facts) -> Defaults:
    model, env = size.config.model, size.info.env
    defaults: Defaults = {}
    for wrapper in env.layout.replaced_normalizers:
        section, name = NORMALIZERS[wrapper].split(".")
        if section != "model" or facts.can_standardize:
            defaults[section] = {name: True}
            continue
        (view,) = env.policy_views
        images = settings_for(model, view).packer(view).observations.images
        if model.encoder or any(leaf.scale == 1 for leaf in images):
            cause = f"{wrapper.__name__} keeps statistics that are not saved, and the model cannot take its place "
            cause += "for images or an encoder of your own. Scale the observations by constants"
            raise SettingError("env", f"{cause}, or keep it with env.replace_normalizers=false")
    return defaults
