"""Finding the device that a setting names."""

import torch

from raylearn.core.errors import SettingError


def choose_device(name: str, setting: str) -> torch.device:
    """`auto` is settled only here, in the actor, since Ray may have counted a GPU that PyTorch cannot use."""
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("cpu")
    device = torch.device(name)
    available = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if device.type in available and (device.index or 0) >= available[device.type]:
        raise SettingError(setting, f"PyTorch finds no {name} device; use auto or cpu")
    return device


def spare_bytes(device: torch.device) -> int:
    """How much of a GPU's memory may hold data for good. The other half is for updates, and for workers that act."""
    if device.type != "cuda":
        return 0
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes // 2
