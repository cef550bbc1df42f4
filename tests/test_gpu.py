"""The checks of the CUDA path: `pytest -m gpu`. They need no Ray.

Each also runs with the CPU in the GPU's place, which shows that the check itself works.
"""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import raylearn
from raylearn.learning.capture import CudaRecorder
from tests.helpers import applied, fresh_mean, latest, resume, toy

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
pytestmark = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_gpu), "cpu"])
ALGORITHMS = ["dqn", "ppo", "impala"]  # A3C learns on its workers' CPUs


class OwnLSTM(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 4, num_layers=2, dropout=0.5)

    def forward(self, observations):
        return self.lstm(observations[None])[0][0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_and_resumes_on_a_cpu(train, device, algorithm):
    settings = [f"learner.device={device}", "model.compiled=false", "stop.steps=8192", "model.hidden=[32]"]
    settings += [f"learner.batch_size={64 if algorithm == 'impala' else 256}"]
    result = train(toy("NestedMasked"), *settings, "evaluation.episodes=0", algorithm=algorithm)
    assert fresh_mean(result.path, checkpoint="latest") > 0.9
    resumed = resume(result, "learner.device=cpu", "model.compiled=true", "stop.steps=10240")
    assert resumed.summary["updates"] > result.summary["updates"]
    assert fresh_mean(result.path, checkpoint="latest") > 0.9


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_its_updates_match_the_compiled_ones(train, device, algorithm):
    settings = ["stop.steps=1024", "rollout.workers=1", "evaluation.episodes=0", "exploration.framework=numpy"]
    settings += {"dqn": ["replay.warmup=900"], "ppo": ["ppo.epochs=1"], "impala": []}[algorithm]
    results = [
        train("CartPole-v1", *settings, *path, algorithm=algorithm)
        for path in (["learner.device=cpu"], [f"learner.device={device}", "model.compiled=false"])
    ]
    assert results[0].summary["updates"] == results[1].summary["updates"] > 0
    np.testing.assert_allclose(
        *(latest(each.path)["learners"][0]["weights"]["parameters"] for each in results), atol=2e-4
    )


@pytest.mark.parametrize("model", [{"encoder": OwnLSTM}, {"lstm": 4}])
def test_recurrent_layers_learn_and_the_callers_generators_are_left_alone(train, device, model):
    generators = torch.cuda if device == "cuda" else torch
    before = generators.get_rng_state()
    settings = [f"learner.device={device}", "stop.steps=256", "ppo.epochs=1"]
    result = train(toy("Bandit"), *settings, algorithm="ppo", model=model)
    policy = raylearn.load_policy(result.path)
    assert result.summary["updates"] > 0
    assert policy.value([1]) == policy.value([1])
    assert torch.equal(generators.get_rng_state(), before)


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        ("dqn", {**applied("Showing", space=spaces.Box(0, 255, (40, 40), np.uint8)), "frame_stack": 4}, ""),
        ("dqn", "CartPole-v1", "model.lstm=16 learner.batch_size=64 learner.updates_per_call=16"),
        ("ppo", "CartPole-v1", "model.lstm=16"),
        ("sac", "Pendulum-v1", ""),
    ],
)
def test_cuda_graphs_pass_their_own_check(train, device, monkeypatch, caplog, algorithm, env, overrides):
    recorded, record = [], CudaRecorder.record
    monkeypatch.setattr(CudaRecorder, "record", lambda *arguments: recorded.append(1) or record(*arguments))
    monkeypatch.setattr("raylearn.core.logging.log.propagate", True)
    steps = {"cuda": 4096, "cpu": 256}[device]
    settings = [f"learner.device={device}", f"rollout.device={device}", f"stop.steps={steps}", "model.compiled=false"]
    settings += ["evaluation.episodes=0", "rollout.workers=1", "rollout.envs_per_worker=2", "rollout.block_steps=128"]
    result = train(env, *settings, *overrides.split(), algorithm=algorithm)
    assert result.summary["updates"] > 0 and bool(recorded) == (device == "cuda")
    assert "without a CUDA graph" not in caplog.text
