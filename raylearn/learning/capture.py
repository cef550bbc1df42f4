"""Replaying a loss's forward and backward pass as a CUDA graph, which saves launching its kernels one by one.

A graph holds Python's numbers as constants, such as a schedule's value. Those last for one batch, so each batch is
captured anew. That costs about two eager updates, and needs no tensor to stay where it is between batches.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

import torch

from raylearn.core.errors import describe
from raylearn.core.logging import log

FEWEST_MINIBATCHES = 6
"""A capture pays only if a batch has so many minibatches of one size."""
_TOLERANCE = 0.01  # a GPU's sums come in any order, and its convolutions round to ten bits


class Derivative(NamedTuple):
    """What differentiating one minibatch gives."""

    gradient: torch.Tensor
    rows: torch.Tensor
    errors: torch.Tensor | None
    metrics: dict[str, torch.Tensor]


Differentiate = Callable[[torch.Tensor], Derivative]


class Recorder(Protocol):
    def rehearse(self, run: Callable[[], Derivative]) -> tuple[Derivative, bool]:
        """Runs it eagerly, and also returns whether it waited for the device."""

    def record(self, run: Callable[[], Derivative]) -> tuple[Derivative, Callable[[], None]]:
        """Returns its tensors, and a function that runs its operations again and thereby fills them."""


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._first: torch.cuda.CUDAGraph | None = None
        """Later graphs share its pool of memory, which would be freed with it."""

    def rehearse(self, run: Callable[[], Derivative]) -> tuple[Derivative, bool]:
        usual = torch.cuda.get_sync_debug_mode()
        with self._on_own_stream(), warnings.catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                derivative = run()
            finally:
                torch.cuda.set_sync_debug_mode(usual)
        return derivative, any("called a synchronizing" in str(warning.message) for warning in heard or ())

    def record(self, run: Callable[[], Derivative]) -> tuple[Derivative, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        pool = None
        if self._first is not None:
            pool = self._first.pool()
        with self._on_own_stream():  # torch.cuda.graph would also empty the allocator's cache, for every batch
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                derivative = run()
            except BaseException:
                with suppress(RuntimeError):  # a second error would hide the cause
                    graph.capture_end()
                raise
            graph.capture_end()
        if self._first is None:
            self._first = graph
        return derivative, graph.replay

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """CUDA captures nothing on the default stream."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)


def recorder_for(device: torch.device) -> Recorder | None:
    if device.type != "cuda":
        return None
    return CudaRecorder(device)


class _Graph:
    def __init__(self, recorder: Recorder, differentiate: Differentiate, sequences: torch.Tensor) -> None:
        self._sequences = sequences.clone()
        self._derivative, self._replay = recorder.record(lambda: self._with_means(differentiate(self._sequences)))

    def _with_means(self, derivative: Derivative) -> Derivative:
        self._means = torch.stack([values.mean() for values in derivative.metrics.values()])
        return derivative

    def __call__(self, sequences: torch.Tensor) -> Derivative:
        """Only the metrics outlast the next replay of any graph."""
        self._sequences.copy_(sequences)
        self._replay()
        return self._derivative._replace(metrics=dict(zip(self._derivative.metrics, self._means.clone())))


class Captures:
    """Differentiates by graphs, one for each size of minibatch. The first graph must agree with the eager pass on a
    minibatch that it was not captured with. If it does not, or cannot be captured, all goes on eagerly.

    A replay skips all Python, and no number of trials can show that some code does the same at every call. So
    `unknown_code` names any code in the pass that is not known to do so, and then nothing is captured."""

    def __init__(self, recorder: Recorder, differentiate: Differentiate, unknown_code: str | None) -> None:
        self._recorder, self._differentiate, self._unknown_code = recorder, differentiate, unknown_code
        self._graphs: dict[int, _Graph] = {}
        self._rehearsed: dict[int, torch.Tensor] = {}
        self._is_checked = False
        self._has_failed = False
        self.replays = 0

    def release(self) -> None:
        """Drops all graphs at once, before a new batch. A graph takes its stream's cuBLAS workspace along, so none may
        go while another is in use."""
        self._graphs = {}
        self._rehearsed = {}

    def differentiate(self, sequences: torch.Tensor) -> Derivative:
        size = len(sequences)
        if self._unknown_code is not None and not self._has_failed:
            self._give_up(f"{self._unknown_code} may do something else at each call, which a graph would not repeat")
        if self._has_failed:
            return self._differentiate(sequences)
        if size not in self._rehearsed:
            derivative, has_waited = self._recorder.rehearse(lambda: self._differentiate(sequences))
            self._rehearsed[size] = sequences
            if has_waited:
                self._give_up("the model waits for the GPU within an update, as it does to unpack sets")
            return derivative
        if size not in self._graphs:
            try:
                self._graphs[size] = self._capture(self._rehearsed[size], sequences)
            except Exception as error:
                self._give_up(describe(error))
                return self._differentiate(sequences)
        self.replays += 1
        return self._graphs[size](sequences)

    def _capture(self, sequences: torch.Tensor, others: torch.Tensor) -> _Graph:
        graph = _Graph(self._recorder, self._differentiate, sequences)
        if not self._is_checked:
            expected = self._differentiate(others).gradient
            found = graph(others).gradient
            if not (found - expected).norm() <= _TOLERANCE * expected.norm():
                raise ArithmeticError("the graph's gradient differs from the eager one")
            self._is_checked = True
        return graph

    def _give_up(self, cause: str) -> None:
        self._has_failed = True
        log.warning("The updates run without a CUDA graph, which is slower: %s", cause)
