"""Opening a run's envs, in the same way for the trial, workers, demonstrations and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from raylearn.core.errors import ContractError, EnvError, InputError, describe
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.adapters.agents import AgentEnvs
from raylearn.envs.adapters.batched import BatchedEnvs
from raylearn.envs.adapters.games import GameCopy, GameGroup
from raylearn.envs.adapters.guarded import GuardedCopy
from raylearn.envs.adapters.single import SingleEnvs
from raylearn.envs.batch import BatchEnv
from raylearn.envs.batched import making as batched
from raylearn.envs.batched.autoreset import Simulator
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.infos import FINAL_NUMBERS
from raylearn.envs.kinds import EnvKind
from raylearn.envs.vector.group import NextSeed
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.native import make_native
from raylearn.envs.vector.pool import Hosting, HostPool
from raylearn.envs.watch import NO_WATCH, Watch
from raylearn.spaces.structure import different_space


@dataclass(frozen=True)
class EnvOptions(Hosting):
    """Where the copies of an env run, and how they are waited for. The fields are those of `rollout` and `faults`."""

    processes: int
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
    watch: Watch = NO_WATCH,
    next_seed: NextSeed | None = None,
) -> BatchEnv:
    """Opens a copy for each identity, or as many as a batched simulator of a fixed size has. In envs for evaluation,
    an episode can fail without ending those of other copies, unless they step together. `next_seed` is for single
    envs in this process."""
    kind = factory.layout.kind
    if for_evaluation:  # an episode has to be the same in any batch, so single envs step in lockstep and on their own
        options = replace(options, ready_envs=None)
        if options.backend == "native":
            options = replace(options, backend="inline")
    if kind is EnvKind.GAME:
        games = [GameCopy(factory, identity, render, rule, watch) for identity in identities]
        return AgentEnvs(HostPool(GameGroup, games, options), factory, watch)

    envs: BatchedEnvs | SingleEnvs
    if kind is EnvKind.BATCH or options.backend == "native":
        envs = BatchedEnvs(_simulator(factory, identities, render, rule), factory, watch)
    elif for_evaluation:
        guarded = [GuardedCopy(factory, identity, render, rule) for identity in identities]
        envs = _single_envs(guarded, options, info_keys=[], watch=watch)
    else:
        info_keys = [FINAL_NUMBERS]
        if factory.is_atari:
            info_keys.append("lives")
        copies = [EnvCopy(factory, identity, render, rule) for identity in identities]
        envs = _single_envs(copies, options, info_keys, watch, next_seed)
    if mismatch := different_space(envs, factory.policy_views[0]):
        envs.close()
        raise ContractError("one copy of {} has the {} space {}, another {}".format(factory.name, *mismatch))
    return envs


def _single_envs(
    copies: Sequence[EnvCopy],
    options: EnvOptions,
    info_keys: Sequence[str],
    watch: Watch,
    next_seed: NextSeed | None = None,
) -> SingleEnvs:
    envs = VectorEnv(
        copies,
        options.backend,
        processes=options.processes,
        timeout_seconds=options.timeout_seconds,
        resources_per_env=options.resources_per_env,
        info_keys=info_keys,
        wait_seconds=options.wait_seconds,
        watch=watch,
        next_seed=next_seed,
    )
    return SingleEnvs(envs, options.ready_envs, options.ready_timeout_seconds)


def _simulator(factory: EnvFactory, identities: Sequence[EnvIdentity], render: bool, rule: object) -> Simulator:
    try:
        if factory.layout.kind is EnvKind.BATCH:
            simulator = factory.make_wrapped(render, identities[0], len(identities)).env
            return batched.with_additions(simulator, factory.mask, factory.history, rule)
        seed_global_generators(identities[0].seed or 0)
        return batched.checked(make_native(factory, len(identities)))
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise EnvError(f"{factory.name} could not be made: {describe(error)}") from error
