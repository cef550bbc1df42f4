"""Holding the ratio of samples to inserts."""

from raylearn.records.messages import State


class RateLimiter:
    """Every insert after the warm-up earns `samples_per_insert` samples. It only answers questions; the
    dataflow chooses what to schedule. Inserting pauses while more than `slack_samples` are unspent."""

    def __init__(self, samples_per_insert: float | None, warmup: int, batch_size: int, slack_samples: float) -> None:
        if slack_samples < batch_size:
            raise ValueError("with less slack than a batch, neither inserting nor sampling could go on")
        self._ratio, self._warmup, self._batch_size = samples_per_insert, warmup, batch_size
        self._slack_samples = slack_samples
        self._warmup_left = warmup
        self._unspent = 0.0
        self.inserts_after_warmup = 0

    def inserted(self, count: int) -> None:
        earning = max(0, count - self._warmup_left)
        self._warmup_left -= count - earning
        self.inserts_after_warmup += earning
        self._unspent += earning * (self._ratio or 0)

    def sampled(self, count: int) -> None:
        """A negative count returns samples that were scheduled but lost."""
        self._unspent -= count if self._ratio else 0

    def may_insert(self, inserts_in_flight: int) -> bool:
        earning = max(0, inserts_in_flight - self._warmup_left)
        return self._ratio is None or self._unspent + earning * self._ratio < self._slack_samples

    def allowed_samples(self, at_most: int) -> int:
        """Returns how many samples may be drawn now, in whole batches."""
        if self._warmup_left:
            return 0
        return (
            at_most if self._ratio is None else min(at_most, int(self._unspent // self._batch_size) * self._batch_size)
        )

    def holds(self, stored: int) -> None:
        """Replay was lost or restored and now holds this many, so the warm-up may begin again."""
        self.await_inserts(max(0, self._warmup - stored))

    def await_inserts(self, count: int) -> None:
        """Nothing is sampled until so many more have come, and those earn no samples."""
        self._warmup_left = count
        if count:
            self._unspent = 0.0

    @property
    def awaited_inserts(self) -> int:
        return self._warmup_left

    def state_dict(self) -> State:
        return {"unspent": self._unspent, "inserts_after_warmup": self.inserts_after_warmup}

    def load_state_dict(self, state: State) -> None:
        self._unspent, self.inserts_after_warmup = state["unspent"], state["inserts_after_warmup"]
