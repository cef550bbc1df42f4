"""Writing a GIF frame by frame, so that memory does not grow with the episode."""

import traceback
from contextlib import closing
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from raylearn.core.errors import InputError, describe, import_extra
from raylearn.envs.batched.making import frame_of
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.display import MUJOCO_CURE
from raylearn.envs.factory import EnvFactory

_DEFAULT_FPS = 30
_SHORTEST_DELAY_CS = 2  # viewers slow anything shorter down to a tenth of a second


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


def check_rendering(factory: EnvFactory, identity: EnvIdentity) -> None:
    """Raise InputError unless this env gives frames."""
    import_extra("PIL", "media", "Writing GIFs")
    try:
        with closing(factory(True, identity)) as env:
            env.reset(seed=0)
            frame = env.render()
            if factory.layout.steps_together:
                frame = frame_of(frame, 0)
    except (Exception, SystemExit) as error:
        if "pygame" in str(error):
            import_extra("pygame", "media", f"Rendering {factory.name}")
        is_mujoco = any("mujoco" in call.filename for call in traceback.extract_tb(error.__traceback__))
        cause = describe(error)
        if is_mujoco:
            cause += f"; {MUJOCO_CURE}"
        raise InputError(f"{factory.name} cannot render to 'rgb_array': {cause}") from error
    if np.ndim(frame) not in (2, 3):
        raise InputError(f"{factory.name} cannot render to 'rgb_array': render() gave {type(frame).__name__}")


class GifWriter:
    """Plays at the env's `render_fps`. GIF counts delays in hundredths of a second, so the rounding is
    spread over the frames, and above 50 a second some are skipped."""

    def __init__(self, file: BinaryIO, metadata: dict[str, Any], max_frames: int, max_side: int = 0) -> None:
        self._file = file
        self._max_frames = max_frames
        self._max_side = max_side
        self._step_cs = 100 / (metadata.get("render_fps") or _DEFAULT_FPS)
        self._steps = 0
        self._written_cs = 0
        self.frames = 0
        self.size = (0, 0)
        self.capped = False

    def wants_frame(self) -> bool:
        """Call once per env step."""
        self._steps += 1
        self.capped = self.frames >= self._max_frames
        return not self.capped and (not self.frames or self._delay_cs() >= _SHORTEST_DELAY_CS)

    def _delay_cs(self) -> int:
        return round(self._steps * self._step_cs) - self._written_cs

    def add(self, frame: Any) -> None:
        from PIL import GifImagePlugin, Image

        pixels = np.asarray(frame)
        if pixels.dtype.kind == "f" and pixels.max() <= 1:
            pixels = pixels * 255
        if pixels.shape[2:] == (1,):
            pixels = pixels[..., 0]
        image = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        if self._max_side:
            image.thumbnail((self._max_side, self._max_side))
        if not self.frames:
            self.size = image.size
        image = image.resize(self.size).quantize(method=Image.Quantize.FASTOCTREE)
        if not self.frames:
            self._file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
        delay_cs = max(_SHORTEST_DELAY_CS, self._delay_cs())
        self._file.writelines(GifImagePlugin.getdata(image, duration=10 * delay_cs, include_color_table=True))
        self._written_cs += delay_cs
        self.frames += 1

    def close(self) -> None:
        self._file.write(b";")
        self._file.flush()
