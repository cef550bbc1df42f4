"""Each compiled layer, forward and backward, against PyTorch's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from raylearn.models.compiled.matrices import multiply, transpose
from raylearn.models.compiled.network import CompiledNetwork, UnrollState
from raylearn.models.compiled.sparse import SparseRows
from raylearn.models.heads import ActorCriticHead, QHead
from raylearn.models.model import Model
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.models.tensors import to_tensors

STEPS, SEQUENCES = 5, 3
NUMBERS = spaces.Box(-3, 3, (5,))
FLAGS = spaces.Dict(
    flags=spaces.MultiBinary(150), bytes=spaces.Box(0, 255, (3,), np.uint8), cell=spaces.Discrete(9, start=2)
)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


MODELS = {
    "layer norm": (NUMBERS, {"layer_norm": True, "hidden": [7, 33]}),
    "lstm": (NUMBERS, {"lstm": 16, "hidden": [7]}),
    "bare lstm": (NUMBERS, {"lstm": 48, "hidden": []}),
    "one-hot": (spaces.MultiDiscrete([200, 3]), {}),
    "flags": (FLAGS, {"hidden": [32]}),
    "wide floats": (spaces.Box(1e6, 1e6 + 9, (130,), np.float64), {"normalize_observations": True}),
    "grid": (spaces.Box(0, 1, (10, 9, 7), bool), {"conv": [(16, 3, 1)]}),
    "small grid": (spaces.Box(-1, 1, (2, 13, 12)), {}),
    "stack": (pixels(4, 45, 47), {"normalize_images": True}),
    "colour stack": (pixels(2, 37, 41, 3), {"conv": [(16, 6, 4), (48, 2, 3)], "normalize_images": True}),
    "everything": (
        spaces.Dict(left=pixels(20, 20), right=pixels(8, 9, 3), rest=FLAGS),
        {"lstm": 16, "layer_norm": True, "normalize_images": True},
    ),
}
HEADS = [
    (QHead(dueling=True, quantiles=2, stream_width=6), spaces.Discrete(3)),
    (ActorCriticHead(), spaces.Discrete(3)),
    (ActorCriticHead(), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])),
]


def observations(spec, random, changed_share):
    """One background, of which a share is changed in each row."""
    spec.observation_space.seed(int(random.integers(1000)))
    background, *others = (
        spec.observations.conform(spec.observation_space.sample()) for _ in range(STEPS * SEQUENCES + 1)
    )
    batch = {name: np.stack([other[name] for other in others]) for name in background}
    return {
        name: np.where(random.random(leaf.shape) < changed_share, leaf, background[name])
        for name, leaf in batch.items()
    }


@pytest.mark.parametrize("changed_share", [0, 0.003, 0.1, 1])
@pytest.mark.parametrize(("number", "name"), [*enumerate(MODELS)])
def test_outputs_and_gradients_are_pytorchs(number, name, changed_share):
    random = np.random.default_rng([number, int(1000 * changed_share)])
    (space, settings), (head, actions) = MODELS[name], HEADS[random.integers(3)]
    drawn = {"activation": str(random.choice(["relu", "tanh"])), "normalize_observations": bool(random.integers(2))}
    drawn["separate_value"] = head.name == "actor_critic" and "lstm" not in settings and bool(random.integers(2))
    spec = ModelSpec(ModelSettings(**{"normalize_images": False} | drawn | settings), space, actions, head)
    assert spec.is_compiled
    model, network, batch = Model(spec, 3), CompiledNetwork(spec), observations(spec, random, changed_share)
    np.testing.assert_array_equal(network.layout.initial_parameters(3), model.flat)
    assert (network.last_layers, network.layout.value_slices) == (model.last_layers, model.value_slices)

    numbers = spec.observations.features(batch)[:, : spec.standardized_widths[0]]
    pixels = [batch[leaf.name].reshape(len(numbers), -1) * leaf.scale for leaf in spec.observations.images]
    mean = np.concatenate([numbers, *pixels], 1, dtype=np.float64).mean(0)[: sum(spec.standardized_widths)]
    standardizer = {
        "shift": (mean + random.normal(0, 0.1, len(mean))).astype(spec.observations.feature_dtype),
        "scale": random.uniform(0, 3, len(mean)).astype(np.float32),
    }
    parameters = model.flat.numpy() + random.normal(0, 0.03, len(model.flat)).astype(np.float32)
    for each in (model, network):
        scale = {"unit": 2.0, "shift": 1.0}
        each.load({"parameters": parameters, "buffers": {}, "standardizer": standardizer, "value_scale": scale})
    states = random.standard_normal((SEQUENCES, 2, spec.settings.lstm or 1), np.float32)
    ended = random.random((STEPS, SEQUENCES)) < 0.3
    expected, last_states = model(to_tensors(batch), torch.tensor(states), torch.tensor(ended))
    outputs = network.run(network.encoder.see_all(batch), UnrollState(states, ended))
    np.testing.assert_allclose(outputs, expected.detach(), rtol=1e-4, atol=1e-4)
    if spec.settings.lstm:
        np.testing.assert_allclose(network.core.last_states(), last_states.detach(), atol=1e-4)

    slopes = random.standard_normal(outputs.shape, np.float32)
    gradient = model.gradient((expected * torch.tensor(slopes)).sum()).numpy()
    network.vectors.gradient[:] = np.nan
    network.backward(slopes)
    found = network.vectors.in_model_order(network.vectors.gradient)
    np.testing.assert_allclose(found, gradient, rtol=1e-3, atol=2e-5 * np.abs(gradient).max())


def test_work_is_skipped_only_where_little_differs():
    random = np.random.default_rng(0)
    spec = ModelSpec(ModelSettings(), spaces.Dict(image=pixels(4, 84, 84), rest=FLAGS), spaces.Discrete(2), QHead())
    few, many = (CompiledNetwork(spec).encoder.see_all(observations(spec, random, share)) for share in (0.001, 1))
    assert isinstance(few.features, SparseRows) and not isinstance(many.features, SparseRows)
    assert len(few.pictures[0].cells) < 0.15 * len(many.pictures[0].cells)


@pytest.mark.parametrize(
    "settings", [{"lstm": 20}, {"conv": [(8, 3, 1)]}, {"conv": []}, {"hidden": []}, {"residual": [16]}]
)
def test_other_models_run_in_pytorch(settings):
    assert not ModelSpec(ModelSettings(**settings), pixels(20, 20), spaces.Discrete(2), QHead()).is_compiled


def test_products_and_transposes_of_any_size_touch_only_their_own_entries():
    random = np.random.default_rng(0)
    for rows, depth, columns in random.integers(1, 150, (60, 3)):
        left = random.standard_normal((rows, depth), np.float32)
        right = random.standard_normal((depth, columns + 3), np.float32)
        for order in "CF":
            product = np.full((rows + 1, columns + 5), 7, np.float32)
            multiply(np.asarray(left, order=order), right, product, columns)
            np.testing.assert_allclose(product[:rows, :columns], left @ right[:, :columns], atol=1e-4)
            assert (product[rows:] == 7).all() and (product[:, columns:] == 7).all()
        transposed = np.full((columns + 1, depth + 2), 7, np.float32)
        transpose(right, transposed, depth, columns)
        assert (transposed[:columns, :depth] == right[:, :columns].T).all()
        assert (transposed[columns:] == 7).all() and (transposed[:, depth:] == 7).all()


def test_a_batch_leaves_nothing_behind_for_a_smaller_one():
    spec = ModelSpec(ModelSettings(activation="tanh", layer_norm=True), NUMBERS, spaces.Discrete(2), QHead())
    gradients = []
    for earlier in (0, np.nan):
        network = CompiledNetwork(spec)
        network.vectors.parameters[:] = network.layout.initial_parameters(0)
        for inputs in (np.full((80, 5), earlier, np.float32), np.linspace(-1, 1, 350, dtype=np.float32).reshape(70, 5)):
            network.backward(network.run(inputs))
        gradients.append(network.vectors.gradient)
    assert np.isfinite(gradients).all() and (gradients[0] == gradients[1]).all()
