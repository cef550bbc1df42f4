"""A loss with what differentiating it needs, and the choice between the compiled path and PyTorch."""

import inspect
import pkgutil
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raylearn.core.seeding import derive_seed
from raylearn.learning import equations
from raylearn.learning.engine import Engine, TargetNetwork
from raylearn.learning.loss import Loss
from raylearn.learning.settings import LearnerSettings
from raylearn.rollout.task import Task

if TYPE_CHECKING:
    from raylearn.learning.compiled.engine import Kernel

# With fewer products in a forward pass, handing work to a second thread costs about as much as it saves.
_THREADED_PRODUCTS = 4_000_000
# The kernels have at most two threads. From about so many products, PyTorch's threads should be faster.
_LARGE_PRODUCTS = 200_000_000
_MANY_CORES = 4


def loss_checksum(kind: type[Loss[Any]]) -> int | None:
    """The checksum of the source that a kernel is the derivative of, with the equations that it names. A class that
    was typed at a prompt has none."""
    try:
        code = kind.__call__.__code__
        named = [getattr(equations, name) for name in code.co_names if inspect.isfunction(vars(equations).get(name))]
        return zlib.crc32("".join(map(inspect.getsource, [code, *named])).encode())
    except (OSError, AttributeError):
        return None


@dataclass(frozen=True)
class KernelReference:
    """A kernel, and the one text of a loss that it is the derivative of. Any other loss, edit or new option runs in
    PyTorch, and is never ignored."""

    name: str
    """`module:Class`, so that numba loads only where it is used."""
    checksum: int

    def covers(self, loss: Loss[Any]) -> bool:
        # In a copy of the file, the same text may name other equations and constants.
        is_built_in = type(loss).__call__.__module__.startswith("raylearn.")
        return is_built_in and loss_checksum(type(loss)) == self.checksum

    def load(self) -> type["Kernel"]:
        return pkgutil.resolve_name(self.name)


@dataclass(frozen=True)
class Objective:
    """What is minimized, and the ways to differentiate it."""

    loss: Loss[Any]
    target: TargetNetwork | None = None
    kernel: KernelReference | None = None

    def is_compiled(self, task: Task, settings: LearnerSettings) -> bool:
        """Whether a kernel makes the whole update."""
        return self.kernel is not None and self.kernel.covers(self.loss) and _suits_compiled_layers(task, settings)

    def has_compiled_layers(self, task: Task, settings: LearnerSettings) -> bool:
        """Whether PyTorch differentiates only the loss. A critic reads an action that the loss chooses, and pictures
        gain from the compiled layers only where a kernel holds a whole batch of them."""
        model = task.model
        if self.is_compiled(task, settings) or model.head_shape.action_inputs or model.observations.images:
            return False
        return _suits_compiled_layers(task, settings)

    def unknown_code(self, task: Task) -> str | None:
        """Names the code of an update that is not known to run the same operations at every call, if there is any.
        The unedited losses that have a kernel are known to. A subclass is not, since it may replace any method."""
        kind = type(self.loss)
        methods = [method for _, method in inspect.getmembers(kind, inspect.isfunction)]
        is_built_in = all(code.__module__.startswith("raylearn.") for code in (kind, *methods))
        if not (is_built_in and self.kernel is not None and self.kernel.covers(self.loss)):
            return f"the loss {kind.__name__}"
        if task.model.settings.encoder:
            return "model.encoder"
        return None

    def path(self, task: Task, settings: LearnerSettings) -> str:
        if self.is_compiled(task, settings):
            return "compiled"
        if self.has_compiled_layers(task, settings):
            return "PyTorch with compiled layers"
        if settings.device == "cpu":
            return "PyTorch"
        return f"PyTorch on {settings.device}"


def _suits_compiled_layers(task: Task, settings: LearnerSettings) -> bool:
    if not task.model.is_compiled or settings.device != "cpu" or settings.replicas > 1:
        return False
    is_large = not task.model.observations.images and settings.batch_size * task.model.rough_size >= _LARGE_PRODUCTS
    return not (is_large and task.most_threads >= _MANY_CORES)


def _kernel_threads(task: Task, settings: LearnerSettings) -> int:
    """Only fully connected layers let another thread run beside them."""
    if settings.threads:
        return settings.threads
    if task.model.observations.images or settings.batch_size * task.model.rough_size < _THREADED_PRODUCTS:
        return 1
    return task.most_threads


def make_engine(task: Task, settings: LearnerSettings, objective: Objective, rank: int = 0) -> Engine:
    """The engine has the run's initial weights, which are the same on both paths."""
    seed = derive_seed(task.seed, "model")
    # Imported here, so that each path starts without the other's libraries.
    if objective.kernel is not None and objective.is_compiled(task, settings):
        from raylearn.learning.compiled.engine import CompiledEngine

        kernel = objective.kernel.load()
        threads = _kernel_threads(task, settings)
        return CompiledEngine(task.model, seed, kernel, objective.loss, objective.target, threads)
    from raylearn.learning.networks import TorchLayers
    from raylearn.learning.torch_engine import TorchEngine

    layers = TorchLayers
    if objective.has_compiled_layers(task, settings):
        from raylearn.learning.compiled.under_autograd import CompiledLayers

        layers = CompiledLayers
    unknown_code = objective.unknown_code(task)
    return TorchEngine(task, settings, objective.loss, objective.target, seed, rank, unknown_code, layers)
