"""The one table of the built-in algorithms."""

from typing import Any

from raylearn.algorithms.a3c.algorithm import A3C
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.base import Algorithm
from raylearn.algorithms.dqn.algorithm import DQN
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.algorithms.impala.algorithm import IMPALA
from raylearn.algorithms.impala.settings import IMPALASettings
from raylearn.algorithms.ppo.algorithm import PPO
from raylearn.algorithms.ppo.settings import PPOSettings
from raylearn.algorithms.sac.algorithm import SAC
from raylearn.algorithms.sac.settings import SACSettings
from raylearn.core.errors import SettingError
from raylearn.settings import plugins
from raylearn.settings.base import Settings

BUILT_IN: dict[str, type[Algorithm[Any]]] = {"dqn": DQN, "a3c": A3C, "ppo": PPO, "impala": IMPALA, "sac": SAC}
DEFAULT_ALGORITHM = "dqn"
GENERAL_ALGORITHM = "ppo"
"""The default wherever DEFAULT_ALGORITHM does not apply."""
FRUGAL_ALGORITHM = "sac"
"""The default for continuous actions on a costly env."""
LOGS_ALGORITHM = "raylearn.algorithms:Cautious"
"""That of a run with logs and no env. It has no short name, since it cannot be chosen for any other run."""


class BuiltInSections(Settings):
    """The built-in algorithms' sections of the config."""

    dqn: DQNSettings = DQNSettings()
    a3c: A3CSettings = A3CSettings()
    ppo: PPOSettings = PPOSettings()
    impala: IMPALASettings = IMPALASettings()
    sac: SACSettings = SACSettings()


def algorithm_class(reference: object) -> type[Algorithm[Any]]:
    """The class that the setting `algorithm` names."""
    kind = plugins.load(reference, "algorithm", {name: plugins.name_of(each) for name, each in BUILT_IN.items()})
    name = plugins.name_of(reference)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise SettingError("algorithm", f"{name} is not a subclass of raylearn.algorithms.Algorithm")
    if missing := sorted(kind.__abstractmethods__):
        raise SettingError("algorithm", f"{name} should define {', '.join(missing)}")
    base = Settings
    if kind.section in BUILT_IN:
        base = BUILT_IN[kind.section].Settings
    if not (isinstance(kind.Settings, type) and issubclass(kind.Settings, base)):
        raise SettingError("algorithm", f"{name}.Settings should be a subclass of the Settings that it inherits")
    return kind
