"""The memory that learning from sets takes. It grows with their rows, which no space declares."""

from raylearn.models.spec import ModelSettings
from raylearn.spaces.observations import SetSizes

_MINIBATCH_BYTES = 512 << 20
_FLOAT_BYTES = 4
# How many vectors of `row_width` a forward and a backward pass hold at their peak.
_VECTORS_PER_ROW = 7
_VECTORS_PER_ATTENDING_ROW = 12
_VECTORS_PER_NODE = 6
_VECTORS_PER_MESSAGE = 2
_UNPACKED_COPIES = 4  # the columns, their features, and the indices in 64 bits


def gradient_bytes(settings: ModelSettings, sizes: SetSizes) -> int:
    """About what the sets of one observation take while a loss is differentiated. That is far more than their own
    bytes, since each layer's output for each row is kept for the backward pass."""
    vectors = _VECTORS_PER_ROW * sizes.rows
    if not settings.encoder:
        if settings.set_encoder == "attention":
            vectors += _VECTORS_PER_ATTENDING_ROW * sizes.rows
        if sizes.edges:  # each edge carries two messages in each round
            vectors += (_VECTORS_PER_NODE + settings.message_rounds) * sizes.rows
            vectors += (_VECTORS_PER_MESSAGE + settings.message_rounds) * 2 * sizes.edges
    return vectors * settings.row_width * _FLOAT_BYTES + _UNPACKED_COPIES * sizes.packed_bytes


def steps_within(budget_bytes: int, bytes_each: int) -> int:
    """A power of two, so that sets of about the same size lead to the same settings."""
    steps = max(1, budget_bytes // max(1, bytes_each))
    return 1 << (steps.bit_length() - 1)


def most_minibatch_steps(bytes_each: int) -> int:
    """The largest minibatch that fits in memory, if each observation takes these `gradient_bytes`."""
    return steps_within(_MINIBATCH_BYTES, bytes_each)
