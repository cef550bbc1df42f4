"""Optimizing the PyTorch model's flat parameter vector, on any device."""

from typing import Any

import torch

from raylearn.models.compiled.optimizers import ADAM_BETAS, RMSPROP_DECAY, optimize


class FlatOptimizer:
    """A handful of operations on the one vector, where torch.optim would spend them on each layer."""

    def __init__(self, parameters: torch.Tensor) -> None:
        self._parameters = parameters
        self.statistics = parameters.new_zeros((2, len(parameters)))
        self._first, self._second = self.statistics
        self._denominator = torch.empty_like(parameters)
        self.step(torch.zeros_like(parameters), 1, 0.0, True, 1.0, 1.0)  # changes nothing, but compiles now

    def step(self, gradient: torch.Tensor, step: int, *rule: Any) -> torch.Tensor:
        """Takes the arguments of the compiled `optimize`, and returns the norm from before clipping."""
        if not gradient.is_cpu:
            return self.step_with_tensors(gradient, step, *rule)
        # One pass over the same memory, where the operations below make seven.
        return torch.tensor(optimize(self._parameters.numpy(), self.statistics.numpy(), gradient.numpy(), step, *rule))

    def step_with_tensors(
        self, gradient: torch.Tensor, step: int, lr: float, adam: bool, epsilon: float, max_norm: float
    ) -> torch.Tensor:
        norm = gradient.dot(gradient).sqrt()
        gradient = gradient * (max_norm / (norm + 1e-6)).clamp(max=1)
        decay = ADAM_BETAS[1] if adam else RMSPROP_DECAY
        self._second.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
        torch.sqrt(self._second, out=self._denominator)
        if adam:
            gradient = self._first.lerp_(gradient, 1 - ADAM_BETAS[0])
            # Adam's two bias corrections, folded into the rate and the epsilon.
            unbias = (1 - decay**step) ** 0.5
            lr, epsilon = lr * unbias / (1 - ADAM_BETAS[0] ** step), epsilon * unbias
        self._parameters.addcdiv_(gradient, self._denominator.add_(epsilon), value=-lr)
        return norm
