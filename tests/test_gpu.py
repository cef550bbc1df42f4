"""The checks of the CUDA path: `pytest -m gpu`. They need no Ray.

Each also runs with the CPU in the GPU's place, which shows that the check itself works.
"""

import numpy as np
import pytest
import torch

import raylearn
from tests.helpers import fresh_mean, latest, resume, toy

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
    np.testing.assert_allclose(*(latest(each.path)["learner"]["weights"]["parameters"] for each in results), atol=2e-4)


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
