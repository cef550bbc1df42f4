"""What a setting may need in order to apply. A field declares it, as in `Annotated[int, Needs.SELF_PLAY]`."""

from enum import Enum


class Needs(Enum):
    """Each value is what the user is told if the setting is changed in a run that lacks this."""

    # Without one of these the setting cannot do what was asked of it, so the run is refused.
    EVALUATION = "needs evaluation, but evaluation.episodes is 0"
    HOSTED_ENVS = "needs rollout.vector: subprocess, shared_memory or ray"
    ENVS_ON_RAY = "needs rollout.vector: ray"
    READY_ENVS = "needs ready_envs"
    OWN_ENCODER = "needs model.encoder"
    IMAGES = "applies to images under the built-in encoder; there are none"
    SEVERAL_AGENTS = "needs an env with several agents, and {env} has one"

    # Without one of these it does no harm, so the run only warns.
    SELF_PLAY = "has no effect without self-play"
    SET = "has no effect without a set under the built-in encoder"
    GRAPH = "has no effect without a graph under the built-in encoder"
    ATARI = "has no effect on {env}"
    DEMONSTRATIONS = "has no effect without demonstrations.source"
    LOGS = "has no effect without logs.source"
    EVALUATION_IN_TRAINING = "has no effect on training, with evaluation.episodes at 0"
    RAY = "has no effect with runtime: local"
    RAY_RESOURCES = "has no effect with runtime: local, except that a worker's CPU sets its threads"

    @property
    def is_refused(self) -> bool:
        return not self.value.startswith("has no effect")
