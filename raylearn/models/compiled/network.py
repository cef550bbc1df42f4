"""The compiled twin of `Model`."""

from typing import NamedTuple

import numpy as np

from raylearn.models.compiled.activations import RELU, TANH
from raylearn.models.compiled.encoders import Features, NetworkInputs, make_encoder
from raylearn.models.compiled.layout import Hidden, Layout, Vectors
from raylearn.models.compiled.loops import compiled, side_by_side
from raylearn.models.compiled.lstm import Lstm
from raylearn.models.compiled.perceptron import Layer, Perceptron, Stack, Stage, Streams
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import Weights
from raylearn.spaces.observations import Observations
from raylearn.units.scales import Standardizer

_ACTIVATIONS = {"relu": RELU, "tanh": TANH}


class UnrollState(NamedTuple):
    first_states: np.ndarray
    ended: np.ndarray
    """The ends of episodes, as [time, sequence]."""


@compiled
def _join(main: np.ndarray, log_stds: np.ndarray, values: np.ndarray, policy_width: int) -> np.ndarray:
    outputs = np.empty((len(main), policy_width + len(log_stds) + 1), np.float32)
    for row in range(len(main)):
        for column in range(policy_width):
            outputs[row, column] = main[row, column]
        for real in range(len(log_stds)):
            outputs[row, policy_width + real] = log_stds[real]
        outputs[row, -1] = values[row, -1]
    return outputs


@compiled
def _split(d_outputs: np.ndarray, d_log_stds: np.ndarray, is_separate: bool) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `_join`. Returns the derivatives by the main layers' outputs and by the values."""
    policy_width = d_outputs.shape[1] - len(d_log_stds) - 1
    if is_separate:
        d_main = np.empty((len(d_outputs), policy_width), np.float32)
        d_values = np.empty((len(d_outputs), 1), np.float32)
    else:  # the value is the main layers' last output
        d_main = np.empty((len(d_outputs), policy_width + 1), np.float32)
        d_values = d_main
    for real in range(len(d_log_stds)):
        d_log_stds[real] = 0
    for row in range(len(d_outputs)):
        for column in range(policy_width):
            d_main[row, column] = d_outputs[row, column]
        for real in range(len(d_log_stds)):
            d_log_stds[real] += d_outputs[row, policy_width + real]
        d_values[row, -1] = d_outputs[row, -1]
    return d_main, d_values


class CompiledNetwork:
    def __init__(self, spec: ModelSpec, shared: Vectors | None = None) -> None:
        """With another network's vectors it has the same weights and gradient, and its own activations."""
        self.spec = spec
        self.layout = layout = Layout(spec)
        self.last_layers = layout.last_layers
        self.vectors = vectors = shared or Vectors(layout.size)
        self.free, self.d_free = vectors.of(layout.free)
        self.encoder = make_encoder(spec, vectors, layout)
        self._activation = _ACTIVATIONS[spec.settings.activation]
        self.core: Lstm | None = None
        if layout.core:
            self.core = Lstm(vectors, layout.core)
        trunk = self._stages(layout.trunk)
        head = Stage(layout.head)
        self._after_trunk: Layer | None = None
        if layout.streams:
            advantages, value = (self._stages(stream) for stream in layout.streams)
            self._after_trunk = Streams(vectors, layout.head, spec.actions.logits, advantages, value)
        elif self.core:
            self._after_trunk = Perceptron(vectors, [head])
        else:
            trunk.append(head)
        self.trunk = self._after_encoder(trunk)
        """The main layers, as far as an LSTM or two streams. Without those it ends in the head."""
        self.values = [self._after_encoder([*self._stages(each.hidden), Stage(each.head)]) for each in layout.values]
        """A separate value, or two critics."""
        self._is_joined = not spec.head_shape.action_inputs and bool(len(self.free) or self.values)
        self._policy_width = spec.actions.logits + spec.actions.reals
        self._encoded: Features = self.free  # a placeholder until the first `run`

    def _stages(self, hidden: list[Hidden]) -> list[Stage]:
        stages = []
        for dense, norm in hidden:
            if norm is None:
                stages.append(Stage(dense, self._activation))
            else:
                stages += [Stage(dense), Stage(norm, self._activation)]
        return stages

    def _after_encoder(self, stages: list[Stage]) -> Layer:
        if not stages:
            return Stack([])
        return self.encoder.reader(stages)

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        if standardizer is not None:
            self.encoder.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        for part in self.layout.value_slices:  # a head lies as in the model
            self.vectors.parameters[part] *= factor

    def load(self, weights: Weights) -> None:
        self.vectors.write(self.vectors.parameters, weights["parameters"])
        self.set_standardizer(weights["standardizer"])

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        seen = self.encoder.see_all(observations)
        if self.core is None or state is None:
            return self.run(seen), None
        outputs = self.run(seen, UnrollState(state, ended=np.zeros((1, len(state)), np.bool_)))
        return outputs, self.core.last_states()

    def run(self, seen: NetworkInputs, unrolling: UnrollState | None = None) -> np.ndarray:
        """The outputs of `Model.forward`."""
        encoded = self._encoded = self.encoder.forward(seen)
        main = self.trunk.forward(encoded)
        if self.core is not None:
            assert unrolling is not None
            main = self.core.forward(main, *unrolling)
        if self._after_trunk is not None:
            main = self._after_trunk.forward(main)
        if self._is_joined:
            values = main
            if self.values:
                values = self.values[0].forward(encoded)
            return _join(main, self.free, values, self._policy_width)
        if self.values:
            judged = self.encoder.with_actions(encoded, np.tanh(main[:, : self.spec.actions.reals]))
            return side_by_side(main, np.minimum(*(critic.forward(judged) for critic in self.values)))
        return main

    def backward(self, d_outputs: np.ndarray) -> None:
        """Overwrites the gradient, given the derivative by the outputs of the latest `run`. It does not cover critics,
        whose kernel runs their layers itself."""
        if self._is_joined:
            d_outputs, d_values = _split(d_outputs, self.d_free, bool(self.values))
            for value in self.values:
                value.backward(d_values)
        if self._after_trunk is not None:
            d_outputs = self._after_trunk.backward(d_outputs)
        if self.core is not None:
            d_outputs = self.core.backward(d_outputs)
        self.trunk.backward(d_outputs)
        self.encoder.backward(self._encoded)
