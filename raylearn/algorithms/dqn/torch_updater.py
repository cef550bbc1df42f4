"""DQN's updates on the PyTorch path. A block goes to the device once, and stays there."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import huber_loss, one_hot, pad

from raylearn.algorithms.base import Plan
from raylearn.algorithms.dqn.replicas import Replicas
from raylearn.core import nest
from raylearn.core.errors import SettingError
from raylearn.core.moments import Moments
from raylearn.core.observations import Observations
from raylearn.exploration.distributions import ILLEGAL
from raylearn.models.encoders import Tensors
from raylearn.models.heads import q_values
from raylearn.models.model import Model, to_tensor, to_tensors
from raylearn.models.optimizer import FlatOptimizer

_CACHED_BYTES = 1 << 20  # a larger batch of observations falls out of the CPU's cache on its way through


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    available = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= available[device.type]:
        raise SettingError("learner.device", f"PyTorch finds no {name} device; use auto or cpu")
    return device


class _Inputs(NamedTuple):
    observations: Tensors
    mask: torch.Tensor | None

    def rows(self, rows: slice) -> "_Inputs":
        observations = {name: tensor[rows] for name, tensor in self.observations.items()}
        return _Inputs(observations, None if self.mask is None else self.mask[rows])

    def split(self, size: int) -> list["_Inputs"]:
        leaves = zip(*(tensor.split(size) for tensor in self.observations.values()))
        masks = repeat(None) if self.mask is None else self.mask.split(size)
        return [_Inputs(dict(zip(self.observations, part)), mask) for part, mask in zip(leaves, masks)]


class TorchUpdater:
    def __init__(self, plan: Plan, model: Model, rank: int) -> None:
        self._plan, self._dqn, self._spec = plan, plan.own, plan.task.model
        self._online, self._device = model, model.flat.device
        self._target = Model(self._spec, None, self._device)
        self._target.load_state_dict(model.state_dict())
        self._optimizer = FlatOptimizer(model.flat)
        self._tensors = {
            "parameters": model.flat,
            "target": self._target.flat,
            "statistics": self._optimizer.statistics,
        }
        self.replicas = Replicas(rank, plan.learner.replicas, self._device, plan.task.timeout_seconds)
        self.gradient = torch.zeros_like(model.flat)

    def learn(
        self, items: nest.Nest, weights: np.ndarray, normalizer: Moments | None, timestep: int, version: int
    ) -> tuple[np.ndarray, np.ndarray]:
        dqn, batch_size = self._dqn, self._plan.learner.batch_size
        updates, rule = len(weights) // batch_size, self._plan.learner.optimizer_rule(timestep)
        own_rows = self.replicas.own_rows(updates, batch_size)
        if self.replicas.count > 1:
            items, weights = nest.take((items, weights), own_rows)
        part_size = len(weights) // updates
        for model in (self._online, self._target):
            model.set_normalizer(normalizer)
        s_tm1, s_t = self._inputs(items["observations"]), self._inputs(items["next_observations"])
        a_tm1, r_t, discount_t = (to_tensor(items[key], self._device) for key in ("actions", "returns", "discounts"))
        shares = to_tensor(weights, self._device) / batch_size

        slopes = self._slopes_of_q(a_tm1, s_tm1.mask)

        taken, targets, norms = [], [], []
        valued = slice(0, 0)
        at_once = (
            max(1, _CACHED_BYTES // (part_size * self._spec.observations.bytes_each)) if shares.is_cpu else updates
        )
        minibatches = zip(*(part.split(part_size) for part in (s_tm1, s_t, slopes, slopes * shares[:, None])))
        for update, (before, after, own_slopes, weighted_slopes) in enumerate(minibatches):
            outputs, _ = self._online.forward(before.observations)
            with torch.inference_mode():
                if (start := update * part_size) == valued.stop:  # the target serves all rows until it next moves
                    until_moved = dqn.target_every - (version + update) % dqn.target_every
                    valued = slice(start, start + min(until_moved, at_once) * part_size)
                    inputs = s_t.rows(valued)
                    q_t = q_values(self._spec.head, self._target(inputs.observations)[0], inputs.mask)
                    candidates = r_t[valued, None] + discount_t[valued, None] * q_t
                    target_values = zip(q_t.split(part_size), candidates.split(part_size))
                own_q_t, own_candidates = next(target_values)
                best = self._best_actions(after) if dqn.double else own_q_t.argmax(1, keepdim=True)
                target = own_candidates.gather(1, best)
                q_tm1 = (outputs * own_slopes).sum(1, keepdim=True)
                # The Huber loss's derivative, by hand: autograd would spend more on it than on a small model.
                d_q = (q_tm1 - target).clamp_(-dqn.huber_delta, dqn.huber_delta)
            same_gradient_as_loss = (outputs * (d_q * weighted_slopes)).sum()
            self.gradient = self.replicas.sum(self._online.gradient(same_gradient_as_loss))
            step = version + update + 1
            norms.append(self._optimizer.step(self.gradient, step, *rule))
            if step % dqn.target_every == 0:
                self._target.flat.lerp_(self._online.flat, dqn.target_tau)
            taken.append(q_tm1)
            targets.append(target)

        q, target = torch.cat(taken)[:, 0], torch.cat(targets)[:, 0]
        errors = q.new_zeros(updates * batch_size)
        errors[to_tensor(own_rows, self._device)] = target - q
        total_loss = huber_loss(q, target, reduction="none", delta=dqn.huber_delta) @ shares
        sums = torch.stack([total_loss, q.sum() / batch_size, torch.stack(norms).sum() / self.replicas.count])
        return self.replicas.sum(errors).numpy(force=True), self.replicas.sum(sums / updates).numpy(force=True)

    def _inputs(self, observations: Observations) -> _Inputs:
        mask = self._spec.actions.mask(observations)
        return _Inputs(to_tensors(observations, self._device), None if mask is None else to_tensor(mask, self._device))

    def _slopes_of_q(self, actions: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """Q of the action taken is linear in the model's outputs; these are the coefficients."""
        slopes = one_hot(actions, self._spec.actions.logits).float()
        if not self._dqn.dueling:
            return slopes
        legal = torch.ones_like(slopes) if mask is None else mask.float()
        return pad(slopes - legal / legal.sum(1, keepdim=True), (0, 1), value=1.0)

    def _best_actions(self, inputs: _Inputs) -> torch.Tensor:
        """Advantages rank the actions as Q does."""
        ranks = self._online.forward(inputs.observations)[0][:, : self._spec.actions.logits]
        return (ranks if inputs.mask is None else ranks.where(inputs.mask, ILLEGAL)).argmax(1, keepdim=True)

    def read(self, name: str) -> np.ndarray:
        return self._tensors[name].numpy(force=True)

    def write(self, name: str, values: np.ndarray) -> None:
        self._tensors[name].copy_(to_tensor(values))
