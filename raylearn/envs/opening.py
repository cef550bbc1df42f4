"""Opening a run's envs, in the same way for the trial, workers, demonstrations and evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raylearn.core.errors import ContractError, EnvError, InputError, describe
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.adapters.agents import AgentEnvs
from raylearn.envs.adapters.batched import BatchedEnvs
from raylearn.envs.adapters.single import SingleEnvs
from raylearn.envs.agents.game import TURNS
from raylearn.envs.batch import BatchEnv
from raylearn.envs.batched.autoreset import Simulator
from raylearn.envs.batched.making import checked
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.guarded import GuardedCopy
from raylearn.envs.infos import FINAL_NUMBERS
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.native import make_native
from raylearn.spaces.structure import different_space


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
    """Opens a slot for each identity, or as many as a batched simulator of a fixed size has. In envs for evaluation,
    an episode of a single env can fail without ending the others."""
    envs: BatchEnv
    if factory.is_batched or (options.backend == "native" and not for_evaluation):
        envs = BatchedEnvs(_simulator(factory, identities, render, rule), factory)
    else:
        make_copy = GuardedCopy if for_evaluation else EnvCopy
        info_keys = () if for_evaluation else (FINAL_NUMBERS, "lives") if factory.is_atari else (FINAL_NUMBERS,)
        copies = VectorEnv(
            [make_copy(factory, identity, render, rule) for identity in identities],
            "inline" if options.backend == "native" else options.backend,
            processes=options.processes,
            timeout_seconds=options.timeout_seconds,
            resources_per_env=options.resources_per_env,
            info_keys=(TURNS,) if factory.roster else info_keys,
            wait_seconds=options.wait_seconds,
        )
        if factory.roster:
            return AgentEnvs(copies, factory)
        envs = SingleEnvs(copies, None if for_evaluation else options.ready_envs, options.ready_timeout_seconds)
    if mismatch := different_space(envs, factory):
        envs.close()
        raise ContractError("one copy of {} has the {} space {}, another {}".format(factory.name, *mismatch))
    return envs


def _simulator(factory: EnvFactory, identities: Sequence[EnvIdentity], render: bool, rule: object) -> Simulator:
    try:
        if factory.is_batched:
            return factory.with_batched_additions(
                factory.make_wrapped(render, identities[0], len(identities)).env, rule
            )
        seed_global_generators(identities[0].seed or 0)
        return checked(make_native(factory, len(identities)))
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise EnvError(f"{factory.name} could not be made: {describe(error)}") from error
