"""Optimizing the PyTorch model's flat parameter vector, on any device."""

import torch

from raylearn.learning.optimizer_kernels import optimize
from raylearn.learning.settings import ADAM_BETAS, RMSPROP_DECAY, OptimizerRule


class FlatOptimizer:
    """On a CPU the compiled optimizer takes under half the time of PyTorch's fused one. Elsewhere it is PyTorch's."""

    def __init__(self, parameters: torch.Tensor) -> None:
        self._parameters = parameters
        self.statistics = parameters.new_zeros((2, len(parameters)))
        if parameters.is_cpu:
            # An update that changes nothing compiles the kernel now.
            self.step(torch.zeros_like(parameters), 1, OptimizerRule(lr=0.0, is_adam=True, epsilon=1.0, max_norm=1.0))

    def step(self, gradient: torch.Tensor, number: int, rule: OptimizerRule) -> torch.Tensor:
        """Makes update `number`, counted from 1. Returns the gradient's norm from before clipping."""
        if not gradient.is_cpu:
            return self.step_with_torch(gradient, number, rule)
        return torch.scalar_tensor(
            optimize(self._parameters.numpy(), self.statistics.numpy(), gradient.numpy(), number, *rule)
        )

    def step_with_torch(self, gradient: torch.Tensor, number: int, rule: OptimizerRule) -> torch.Tensor:
        from torch.optim.adam import adam
        from torch.optim.rmsprop import rmsprop

        norm = gradient.norm()
        clipped = gradient * (rule.max_norm / (norm + 1e-6)).clamp(max=1)
        means, squares = self.statistics
        updates_before = gradient.new_full((), number - 1)
        if rule.is_adam:
            adam(
                params=[self._parameters],
                grads=[clipped],
                exp_avgs=[means],
                exp_avg_sqs=[squares],
                max_exp_avg_sqs=[],
                state_steps=[updates_before],
                fused=True,
                amsgrad=False,
                beta1=ADAM_BETAS[0],
                beta2=ADAM_BETAS[1],
                lr=rule.lr,
                weight_decay=0,
                eps=rule.epsilon,
                maximize=False,
            )
        else:
            rmsprop(
                params=[self._parameters],
                grads=[clipped],
                square_avgs=[squares],
                grad_avgs=[],
                momentum_buffer_list=[],
                state_steps=[updates_before],
                lr=rule.lr,
                alpha=RMSPROP_DECAY,
                eps=rule.epsilon,
                weight_decay=0,
                momentum=0,
                centered=False,
            )
        return norm
