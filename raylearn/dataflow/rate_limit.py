"""Holding the ratio of samples to inserts."""

from raylearn.records.messages import State


class RateLimiter:
    """Every insert after the warm-up earns `samples_per_insert` samples. It only answers questions; the
    dataflow chooses what to schedule. Inserting pauses while more than `slack_samples` are unspent."""

    def __init__(self, samples_per_insert: float | None, warmup: int, batch_size: int, slack_samples: float) -> None:
        if slack_samples < batch_size:
            raise ValueError("with less slack than a batch, neither inserting nor sampling could go on")
        self._ratio = samples_per_insert
        self._warmup = warmup
        self._batch_size = batch_size
        self._slack_samples = slack_samples
        self._warmup_left = warmup
        self._unspent = 0.0
        self.inserts_after_warmup = 0

    def inserted(self, count: int) -> None:
        earning = max(0, count - self._warmup_left)
        self._warmup_left -= count - earning
        self.inserts_after_warmup += earning
        if self._ratio is not None:
            self._unspent += earning * self._ratio

    def sampled(self, count: int) -> None:
        """A negative count returns samples that were scheduled but lost."""
        if self._ratio is not None:
            self._unspent -= count

    def may_insert(self, inserts_in_flight: int) -> bool:
        if self._ratio is None:
            return True
        earning = max(0, inserts_in_flight - self._warmup_left)
        return self._unspent + earning * self._ratio < self._slack_samples

    def allowed_samples(self, at_most: int) -> int:
        """Returns how many samples may be drawn now, in whole batches."""
        if self._warmup_left:
            return 0
        if self._ratio is None:
            return at_most
        earned_batches = int(self._unspent // self._batch_size)
        return min(at_most, earned_batches * self._batch_size)

    def restart_warmup(self, stored: int) -> None:
        """After replay was lost or restored, waits for what the `stored` items lack of the warm-up."""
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
        self._unspent = state["unspent"]
        self.inserts_after_warmup = state["inserts_after_warmup"]
