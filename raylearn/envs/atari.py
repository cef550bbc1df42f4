"""The usual preprocessing of Atari games (Mnih et al. 2015)."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raylearn.core.errors import InputError, SettingError, import_extra
from raylearn.envs.settings import AtariSettings, EnvSettings

_FIRE = 1


def is_atari(source: Any, settings: EnvSettings) -> bool:
    if not isinstance(source, EnvSpec) or not str(source.entry_point).startswith("ale_py."):
        return False
    return settings.atari.preprocess and {**source.kwargs, **settings.kwargs}.get("obs_type") != "ram"


class FireOnReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, first_info = self.env.reset(seed=seed, options=options)
        observation, _, _, _, info = self.env.step(_FIRE)
        return observation, {**first_info, **info}


def shrunk_space(space: gymnasium.Space[Any], settings: AtariSettings) -> gymnasium.spaces.Box:
    """The space of `shrunk_frame`'s results."""
    shape: tuple[int, ...] = (settings.size, settings.size)
    if len(space.shape or ()) == 3 and not settings.grayscale:
        shape += (3,)
    return gymnasium.spaces.Box(0, 255, shape, np.uint8)


def shrunk_frame(frame: np.ndarray, settings: AtariSettings) -> np.ndarray:
    """Brings a recorded frame to the size and the colours that preprocessing gives."""
    cv2 = import_extra("cv2", "atari", "Atari preprocessing")
    if frame.ndim == 3 and settings.grayscale:
        frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return cv2.resize(frame, (settings.size, settings.size), interpolation=cv2.INTER_AREA)


def make_atari(spec: EnvSpec, settings: EnvSettings, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    import_extra("cv2", "atari", "Atari preprocessing").setNumThreads(0)
    quiet_emulator()
    atari = settings.atari
    if {**spec.kwargs, **kwargs}.get("continuous"):
        cause = "Atari's preprocessing presses discrete actions at a game's start; set env.atari.preprocess=false"
        raise SettingError("env.kwargs.continuous", cause)
    kwargs = {**kwargs, "frameskip": 1, "obs_type": "grayscale" if atari.grayscale else "rgb"}
    game: Any = gymnasium.make(spec, disable_env_checker=True, **kwargs)
    fires = atari.fire_on_reset and game.unwrapped.get_action_meanings()[_FIRE] == "FIRE"
    if fires and atari.fire_first:
        game = FireOnReset(game)
    env: Any = gymnasium.wrappers.AtariPreprocessing(
        game, atari.noop_max, atari.frame_skip, atari.size, grayscale_obs=atari.grayscale
    )
    env.metadata = {**env.metadata, "render_fps": 60 / atari.frame_skip}
    if fires and not atari.fire_first:
        return FireOnReset(env)
    return env


def quiet_emulator() -> None:
    ale_py = import_extra("ale_py", "atari", "Atari")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def native_kwargs(spec: EnvSpec, settings: EnvSettings, known: Iterable[str]) -> dict[str, Any]:
    """The same preprocessing, in the words of ale-py's vector env."""
    atari = settings.atari
    kwargs = {**spec.kwargs, **settings.kwargs}
    kwargs.pop("obs_type", None)
    for name in settings.kwargs.keys() - {"obs_type", *known}:
        raise InputError(f"ale-py's vector env does not take env.kwargs.{name}; choose another backend")
    if atari.fire_on_reset and not atari.fire_first:
        raise InputError("ale-py's vector env presses FIRE before the no-ops; set env.atari.fire_first=true")
    if settings.max_episode_steps:
        kwargs["max_num_frames_per_episode"] = settings.max_episode_steps * atari.frame_skip
    return {
        "num_threads": 1,
        **kwargs,
        "frameskip": atari.frame_skip,
        "noop_max": atari.noop_max,
        "img_height": atari.size,
        "img_width": atari.size,
        "grayscale": atari.grayscale,
        "use_fire_reset": atari.fire_on_reset,
        "stack_num": settings.frame_stack,
        "reward_clipping": False,
    }


def describe_atari(settings: EnvSettings) -> str:
    atari = settings.atari
    steps = [f"up to {atari.noop_max} no-ops at the start", f"frame skip {atari.frame_skip}"]
    if atari.frame_skip > 1:
        steps[-1] += " with max-pooling"
    steps += [
        f"{'grey' if atari.grayscale else 'colour'} {atari.size}×{atari.size}",
        f"a stack of {settings.frame_stack}",
    ]
    if atari.fire_on_reset:
        steps.append("fire on reset")
    if atari.terminal_on_life_loss:
        steps.append("life loss ends the return (training only)")
    if settings.clip_rewards:
        steps.append("rewards clipped (training only)")
    return f"Atari preprocessing: {', '.join(steps)}. Change it under env and env.atari."
