"""Running jobs as Ray Tune's trials. Tune places them and ends those that lag; their results are their own files."""

import logging
import math
import queue
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from raylearn.core.errors import describe
from raylearn.runtime.ray.cluster import environment, restore_user_environment

_QUIET_TUNE = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
_QUIET_TUNE |= {"TUNE_DISABLE_STRICT_METRIC_CHECKING": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0", "RAY_AIR_NEW_OUTPUT": "0"}
_GRACE_SHARE = 0.3
_REDUCTION = 2


class Ending(NamedTuple):
    is_whole: bool
    error: str = ""


class Link:
    """Between a job's thread and its trial."""

    def __init__(self) -> None:
        self.results: queue.Queue[dict[str, Any]] = queue.Queue()
        self.stopping = threading.Event()
        self.verdicts = threading.Semaphore(0)

    def report(self, steps: int, score: float) -> None:
        """Waits for Tune's verdict, or a quick job would be over before it."""
        self.results.put({"steps": steps, "score": score})
        if not self.should_stop():
            self.verdicts.acquire()

    def should_stop(self) -> bool:
        return self.stopping.is_set()


Job = Callable[[Link], None]


class _Trial(tune.Trainable):
    """The job has a thread of its own, so that a stop lets it save."""

    def setup(self, config: dict[str, Any], jobs: Sequence[Job] = ()) -> None:
        restore_user_environment()
        self._link = Link()
        self._thread = threading.Thread(target=self._work, args=[jobs[config["index"]]], daemon=True)
        self._thread.start()

    def _work(self, job: Job) -> None:
        try:
            job(self._link)
            self._link.results.put({"done": True, "is_whole": True})
        except BaseException as error:
            self._link.results.put({"done": True, "failure": describe(error)})

    def step(self) -> dict[str, Any]:
        if self.iteration:
            self._link.verdicts.release()
        return self._link.results.get()

    def cleanup(self) -> None:
        self._link.stopping.set()
        self._link.verdicts.release()
        self._thread.join()


class _Witness(tune.Callback):
    def __init__(self, ended: Callable[[int, Ending], None]) -> None:
        self._ended = ended

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        result = trial.last_result
        self._ended(trial.config["index"], Ending(result.get("is_whole", False), result.get("failure", "")))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._ended(trial.config["index"], Ending(False, "its process or node died"))


class _OnRequest(tune.Stopper):
    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._should_stop()


def run_jobs(
    jobs: Sequence[Job],
    ended: Callable[[int, Ending], None],
    should_stop: Callable[[], bool],
    most_steps: int | None,
    on_this_node: bool,
) -> None:
    """In the Ray that is connected. Each takes a core.
    With `most_steps`, the worse half is stopped at 30% of them, and again at 60%."""
    scheduler = None
    if most_steps is not None:
        grace = max(1, int(_GRACE_SHARE * most_steps))
        beyond_last_rung = _GRACE_SHARE * (_REDUCTION**2 - 0.5) * most_steps
        scheduler = ASHAScheduler(
            "steps", "score", "max", math.ceil(beyond_last_rung), grace, _REDUCTION, stop_last_trials=False
        )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(_QUIET_TUNE), tempfile.TemporaryDirectory() as scratch:
        resources = {"cpu": 1.0, **({f"node:{ray.util.get_node_ip_address()}": 0.001} if on_this_node else {})}
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(_Trial, jobs=jobs), resources),
            param_space={"index": tune.grid_search(list(range(len(jobs))))},
            tune_config=tune.TuneConfig(scheduler=scheduler),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=_OnRequest(should_stop),
                callbacks=[_Witness(ended)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        tuner.fit()
