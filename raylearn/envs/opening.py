"""Opening a run's envs, in the same way for the trial, workers, demonstrations and evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raylearn.core.errors import ContractError
from raylearn.core.spaces import different_space
from raylearn.envs.batch import BatchEnv
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.guarded import GuardedCopy
from raylearn.envs.single import SingleEnvs
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.infos import FINAL_NUMBERS


@dataclass(frozen=True)
class EnvOptions:
    """Where the copies of an env run, and how they are waited for. The fields are those of `rollout` and `faults`."""

    backend: str
    processes: int
    timeout_seconds: float
    resources_per_env: Mapping[str, float] | None = None
    wait_seconds: float = 0.0
    ready_envs: int | None = None
    ready_timeout_seconds: float | None = None


def open_envs(
    factory: EnvFactory,
    identities: Sequence[EnvIdentity],
    options: EnvOptions,
    *,
    for_evaluation: bool = False,
    render: bool = False,
    rule: object = None,
) -> BatchEnv:
    """Opens a slot for each identity. In envs for evaluation, an episode can fail without ending the others."""
    envs: BatchEnv
    info_keys = () if for_evaluation else (FINAL_NUMBERS, "lives") if factory.is_atari else (FINAL_NUMBERS,)
    copies = [EnvCopy(factory, identity, render, rule) for identity in identities]
    vector_env = VectorEnv(
        [GuardedCopy(**vars(copy)) for copy in copies] if for_evaluation else copies,
        "inline" if options.backend == "native" else options.backend,
        processes=options.processes,
        timeout_seconds=options.timeout_seconds,
        resources_per_env=options.resources_per_env,
        info_keys=info_keys,
        wait_seconds=options.wait_seconds,
    )
    envs = SingleEnvs(vector_env, None if for_evaluation else options.ready_envs, options.ready_timeout_seconds)
    if mismatch := different_space(envs, factory):
        envs.close()
        raise ContractError("one copy of {} has the {} space {}, another {}".format(factory.name, *mismatch))
    return envs
