import numpy as np
import pytest
import torch
from gymnasium import spaces

from raylearn.core import nest
from raylearn.models.compiled.network import CompiledNetwork
from raylearn.models.heads import HEADS, ActorCriticHead, QHead
from raylearn.models.model import Model, TorchNetwork
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.models.tensors import to_tensors
from raylearn.units import scales
from tests.helpers import latest, toy
from tests.toy_envs import Matching, NestedBandit


def draw(spec, count):
    spec.observation_space.seed(0)
    singles = [spec.observations.conform(spec.observation_space.sample()) for _ in range(count)]
    return nest.map_leaves(lambda *leaves: np.stack(leaves), *singles)


@pytest.mark.parametrize("seed", range(12))
def test_the_compiled_forward_pass_gives_pytorchs_outputs(seed):
    random = np.random.default_rng(seed)
    settings = ModelSettings(
        hidden=random.integers(1, 40, seed % 4).tolist(),
        activation=str(random.choice(["relu", "tanh"])),
        separate_value=bool(random.integers(2)),
        normalize_observations=True,
    )
    spec = ModelSpec(settings, NestedBandit.observation_space, [*Matching.SPACES.values()][seed % 5], ActorCriticHead())
    compiled, reference = CompiledNetwork(spec), TorchNetwork(spec)
    standardizer = scales.standardizer(
        scales.measure_observations(random.normal(size=(3, spec.observations.number_width)) / 5),
        spec.observations.feature_dtype,
    )
    for network in (compiled, reference):
        parameters = np.random.default_rng(seed).normal(0, 0.5, compiled.layout.size).astype(np.float32)
        network.load(
            {
                "parameters": parameters,
                "buffers": {},
                "standardizer": standardizer,
                "value_scale": {"unit": 3.0, "shift": 2.0},
            }
        )
    batch = draw(spec, 9)
    np.testing.assert_allclose(
        compiled.forward(batch, None)[0], reference.forward(batch, None)[0], rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "channels"),
    [
        ((4, 84, 84), np.uint8, 4),
        ((50, 40, 3), np.uint8, 3),
        ((7, 7, 3), np.float32, 3),
        ((2, 3, 3), np.int8, 2),
        ((20, 20), np.uint8, 1),
        ((4, 16, 16, 3), np.uint8, 12),
    ],
)
def test_images_get_a_cnn(shape, dtype, channels):
    space = spaces.Dict(image=spaces.Box(0, 255 if dtype == np.uint8 else 5, shape, dtype), speed=spaces.Discrete(3))
    spec = ModelSpec(ModelSettings(), space, spaces.Discrete(2), QHead())
    model = Model(spec)
    assert model.encoder.images[0].layers[0].in_channels == channels
    assert model(to_tensors(draw(spec, 3)))[0].shape == (3, 2)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_either_image_layout_gives_the_plain_convolutions_features(order):
    planes = torch.randint(0, 256, (2, 3, 14, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images = planes.permute(order).contiguous()
    space = spaces.Box(0, 255, tuple(images.shape[1:]), np.uint8)
    encoder = Model(ModelSpec(ModelSettings(), space, spaces.Discrete(2), QHead()), seed=0).encoder.images[0]
    torch.testing.assert_close(encoder(images), encoder.layers(planes / 255).permute(0, 2, 3, 1).flatten(1))


def test_the_dueling_mean_leaves_illegal_actions_out():
    spec = ModelSpec(ModelSettings(), spaces.Discrete(2), spaces.Discrete(3), QHead(dueling=True))
    q = spec.read(np.float32([[1, 3, 100, 10]]), np.array([[True, True, False]])).q
    assert q[0, :2].tolist() == [9, 11]
    assert q.argmax() == 1


def test_only_the_ended_envs_state_resets():
    spec = ModelSpec(ModelSettings(lstm=4), spaces.Box(-1, 1, (2,)), spaces.Discrete(2), ActorCriticHead())
    model, batch, zeros = Model(spec, 0), to_tensors(draw(spec, 6)), torch.zeros(2, 2, 4)
    ended = torch.tensor([[False, False], [True, False], [False, False]])
    with_end, without = model(batch, zeros, ended)[0], model(batch, zeros, ended & False)[0]
    fresh = model({"observation": batch["observation"][4:]}, zeros)[0]
    assert torch.allclose(with_end[4], fresh[0])
    assert not torch.allclose(with_end[4], without[4])
    assert torch.allclose(with_end[5], without[5], atol=1e-7)


ACTIONS = {"actor_critic": Matching.SPACES["mixed"], "twin_critic": Matching.SPACES["box"]}
WITH_VALUE_WEIGHTS = {name: head for name, head in HEADS.items() if head.can_be_compiled}


@pytest.mark.parametrize(("head", "separate"), [*((name, 0) for name in WITH_VALUE_WEIGHTS), ("actor_critic", 1)])
def test_both_paths_start_from_the_same_weights(head, separate):
    actions = ACTIONS.get(head, spaces.Discrete(3))
    settings = ModelSettings(hidden=[5, 30], separate_value=bool(separate), initial_std=0.5)
    spec = ModelSpec(settings, spaces.Box(-1, 1, (9,)), actions, HEADS[head])
    model = Model(spec, 3)
    for seed in (3, 4):
        assert np.array_equal(CompiledNetwork(spec).layout.initial_parameters(seed), model.flat) == (seed == 3)
    assert 0 < model.head.last.weight[:2].abs().max() < 0.01
    narrowing, widening = model.trunk[0].weight.detach(), model.trunk[2].weight.detach()
    if head == "actor_critic":
        for product in (narrowing @ narrowing.T, widening.T @ widening):
            np.testing.assert_allclose(product, 2 * np.eye(5), atol=1e-6)
    else:
        assert 0.25 < narrowing.abs().max() <= 9**-0.5


@pytest.mark.parametrize("head", [*WITH_VALUE_WEIGHTS.values(), QHead(True, quantiles=3, stream_width=5)], ids=repr)
@pytest.mark.parametrize("settings", [{}, {"lstm": 4}, {"hidden": []}, {"layer_norm": True}, {"separate_value": True}])
def test_rescaling_multiplies_the_values_and_leaves_a_policy_alone(head, settings):
    has_policy = not isinstance(head, QHead)
    settings = ModelSettings(**settings if head.name == "actor_critic" else {**settings, "separate_value": False})
    if head.name == "twin_critic":
        settings = settings.model_copy(update={"lstm": None})
    spec = ModelSpec(settings, spaces.Box(-1, 1, (3,)), ACTIONS.get(head.name, spaces.Discrete(3)), head)
    model, batch, state = Model(spec), to_tensors(draw(spec, 5)), torch.zeros(5, 2, 4)
    before = model(batch, state)[0].detach()
    model.rescale_values(3)
    before[:, -1 if has_policy else 0 :] *= 3
    torch.testing.assert_close(model(batch, state)[0], before)


def test_building_a_model_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    Model(ModelSpec(ModelSettings(), spaces.Discrete(2), spaces.Discrete(2), QHead()), 3)
    assert torch.equal(before, torch.get_rng_state())


class Moving(torch.nn.Module):
    """Moves its weights to memory of its own, as an LSTM's `flatten_parameters()` does on CUDA."""

    def __init__(self, observation_space):
        super().__init__()
        self.layer = torch.nn.Linear(1, 3)

    def forward(self, observations):
        self.layer.weight.data = self.layer.weight.data.clone()
        return self.layer(observations)


class Staying(Moving):
    def forward(self, observations):
        return self.layer(observations)


def test_an_encoder_that_moves_its_weights_learns_the_same(train):
    settings = ["stop.steps=400", "evaluation.episodes=0", "deterministic=true"]
    runs = [train(toy("Bandit"), *settings, model={"encoder": encoder}).path for encoder in (Moving, Staying)]
    np.testing.assert_array_equal(*(latest(run)["learners"][0]["weights"]["parameters"] for run in runs))


@pytest.mark.parametrize("rescaled", [False, True])
def test_a_loss_sees_the_dueling_q_values_that_acting_does(rescaled):
    head = QHead(dueling=True, rescaled=rescaled)
    model = Model(ModelSpec(ModelSettings(), spaces.Box(-1, 1, (3,)), spaces.Discrete(5), head), seed=0)
    generator = torch.Generator().manual_seed(0)
    model.flat.copy_(0.3 * torch.randn(len(model.flat), generator=generator))
    observations = {"observation": torch.randn(9, 3, generator=generator)}
    found, expected = model.predict(observations, None, None, None), model.spec.read(model(observations)[0])
    torch.testing.assert_close(found.q, expected.q, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(found.policy.entropy(), expected.policy.entropy(), rtol=1e-4, atol=1e-4)
