"""Whether `torch.compile` would pay on the PyTorch path: one forward and backward pass, on one thread."""

import time
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from tasks import rate

from raylearn.core.machine import reuse_freed_memory
from raylearn.models.heads import QHead
from raylearn.models.model import Model
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.models.tensors import to_tensors

MODELS = {
    "the Nature CNN, batch 32": (spaces.Box(0, 255, (4, 84, 84), np.uint8), [512], 32),
    "64×64, batch 64": (spaces.Box(-1, 1, (4,)), [64, 64], 64),
}


def step(model, forward, batch):
    model.gradient(forward(batch)[0].square().mean())


if __name__ == "__main__":
    torch.set_num_threads(1)
    reuse_freed_memory()
    for name, (space, hidden, rows) in MODELS.items():
        spec = ModelSpec(ModelSettings(hidden=hidden), space, spaces.Discrete(6), QHead(dueling=True))
        model, batch = Model(spec, 0), to_tensors({"observation": np.stack([space.sample() for _ in range(rows)])})
        eager, compiled = (partial(step, model, forward, batch) for forward in (model, torch.compile(model)))
        started = time.perf_counter()
        compiled()
        seconds = time.perf_counter() - started
        low, median, high = sorted(rate(compiled, 1, 1.5) / rate(eager, 1, 1.5) for _ in range(3))
        print(f"{name}: {median:.2f}× ({low:.2f} to {high:.2f}) after {seconds:.0f} s of compiling")
