"""A policy as one ONNX file: raw observations in, the env's actions out."""

import json
import logging
import math
import os
import warnings
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from raylearn.core import nest
from raylearn.core.errors import InputError, TrainingError, import_extra
from raylearn.models.model import Model
from raylearn.models.network import initial_state
from raylearn.models.spec import ModelSpec
from raylearn.policy.description import policy_of
from raylearn.policy.onnx_inputs import EXAMPLE_BATCH, OnnxInput, onnx_inputs, read_inputs
from raylearn.policy.policy import warn_of_breaches
from raylearn.spaces.structure import leaf_spaces
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import write_atomically
from raylearn.units.returns import ValueScale, in_reward_units

FORMAT_VERSION = 1
"""Of the file's metadata."""


class _RuntimeGenerator:
    """Its draws become ONNX's own random operators."""

    state = None

    def uniform(self, like: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(like)

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(like)


class _ExportedPolicy(nn.Module):
    """The model and `ActionSpec.to_env`, in operations that can be traced."""

    def __init__(
        self, model: Model, input_names: list[str], samples: bool, value_scale: ValueScale | None, side: int | None
    ) -> None:
        super().__init__()
        self._side = side
        self._input_names, self._samples, self._value_scale = input_names, samples, value_scale
        self.model, self._spec, self._actions = model, model.spec, model.spec.actions

    def forward(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        spec = self._spec
        observations, mask = read_inputs(spec, dict(zip(self._input_names, inputs)), self._side)
        outputs, state = self.model(observations, inputs[-1] if spec.settings.lstm else None)
        policy = spec.acting_policy(outputs, mask, self._value_scale)
        chosen = policy.sample(_RuntimeGenerator()) if self._samples else policy.mode()
        values = [] if spec.state_size else [in_reward_units(spec.read(outputs, mask).value, self._value_scale)]
        return (*self._to_env(chosen), *values, *([] if state is None else [state]))

    def _to_env(self, chosen: nest.Nest) -> list[torch.Tensor]:
        actions = self._actions
        parts = chosen if isinstance(chosen, tuple) else (chosen,)
        choices = reals = parts[0]
        if actions.sizes:
            choices = parts[0].reshape(-1, len(actions.sizes))
            if actions.combinations is not None:
                choices = torch.tensor(actions.combinations.tolist())[choices[:, 0]]
            choices = choices + torch.tensor(actions.starts.tolist())
        if actions.reals:
            center, radius, low, high = (
                torch.tensor(array.tolist(), dtype=torch.float64)
                for array in (actions.center, actions.radius, actions.low, actions.high)
            )
            reals = torch.minimum(torch.maximum(center + radius * parts[-1].double(), low), high)
        values = []
        for part in actions.parts:
            size, dtype = math.prod(part.shape), getattr(torch, np.dtype(part.dtype).name)
            if isinstance(part, spaces.Box):
                value, reals = (
                    reals[:, :size] if dtype.is_floating_point else reals[:, :size].round(),
                    reals[:, size:],
                )
            else:
                value, choices = choices[:, :size], choices[:, size:]
            values.append(value.reshape(-1, *part.shape).to(dtype))
        return values


class Signature(NamedTuple):
    """The type and shape of each input and output in words, by its name."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    samples: bool


def _described(values: Iterable[Any]) -> dict[str, str]:
    described = {}
    for value in values:
        shape = ["batch", *map(str, value.shape[1:])]
        described[value.name] = f"{value.dtype.numpy()} [{', '.join(shape)}]"
    return described


def export_onnx(
    run: str,
    file: Path,
    checkpoint: str = "best",
    bool_mask: bool = False,
    sample: bool | None = None,
    agent: str | None = None,
) -> Signature:
    for module in ("onnx", "onnxscript"):
        import_extra(module, "onnx", "Exporting to ONNX")
    folder = RunFolder.existing(run)
    state = policy_of(folder.checkpoints.load(checkpoint), agent, "--agent")
    warn_of_breaches(state)
    if not file.parent.is_dir() or file.is_dir():
        raise InputError(f"cannot write {file}: it should be a file in a folder that exists")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {file}: its folder is read-only; choose another with --onnx")
    samples = state["samples"] if sample is None else sample
    spec = ModelSpec.from_json(state["model"])
    model = Model(spec)
    model.load(state["learner"]["weights"])
    model.untie_parameters()  # the exporter would take views of one vector for shared weights

    if bool_mask and not spec.packer.given.masks:
        raise InputError("--bool-mask: this policy has no action mask")
    examples = onnx_inputs(spec, bool_mask)
    if (memory := initial_state(spec, EXAMPLE_BATCH)) is not None:
        examples["lstm_state"] = OnnxInput(torch.from_numpy(memory))
    outputs = ["/".join(map(str, ("action", *path))) for path, _ in leaf_spaces(spec.action_space, "action")]
    outputs += ["value"] * (not spec.state_size) + ["next_lstm_state"] * (memory is not None)
    inputs = [f"observation/{name}" if name in outputs else name for name in examples]
    axes = [{0: "batch", **({1: each.row_axis} if each.row_axis else {})} for each in examples.values()]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _ExportedPolicy(
                    model, [*examples], samples, state["learner"]["weights"]["value_scale"], state["side"]
                ).eval(),
                ([each.example for each in examples.values()],),
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TrainingError(f"PyTorch could not export this model: {error.__cause__ or error}") from error
    assert program is not None
    proto = program.model_proto
    _remove_notes(proto)
    signature = Signature(_described(program.model.graph.inputs), _described(program.model.graph.outputs), samples)
    facts = {"format_version": FORMAT_VERSION, "release": version("raylearn"), "steps": state["steps"]}
    for key, value in (facts | signature._asdict()).items():
        proto.metadata_props.add(key=f"raylearn.{key}", value=json.dumps(value))
    write_atomically(file, proto.SerializeToString())
    return signature


def _remove_notes(message: Any) -> None:
    """The exporter annotates nodes with stack traces, which show the user's paths and lines of their code."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(child)
