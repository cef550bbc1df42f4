"""Observations that a compiled network reads minibatch by minibatch."""

from typing import NamedTuple

import numpy as np

from raylearn.learning.batches import Inputs, as_rows
from raylearn.models.compiled.encoders import NetworkInputs
from raylearn.models.compiled.network import CompiledNetwork, UnrollState


class Minibatch(NamedTuple):
    """Observations that are ready for any network with the same standardizer."""

    rows: np.ndarray
    seen: NetworkInputs
    unrolling: UnrollState | None = None
    burn_in: "Minibatch | None" = None

    def through(self, network: CompiledNetwork) -> np.ndarray:
        """Runs the network on this minibatch, and returns its outputs."""
        if self.burn_in is None:
            return network.run(self.seen, self.unrolling)
        assert network.core is not None and self.unrolling is not None
        self.burn_in.through(network)
        return network.run(self.seen, UnrollState(network.core.last_states(), self.unrolling.ended))


class HeldInputs:
    """A batch's observations, prepared once for all its minibatches."""

    def __init__(self, network: CompiledNetwork, inputs: Inputs) -> None:
        self._inputs = inputs
        self._take = network.encoder.hold(inputs.leaves)
        self._burn_in = None
        if inputs.burn_in is not None:
            earlier = Inputs(
                leaves=as_rows(inputs.burn_in.leaves),
                mask=None,
                first_states=inputs.first_states,
                ended=inputs.burn_in.ended,
            )
            self._burn_in = HeldInputs(network, earlier)

    def take(self, sequences: np.ndarray) -> Minibatch:
        inputs = self._inputs
        rows = inputs.rows_of(sequences)
        if inputs.first_states is None:
            return Minibatch(rows, self._take(rows))
        if inputs.ended is None:
            ended = np.zeros((1, len(sequences)), np.bool_)
        else:
            ended = inputs.ended[:, sequences]
        burn_in = None
        if self._burn_in is not None:
            burn_in = self._burn_in.take(sequences)
        return Minibatch(rows, self._take(rows), UnrollState(inputs.first_states[sequences], ended), burn_in)


def legal_actions(network: CompiledNetwork, inputs: Inputs) -> np.ndarray:
    """The kernels always take a mask."""
    if inputs.mask is None:
        return np.ones((inputs.rows, network.spec.actions.logits), np.bool_)
    return np.array(inputs.mask, order="C")
