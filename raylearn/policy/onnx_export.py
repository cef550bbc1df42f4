"""A policy as one ONNX file: raw observations in, the env's actions out."""

import json
import logging
import math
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
from raylearn.policy.familiarity import Familiarity
from raylearn.policy.onnx_inputs import EXAMPLE_BATCH, OnnxInput, onnx_inputs, read_inputs
from raylearn.policy.policy import warn_of_breaches
from raylearn.records.messages import State
from raylearn.spaces.choices import unravelled
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.structure import leaf_spaces
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import require_writable, write_atomically
from raylearn.units.returns import ValueScale, in_reward_units

FORMAT_VERSION = 1
"""The version of the file's metadata."""


class _RuntimeGenerator:
    """Its draws become ONNX's own random operators."""

    state = None

    def uniform(self, like: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(like)

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(like)


class _ExportedPolicy(nn.Module):
    """The model and `ActionSpec.to_env`, in operations that can be traced."""

    def __init__(self, model: Model, input_names: list[str], samples: bool, policy: State) -> None:
        super().__init__()
        self._side = policy["side"]
        self.familiarity = Familiarity(model.spec, policy)
        self._input_names = input_names
        self._samples = samples
        self._value_scale: ValueScale | None = policy["learner"]["weights"]["value_scale"]
        self.model = model
        self._spec = model.spec
        self._actions = model.spec.actions

    def forward(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        spec = self._spec
        given = dict(zip(self._input_names, inputs))
        observations, mask = read_inputs(spec, given, self._side)
        state = None
        if spec.settings.lstm:
            state = inputs[-1]
        outputs, state = self.model(observations, state)
        policy = spec.acting_policy(outputs, mask, self._value_scale)
        if self._samples:
            chosen = policy.sample(_RuntimeGenerator())
        else:
            chosen = policy.mode()
        sizes = self._actions.env_sizes
        if spec.packer.parts:
            sizes = observations[MASK_KEY].sizes
        results = self._to_env(chosen, sizes)
        if not spec.critic_leaves:
            results.append(in_reward_units(spec.read(outputs, mask).value, self._value_scale))
        if state is not None:
            results.append(state)
        if self.familiarity.leaves:
            results.append(self._are_familiar(given, outputs))
        return tuple(results)

    def _are_familiar(self, given: dict[str, torch.Tensor], outputs: torch.Tensor) -> torch.Tensor:
        """A NaN fails every comparison, and one in a picture or a set shows in the outputs."""
        flags = [~outputs.isnan()]
        for leaf, middle, reach, _ in self.familiarity.leaves:
            distances = (given[leaf.name].double() - torch.tensor(middle.tolist(), dtype=torch.float64)).abs()
            flags.append((distances <= torch.tensor(reach.tolist(), dtype=torch.float64)).reshape(-1, leaf.size))
        return torch.cat(flags, 1).all(1)

    def _to_env(self, chosen: nest.Nest, sizes: list[int]) -> list[torch.Tensor]:
        """Returns a tensor for each leaf of the env's action. In `chosen`, the choices come before the reals."""
        actions = self._actions
        if not isinstance(chosen, tuple):
            chosen = (chosen,)
        choices, reals = chosen[0], chosen[-1]
        if actions.sizes:
            choices = self._env_choices(choices, sizes)
        if actions.reals:
            reals = self._env_reals(reals)
        leaves = []
        for part in actions.parts:
            size = math.prod(part.shape)
            dtype = getattr(torch, np.dtype(part.dtype).name)
            if isinstance(part, spaces.Box):
                leaf, reals = reals[:, :size], reals[:, size:]
                if not dtype.is_floating_point:
                    leaf = leaf.round()
            else:
                leaf, choices = choices[:, :size], choices[:, size:]
            leaves.append(leaf.reshape(-1, *part.shape).to(dtype))
        return leaves

    def _env_choices(self, choices: torch.Tensor, sizes: list[int]) -> torch.Tensor:
        actions = self._actions
        choices = choices.reshape(-1, len(actions.sizes))
        if actions.is_joint:
            choices = torch.stack(unravelled(choices[:, 0], sizes), 1)
        return choices + torch.tensor(actions.starts.tolist())

    def _env_reals(self, reals: torch.Tensor) -> torch.Tensor:
        actions = self._actions
        center, radius, low, high = (
            torch.tensor(array.tolist(), dtype=torch.float64)
            for array in (actions.center, actions.radius, actions.low, actions.high)
        )
        return torch.minimum(torch.maximum(center + radius * reals.double(), low), high)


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
    stored = folder.checkpoints.load(checkpoint)
    state = policy_of(stored, agent, "--agent")
    warn_of_breaches(stored)
    require_writable(file)
    if sample is None:
        sample = state["samples"]
    program = _trace(state, sample, bool_mask)
    proto = program.model_proto
    _remove_notes(proto)
    graph = program.model.graph
    signature = Signature(inputs=_described(graph.inputs), outputs=_described(graph.outputs), samples=sample)
    facts = {"format_version": FORMAT_VERSION, "release": version("raylearn"), "steps": state["steps"]}
    for key, value in (facts | signature._asdict()).items():
        proto.metadata_props.add(key=f"raylearn.{key}", value=json.dumps(value))
    write_atomically(file, proto.SerializeToString())
    return signature


def _trace(policy: State, samples: bool, bool_mask: bool) -> "torch.onnx.ONNXProgram":
    spec = ModelSpec.from_json(policy["model"])
    weights = policy["learner"]["weights"]
    model = Model(spec)
    model.load(weights)
    model.untie_parameters()  # the exporter would take views of one vector for shared weights

    if bool_mask and not spec.packer.given.masks:
        raise InputError("--bool-mask: this policy has no action mask")
    inputs = onnx_inputs(spec, bool_mask)
    output_names = ["/".join(map(str, ("action", *path))) for path, _ in leaf_spaces(spec.action_space, "action")]
    if not spec.critic_leaves:
        output_names.append("value")
    if (lstm_state := initial_state(spec, EXAMPLE_BATCH)) is not None:
        inputs["lstm_state"] = OnnxInput(torch.from_numpy(lstm_state))
        output_names.append("next_lstm_state")

    module = _ExportedPolicy(model, list(inputs), samples, policy).eval()
    if module.familiarity.leaves:
        output_names.append("familiar")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                ([each.example for each in inputs.values()],),
                input_names=[_input_name(name, output_names) for name in inputs],
                output_names=output_names,
                dynamic_shapes=([each.dynamic_axes for each in inputs.values()],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TrainingError(f"PyTorch could not export this model: {error.__cause__ or error}") from error
    assert program is not None
    return program


def _input_name(name: str, output_names: list[str]) -> str:
    """ONNX does not let an input and an output share a name."""
    if name in output_names:
        return f"observation/{name}"
    return name


def _remove_notes(message: Any) -> None:
    """The exporter annotates nodes with stack traces, which show the user's paths and lines of their code."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif hasattr(value, "ListFields"):
            _remove_notes(value)
        elif field.message_type is not None:  # a list of messages
            for child in value:
                _remove_notes(child)
