"""Tiny environments whose right answers are known."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    """Subclasses give `observe` and `outcome`. `t` counts an episode's steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode = 0, self.episode + 1
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def begin(self):
        pass

    def info(self):
        return {}

    def observe(self):
        return np.ones(1, np.float32)

    def outcome(self, action):
        return 1.0, False, False


class Limited(Toy):
    """Pays 1 a step, and ends after five."""

    def __init__(self, terminates=False, continuous=False):
        self.terminates = terminates
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def outcome(self, action):
        return 1.0, self.t == 5 and self.terminates, self.t == 5 and not self.terminates


class Counter(Toy):
    """Observes [tag, episode, step] in one reused array, and pays its tag."""

    observation_space = spaces.Box(0, np.inf, (3,))

    def __init__(self, tag=None, length=None):
        self.tag, self.length, self.array = tag, length, np.zeros(3, np.float32)

    def begin(self):
        self.tag = self.tag or int(self.np_random.integers(1, 10**6))
        self.last = self.length or int(self.np_random.integers(1, 8))

    def observe(self):
        self.array[:] = self.tag, self.episode, self.t
        return self.array

    def outcome(self, action):
        over = self.t == self.last
        return float(self.tag), over and self.episode % 2 == 0, over and self.episode % 2 == 1


class CounterPixels(Counter):
    observation_space = spaces.Box(0, 255, (8, 8), np.uint8)

    def observe(self):
        frame = np.zeros((8, 8), np.uint8)
        frame[0, :4] = self.tag % 251, self.episode % 256, self.episode // 256, self.t + 1
        return frame


class Bandit(Toy):
    """One step: name the answer, which the observation shows somehow."""

    def begin(self):
        self.answer = int(self.np_random.integers(2))

    def observe(self):
        return np.array([2 * self.answer - 1], np.float32)

    def outcome(self, action):
        return float(action == self.answer), True, False


class NestedBandit(Bandit):
    observation_space = spaces.Dict(
        noise=spaces.Box(-1, 1, (2, 2), np.float64),
        deep=spaces.Tuple(
            [
                spaces.MultiBinary(3),
                spaces.Dict(answer=spaces.Discrete(2, start=-1), dice=spaces.MultiDiscrete([3, 2], start=[1, 0])),
            ]
        ),
    )

    def observe(self):
        random = self.np_random
        inner = {"answer": self.answer - 1, "dice": random.integers([1, 0], [4, 2])}
        return {"noise": random.uniform(-1, 1, (2, 2)), "deep": (random.integers(2, size=3), inner)}


class NestedMasked(NestedBandit):
    """Of two further actions, one at a time is illegal."""

    observation_space = spaces.Dict(state=NestedBandit.observation_space, action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def observe(self):
        self.illegal = 2 + int(self.np_random.integers(2))
        return {"state": super().observe(), "action_mask": np.int8(np.arange(4) != self.illegal)}

    def outcome(self, action):
        assert action != self.illegal, "illegal action"
        return super().outcome(action)


class PixelBandit(Bandit):
    observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)

    def observe(self):
        image = np.zeros((6, 6, 3), np.uint8)
        image[self.np_random.integers(6), 3 * self.answer + self.np_random.integers(3)] = 255
        return image


class PixelDial(PixelBandit):
    """The same picture, for a dial that should be turned to 2 or to 8."""

    action_space = spaces.Box(0, 10, (1,))

    def outcome(self, action):
        return 1 - abs(float(action[0]) - (2, 8)[self.answer]) / 6, True, False


class Matching(Bandit):
    """Any action space: the reward is the closeness to one of two fixed actions."""

    SPACES = {  # noqa: RUF012
        "discrete": spaces.Discrete(3, start=-1),
        "multi_discrete": spaces.MultiDiscrete([3, 2], start=[1, -1]),
        "multi_binary": spaces.MultiBinary(3),
        "box": spaces.Box(np.float32([10, -1]), np.float32([14, 0])),
        "mixed": spaces.Dict(move=spaces.Discrete(2), force=spaces.Box(0, 2, (1,))),
        "boxes": spaces.Dict(turn=spaces.Box(-1e3, 0, (1,)), push=spaces.Tuple([spaces.Box(0, 1e-3, (1, 2))])),
        "unbounded": spaces.Box(0, np.inf, (1,)),
    }
    GOALS = {  # noqa: RUF012
        "discrete": (-1, 1),
        "multi_discrete": ([1, 0], [3, -1]),
        "multi_binary": ([1, 0, 1], [0, 1, 1]),
        "box": ([11, -0.2], [13, -0.8]),
        "mixed": ({"move": 0, "force": [0.5]}, {"move": 1, "force": [1.5]}),
        "boxes": ({"turn": [-900], "push": ([[0, 0]],)}, {"turn": [-100], "push": ([[0, 0]],)}),
        "unbounded": ([1], [2]),
    }

    def __init__(self, kind):
        self.action_space = self.SPACES[kind]
        self.goals = [spaces.flatten(self.action_space, goal) for goal in self.GOALS[kind]]

    def outcome(self, action):
        gap = spaces.flatten(self.action_space, action) - self.goals[self.answer]
        return -float(np.abs(gap).sum()), True, False


