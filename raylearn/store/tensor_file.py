"""Storing nested state as one safetensors file: atomic, checksummed, versioned, and without pickle."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from lz4 import block
from safetensors import SafetensorError

from raylearn.core.errors import InputError, writing
from raylearn.old_formats import upgraded_tensors
from raylearn.process import heartbeat
from raylearn.records.messages import State

FORMAT_VERSION = 6
SUFFIX = ".safetensors"
_ARRAY = "$array"
_STRINGS = "$strings"
_SMALLEST_COMPRESSED_BYTES = 1 << 16


class DamagedFileError(InputError):
    pass


def numbered(folder: Path, name: re.Pattern[str]) -> dict[int, Path]:
    """The entries with just such a name, by the number in it, highest first."""
    found = {int(match[1]): path for path in folder.glob("*") if (match := name.fullmatch(path.name))}
    return dict(sorted(found.items(), reverse=True))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Whatever happens meanwhile, `path` is the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def require_writable(file: Path) -> None:
    if not file.parent.is_dir() or file.is_dir():
        raise InputError(f"cannot write {file}: it should be a file in a folder that exists")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {file}: its folder is read-only; choose another")


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def _checksum(structure: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(structure.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return str(checksum)


def _set_arrays_aside(value: Any, name: str, arrays: dict[str, np.ndarray], compresses: bool) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        lengths = np.fromiter(map(len, value.flat), np.int64, value.size).reshape(value.shape)
        parts = {_STRINGS: np.frombuffer(b"".join(value.flat), np.uint8), "lengths": lengths}
        return _set_arrays_aside(parts, name, arrays, compresses)
    if isinstance(value, np.ndarray):
        while name in arrays:  # keys that contain a slash may collide
            name += "'"
        arrays[name] = np.require(value, requirements="C")
        if not compresses or value.nbytes < _SMALLEST_COMPRESSED_BYTES:
            return {_ARRAY: name}
        arrays[name] = np.frombuffer(block.compress(arrays[name]), np.uint8)
        return {_ARRAY: name, "lz4_of": [value.dtype.str, *value.shape]}
    if isinstance(value, dict):
        return {key: _set_arrays_aside(child, f"{name}/{key}", arrays, compresses) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_set_arrays_aside(child, f"{name}/{index}", arrays, compresses) for index, child in enumerate(value)]
    if isinstance(value, np.generic):
        return value.item()
    return value


def _restored(node: State, arrays: dict[str, np.ndarray]) -> Any:
    if _STRINGS in node:
        whole = node[_STRINGS].tobytes()
        lengths = node["lengths"]
        strings = (whole[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()]))
        return np.fromiter(strings, object, lengths.size).reshape(lengths.shape)
    if _ARRAY not in node:
        return node
    if "lz4_of" not in node:
        return arrays[node[_ARRAY]]
    dtype, *shape = node["lz4_of"]
    return np.frombuffer(block.decompress(arrays[node[_ARRAY]], return_bytearray=True), dtype).reshape(shape)


def save(path: Path, state: State, compresses: bool = False) -> None:
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_set_arrays_aside(state, "", arrays, compresses))
    metadata = {"format_version": str(FORMAT_VERSION), "state": structure, "crc32": _checksum(structure, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))
    heartbeat.note_progress()  # a replay snapshot is many files, and may take minutes


def load(path: Path) -> State:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    try:
        header_bytes = int.from_bytes(content[:8], "little")
        metadata = json.loads(content[8 : 8 + header_bytes])["__metadata__"]
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, newer than this raylearn reads; upgrade it")
        arrays = safetensors.numpy.load(content)
        if _checksum(metadata["state"], arrays) != metadata["crc32"]:
            raise ValueError
        state = json.loads(metadata["state"], object_hook=lambda node: _restored(node, arrays))
        return upgraded_tensors(state, version)
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise DamagedFileError(f"{path} is truncated or damaged, or is no raylearn checkpoint") from None
