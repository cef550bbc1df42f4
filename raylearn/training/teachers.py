"""With an env, logs and what was learned from logs become the run's demonstrations."""

from raylearn.config.layers import Layers
from raylearn.core.errors import SettingError
from raylearn.envs.minari_dataset import is_dataset
from raylearn.learning.demonstrations import LOGGED
from raylearn.policy.description import learned_from_logs
from raylearn.policy.run_player import StoredPolicy
from raylearn.settings import plugins
from raylearn.training.warm_start import WarmStart


def with_teacher_from_logs(layers: Layers) -> Layers:
    """A run from logs has a model of its controller, and no critic of a policy that explores. So its policy is imitated
    as a rule is, which suits every algorithm, and the verdict gives the lead over it."""
    written = layers.config()
    source = written.demonstrations.source
    with layers.blaming_origin():
        # A resume has the class's name in its stored config.
        may_imitate = written.has_env and source in (None, plugins.name_of(StoredPolicy))
        if written.init_from and may_imitate and not (source is None and "format_version" in layers.values):
            checkpoint = WarmStart.open(written.init_from).checkpoint
            if learned_from_logs(checkpoint):
                return layers.add({"demonstrations.source": StoredPolicy(checkpoint)}, "init_from")
        if written.logs.source is None or not written.has_env:
            return layers
        logged = written.logs.source if is_dataset(written.logs.source) else LOGGED
        if source not in (None, logged):
            raise SettingError("logs.source", "beside an env, logs are the demonstrations, and this run has others")
        return layers.add({"demonstrations.source": logged}, "logs.source")
