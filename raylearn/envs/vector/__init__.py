"""Vector environments. All reset in the step that ends an episode (`AutoresetMode.SAME_STEP`)."""

from collections.abc import Sequence
from typing import Any

from raylearn.core.errors import InputError
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.settings import EnvSettings
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.native import NativeVectorEnv


def make_vector_env(
    env: Any, num_envs: int | None = None, backend: str = "inline", **options: Any
) -> VectorEnv | NativeVectorEnv:
    """`env` is anything that `env.id` takes, or a list of those. `options` are those of `VectorEnv`."""
    if isinstance(env, Sequence) and not isinstance(env, str):
        sources = env
    else:
        sources = [env] * (num_envs or 1)
    if num_envs not in (None, len(sources)):
        raise InputError(f"num_envs is {num_envs}, but there are {len(sources)} environments")
    settings = {"atari": {"fire_first": backend == "native"}}
    factories = [EnvFactory(EnvSettings.parse({"id": source, **settings}, "env")) for source in sources]
    if backend != "native":
        copies = [EnvCopy(factory, EnvIdentity(index, vector_index=index)) for index, factory in enumerate(factories)]
        return VectorEnv(copies, backend, **options)
    if options or any(source != sources[0] for source in sources):
        raise InputError("the native backend takes one registered environment, and no options")
    return NativeVectorEnv(factories[0], len(sources))
