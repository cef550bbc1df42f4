"""Whole runs on a pretend GPU, which refuses what CUDA would refuse."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from raylearn import InputError
from raylearn.learning.device_frames import DeviceFrames
from tests.helpers import applied, latest, resume, toy
from tests.pretend_gpu import pretend_gpu
from tests.toy_envs import Toy

pytestmark = pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")

BRIEF = ["stop.steps=384", "evaluation.episodes=0", "rollout.workers=1", "rollout.envs_per_worker=2"]
BRIEF += ["rollout.block_steps=128", "learner.batch_size=16", "model.compiled=false", "model.hidden=[16]"]
BRIEF += ["env.step_seconds=1e-5"]
OWN_SETTINGS = {
    "dqn": ["replay.warmup=64", "replay.samples_per_insert=1", "learner.updates_per_call=8"],
    "sac": ["replay.warmup=64", "replay.samples_per_insert=1", "learner.updates_per_call=8"],
    "ppo": ["ppo.epochs=1", "ppo.rollout_steps=8"],
    "impala": ["impala.rollout_steps=8"],
}
ON_GPU = ["learner.device=cuda", "rollout.device=cuda"]
SMALL_CNN = "model.conv=[[4,4,4]]"
TAUGHT = "demonstrations.source=tests.applied_envs:sign_rule demonstrations.steps=50 demonstrations.updates=0"
MIXED_ACTIONS = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))])


class Drawing(Toy):
    """Shows seeded draws from any space, for seven steps."""

    def __init__(self, space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(space), action_space

    def begin(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))

    def observe(self):
        return self.observation_space.sample()

    def outcome(self, action):
        return self.np_random.random(), self.t == 7, False


class Categories(Toy):
    """Its steps are the same whichever type its spaces have."""

    def __init__(self, dtype):
        self.action_space = spaces.Discrete(3, start=2, dtype=dtype)
        self.observation_space = spaces.Tuple([self.action_space, spaces.MultiDiscrete([2, 3], dtype=dtype)])

    def observe(self):
        self.shown = self.np_random.integers(2, 5)
        return self.shown, self.np_random.integers([2, 3])

    def outcome(self, action):
        return float(action == self.shown), self.t == 7, False


def categories(dtype):
    return {"id": Categories, "kwargs": {"dtype": np.dtype(dtype).name}}


def seeded(space, action_space=Toy.action_space):
    return {"id": Drawing, "kwargs": {"space": space, "action_space": action_space}}


def frames(dtype=np.uint8):
    return {**seeded(spaces.Box(0, np.iinfo(dtype).max, (20, 20, 1), dtype)), "frame_stack": 3}


def parameters(result):
    return latest(result.path)["learners"][0]["weights"]["parameters"]


def test_the_pretend_gpu_refuses_what_cuda_refuses():
    with pretend_gpu() as gpu:
        on_gpu, on_host = torch.ones(3).to("cuda"), torch.ones(3)
        assert (2 * on_gpu[1:]).is_cuda and on_gpu.cpu().is_cpu and on_host.is_cpu
        with pytest.raises(RuntimeError, match="same device"):
            on_gpu + on_host
        with pytest.raises(RuntimeError, match="same device"):
            on_host[on_gpu.long()]
        with pytest.raises(TypeError, match="to numpy"):
            on_gpu.numpy()
        with pytest.raises(NotImplementedError):
            on_gpu.to(torch.uint16).flip(0)
        with pytest.raises(RuntimeError, match="capturing"):
            gpu.record(lambda: on_gpu.sum().item())
        assert gpu.rehearse(lambda: on_gpu[on_gpu > 0])[1] and not gpu.rehearse(on_gpu.sum)[1]


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides", "is_captured"),
    [
        ("dqn", toy("NestedMasked"), "dqn.quantiles=3", True),
        ("dqn", frames(), SMALL_CNN, True),
        ("dqn", "CartPole-v1", "exploration.type=noisy_nets", True),
        ("dqn", "CartPole-v1", "model.lstm=8 dqn.sequence_steps=4 dqn.burn_in_steps=2", True),
        ("dqn", frames(), f"{SMALL_CNN} model.lstm=8 dqn.sequence_steps=4 dqn.burn_in_steps=2", True),
        ("dqn", seeded(spaces.Sequence(spaces.Box(0, 1, (2,)))), "", False),
        ("dqn", "CartPole-v1", "dqn.rescale_values=true dqn.stream_width=4 env.previous_action=true", True),
        ("dqn", applied("Sign"), TAUGHT, True),
        ("ppo", seeded(spaces.Discrete(3), MIXED_ACTIONS), "", True),
        ("ppo", toy("NestedMasked"), "ppo.max_kl=1", True),
        ("ppo", "Pendulum-v1", "model.lstm=8", True),
        ("ppo", frames(), "model.residual=[2]", True),
        ("ppo", seeded(spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2))), "model.set_encoder=attention", False),
        ("impala", toy("NestedMasked"), "", True),
        ("impala", "Pendulum-v1", "model.lstm=8", True),
        ("impala", seeded(spaces.Discrete(3), MIXED_ACTIONS), "", True),
        ("impala", frames(), SMALL_CNN, True),
        ("sac", "Pendulum-v1", "", True),
        ("sac", {"id": toy("PixelDial"), "frame_stack": 2}, SMALL_CNN, True),
        ("sac", "Pendulum-v1", "sac.variant=xqc", False),
        ("sac", {"id": toy("PixelDial"), "frame_stack": 2}, f"{SMALL_CNN} sac.variant=xqc", False),
    ],
)
def test_a_run_gives_the_weights_that_it_gives_on_a_cpu(train, algorithm, env, overrides, is_captured):
    settings = [*BRIEF, *OWN_SETTINGS[algorithm], *overrides.split()]
    with pretend_gpu() as gpu:
        on_gpu = train(env, *settings, *ON_GPU, algorithm=algorithm)
    assert gpu.operations > 0 and (gpu.replays > 0) == is_captured
    on_cpu = train(env, *settings, "learner.device=cpu", algorithm=algorithm)
    assert on_gpu.summary["updates"] == on_cpu.summary["updates"] > 0
    np.testing.assert_allclose(parameters(on_gpu), parameters(on_cpu), atol=1e-4)


def test_a3c_trains_beside_a_gpu_and_leaves_it_alone(train):
    settings = [*BRIEF, SMALL_CNN, "algorithm=a3c"]
    with pretend_gpu() as gpu:
        assert train(frames(), *settings).summary["updates"] > 0
        with pytest.raises(InputError, match=r"learner\.device"):
            train(frames(), *settings, "learner.device=cuda")
    assert gpu.operations == 0


def test_a_run_moves_between_the_cpu_and_the_gpu(train):
    first = train("CartPole-v1", *BRIEF, *OWN_SETTINGS["dqn"])
    with pretend_gpu() as gpu:
        second = resume(first, *ON_GPU, "stop.steps=768", "evaluation.episodes=1", "evaluation.confirm_steps=0")
    third = resume(second, "learner.device=cpu", "rollout.device=cpu", "stop.steps=1152")
    assert gpu.replays > 0
    assert first.summary["updates"] < second.summary["updates"] < third.summary["updates"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_frames_of_any_unsigned_type_are_learned_from_on_the_device(train, monkeypatch, dtype):
    filled, fill = [], DeviceFrames.filled
    monkeypatch.setattr(DeviceFrames, "filled", lambda *arguments: filled.append(1) or fill(*arguments))
    settings = [*BRIEF, *OWN_SETTINGS["dqn"], SMALL_CNN, "replay.capacity=1000"]
    with pretend_gpu():
        on_gpu = train(frames(dtype), *settings, *ON_GPU)
    assert filled
    np.testing.assert_allclose(parameters(on_gpu), parameters(train(frames(dtype), *settings)), atol=1e-4)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize("dtype", [np.uint16, np.uint64])
def test_categories_of_any_unsigned_type_train_as_signed_ones_do(train, dtype, algorithm):
    settings = [*BRIEF, *OWN_SETTINGS[algorithm], f"algorithm={algorithm}"]
    expected = parameters(train(categories(np.int64), *settings))
    with pretend_gpu():
        on_gpu = train(categories(dtype), *settings, *ON_GPU)
    for result in (on_gpu, train(categories(dtype), *settings)):
        np.testing.assert_allclose(parameters(result), expected, atol=1e-4)
    assert train(categories(dtype), *settings, "model.compiled=true").summary["updates"] > 0