class Masked(Toy):
    """Two steps. The illegal action 2 would pay most, and raises."""

    action_space = spaces.Discrete(3)

    def __init__(self, where="info"):
        self.where = where
        if where == "observation":
            self.observation_space = spaces.Dict(x=Toy.observation_space, action_mask=spaces.MultiBinary(3))

    def mask(self):
        return np.int8([[1, 1, 1], [1, 1, 0], [0, 0, 0]][self.t])

    def observe(self):
        x = np.float32([self.t])
        return x if self.where == "info" else {"x": x, "action_mask": self.mask()}

    def info(self):
        return {"action_mask": self.mask()} if self.where == "info" else {}

    def outcome(self, action):
        assert (self.t, action) != (2, 2), "illegal action"
        return float(action), self.t == 2, False


class MaskedCue(Bandit):
    """The answer shows only at first, and is asked for two steps later. One of two further actions is illegal."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def observe(self):
        self.illegal = 2 + int(self.np_random.integers(2))
        x = np.float32([(2 * self.answer - 1) * (self.t == 0), self.t == 2])
        return {"x": x, "action_mask": np.int8(np.arange(4) != self.illegal)}

    def outcome(self, action):
        assert action != self.illegal, "illegal action"
        return float(self.t == 3 and action == self.answer), self.t == 3, False


class Episodic(Toy):
    """Random observations, masks and rewards, in episodes of 1 to 15 steps that end in either way."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,), np.float64), n=spaces.Discrete(3))
    action_space = spaces.Discrete(3)

    def begin(self):
        self.length = self.np_random.integers(1, 16)

    def observe(self):
        return {"x": self.np_random.uniform(-1, 1, 2), "n": self.np_random.integers(3)}

    def action_masks(self):
        return np.arange(3) != (self.t + self.length) % 4

    def outcome(self, action):
        is_over = self.t == self.length
        return self.np_random.random(), is_over and self.t % 2 == 0, is_over and self.t % 2 == 1


class Lottery(Toy):
    """One step, which pays 5,000 one time in five."""

    def outcome(self, action):
        return 5000.0 * (self.np_random.random() < 0.2), True, False


class InUnits(Toy):
    """Five steps of naming a sign, with observations and rewards multiplied by `unit`."""

    def __init__(self, unit):
        self.unit = unit

    def observe(self):
        self.x = self.np_random.normal()
        return np.float32([self.unit * self.x])

    def outcome(self, action):
        return self.unit * float(action == (self.x > 0)), self.t == 5, False


class Faulty(Counter):
    """Misbehaves at step `at`, from episode `after` on. With a `marker` file, only the first env to get there does."""

    def __init__(self, fault, at=3, marker=None, after=0):
        super().__init__(tag=1, length=10)
        self.fault, self.at, self.marker, self.after = fault, at, marker, after

    def step(self, action):
        result = list(super().step(action))
        if self.t != self.at or self.episode < self.after:
            return result
        if self.marker:
            try:
                Path(self.marker).touch(exist_ok=False)
            except FileExistsError:
                return result
        if self.fault == "raise":
            raise RuntimeError("the simulator broke")
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "reward":
            result[1] = float("nan")
        else:
            result[0] = np.full(3, np.nan) if self.fault == "nan" else np.zeros(1)
        return result


class Gated(Counter):
    """Each step waits until a file exists."""

    def __init__(self, gate):
        super().__init__(tag=7)
        self.gate = Path(gate)

    def step(self, action):
        while not self.gate.exists():
            time.sleep(0.01)
        return super().step(action)


class Slow(Bandit):
    def __init__(self, seconds):
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds * self.np_random.exponential())
        return super().step(action)


class Endless(Toy):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode=None, chatty=False):
        self.render_mode = render_mode
        if chatty:
            print("hello from Python")
            os.system("echo hello from a shell")

    def render(self):
        return np.full((10, 12, 3), (self.t % 256, 0, 200), np.uint8)


class Witness(Limited):
    """Writes down what its process is like."""

    def __init__(self, folder):
        super().__init__()
        self.file = Path(folder) / f"witness-{os.getpid()}"

    def outcome(self, action):
        if not self.file.exists():
            import threadpoolctl

            threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            self.file.write_text(f"{Path.home()} {threads} {'torch' in sys.modules}")
        return super().outcome(action)
