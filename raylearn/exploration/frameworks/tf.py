"""Strategies on TensorFlow tensors, eagerly or inside `tf.function`."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from raylearn.exploration.frameworks import Framework, Tensor, Variable
from raylearn.settings.schedules import Schedule


class _Generator:
    def __init__(self, seed: int) -> None:
        self._generator = tf.random.Generator.from_seed(seed)

    def uniform(self, like: Tensor) -> Tensor:
        return self._generator.uniform(tf.shape(like))

    def normal(self, like: Tensor) -> Tensor:
        return self._generator.normal(tf.shape(like))

    @property
    def state(self) -> Any:
        return self._generator.state.numpy()

    @state.setter
    def state(self, state: Any) -> None:
        self._generator.reset(state)


class _Variable(Variable):
    def __init__(self, initial: np.ndarray) -> None:
        with tf.init_scope():  # strategies may size their state while a function is being traced
            self._variable = tf.Variable(initial, trainable=False)

    def read(self, rows: Any, like: Tensor) -> Tensor:
        if rows is None:
            return self._variable.read_value()
        return tf.gather(self._variable, rows)

    def write(self, rows: Any, value: Tensor) -> None:
        if rows is None:
            self._variable.assign(value)
        else:
            self._variable.scatter_nd_update(tf.reshape(rows, (-1, 1)), value)


class Operations(Framework):
    def __init__(self) -> None:
        self.where, self.clip, self.log, self.exp = tf.where, tf.clip_by_value, tf.math.log, tf.exp
        self.zeros_like = tf.zeros_like

    def constant(self, array: np.ndarray, like: Tensor = None) -> Tensor:
        return tf.constant(array)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return x.numpy()

    def to_float(self, x: Tensor) -> Tensor:
        return tf.cast(x, tf.float32)

    def sum(self, x: Tensor) -> Tensor:
        return tf.reduce_sum(x, -1)

    def argmax(self, x: Tensor) -> Tensor:
        return tf.argmax(x, -1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return tf.nn.log_softmax(x)

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        return tf.stack(parts, -1)

    def pick(self, x: Tensor, columns: Tensor) -> Tensor:
        return tf.gather(x, columns, batch_dims=1)

    def generator(self, seed: int) -> _Generator:
        return _Generator(seed)

    def variable(self, initial: np.ndarray) -> Variable:
        return _Variable(initial)

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if tf.is_tensor(condition):
            return tf.cond(condition, if_true, if_false)
        return super().cond(condition, if_true, if_false)

    def evaluate(self, schedule: Schedule, timestep: Any) -> Any:
        if not tf.is_tensor(timestep):
            return super().evaluate(schedule, timestep)
        step = tf.cast(timestep, tf.float64)
        values = np.array(schedule.values)
        if schedule.exponential:
            values = np.log(values)
        value = tf.constant(values[0])
        for (start, end), rise in zip(pairwise(schedule.steps), np.diff(values)):
            value += rise * tf.clip_by_value((step - start) / (end - start), 0, 1)
        if schedule.exponential:
            value = tf.exp(value)
        return tf.cast(value, tf.float32)
