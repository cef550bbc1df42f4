import numpy as np
import pytest

from raylearn.core.errors import InputError
from raylearn.replay import storage
from raylearn.replay.compression import compress, expand
from raylearn.replay.frames import FrameParcel, FrameRing


@pytest.mark.parametrize("shape", [(40, 30), (2, 16, 16, 3), (3, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.bool_, np.float32])
def test_any_of_the_pictures_come_back_exactly(shape, dtype):
    pictures = (np.random.default_rng(0).random((5, 4, *shape)) ** 90 * 3).round().astype(dtype).swapaxes(0, 1)
    stored, picks = compress(pictures, shape), np.array([[3, 0], [3, 1]])
    expanded = expand(stored[picks], shape, np.dtype(dtype))
    np.testing.assert_array_equal(expanded, pictures[picks], strict=True)
    assert shape == (3, 3) or sum(map(len, stored.flat)) < pictures.nbytes / 4


def test_frames_that_do_not_compress_are_refused_before_they_fill_the_memory(monkeypatch):
    monkeypatch.setattr(storage, "usable_memory_bytes", lambda: 1_000_000)
    noise = np.random.default_rng(0).integers(0, 256, (3, 64, 64), np.uint8)

    def add(frames):
        parcel = FrameParcel(0, 0, compress(frames, (64, 64)), np.zeros(0, np.int64))
        FrameRing(1000, (64, 64), np.dtype(np.uint8)).add(parcel)

    add(noise * 0)
    with pytest.raises(InputError, match="GB of memory"):
        add(noise)
