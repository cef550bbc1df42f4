import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces

from raylearn.core.errors import SettingError
from raylearn.models.heads import ActorCriticHead, QHead
from raylearn.models.model import Model
from raylearn.models.set_layers import _raised
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.models.tensors import to_tensors, unpacked
from raylearn.units import scales
from tests.set_envs import LAYOUTS, Offers, offers

HEADS = [ActorCriticHead(), QHead(), QHead(dueling=True, quantiles=3, stream_width=8)]


def make_model(env, head=HEADS[0], **settings):
    layout = {"choose_from": "offers", "sets": offers(env.layout)["model.sets"], "images": []}
    model = Model(ModelSpec(ModelSettings(**layout | settings), env.observation_space, env.action_space, head), seed=1)
    model.flat.copy_(0.3 * torch.randn(len(model.flat), generator=torch.Generator().manual_seed(0)))
    if not settings.get("encoder"):
        width = sum(model.spec.standardized_widths)
        model.set_standardizer({"shift": np.zeros(width), "scale": np.full(width, 0.02)})
    return model


def packed(model, observations):
    packer = model.spec.packer
    return packer.pack(packer.given.conform_each(observations), is_any_size=True)


def predict(model, *observations):
    """The logits or Q-values of the actions, and the values."""
    inputs = packed(model, observations)
    mask = model.spec.actions.mask(inputs)
    prediction = model.spec.read(model(to_tensors(inputs))[0].detach().numpy(), mask)
    return prediction.q if isinstance(model.spec.head, QHead) else prediction.policy.logits, prediction.value


def reordered(observation, layout, order):
    rows = observation["offers"]
    if layout == "graph":
        edge_order = np.arange(len(rows.edges))[::-1]
        links = np.argsort(order)[rows.edge_links][edge_order]
        return {**observation, "offers": spaces.GraphInstance(rows.nodes[order], rows.edges[edge_order], links)}
    return {key: value if key == "sign" else [value[row] for row in order] for key, value in observation.items()}


@pytest.mark.parametrize("set_encoder", ["pooling", "attention"])
@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "info_masked"])
def test_outputs_follow_the_rows_in_any_order_and_ignore_the_rest_of_the_batch(layout, set_encoder):
    env, random = Offers(layout, counts=(2, 6)), np.random.default_rng(0)
    others = [Offers(layout, counts=counts).reset(seed=0)[0] for counts in ((0, 0), (6, 6))]
    for seed, head in enumerate(HEADS * 2):
        model, (observation, _) = make_model(env, head, set_encoder=set_encoder), env.reset(seed=seed)
        (scores,), value = predict(model, observation)
        order = random.permutation(len(scores))
        batch_scores, values = predict(model, others[0], reordered(observation, layout, order), others[1])
        np.testing.assert_allclose(batch_scores[1, : len(order)], scores[order], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(values[1], value, rtol=1e-4, atol=1e-4)
        assert np.isfinite(values).all()
        assert set(np.flatnonzero(scores > -1e20)) == set(env.values)
        assert len(np.unique(scores[scores > -1e20])) > 1


@pytest.mark.parametrize("set_encoder", ["pooling", "attention"])
def test_padding_changes_neither_the_outputs_nor_the_bytes(set_encoder):
    env, random = Offers("padded", counts=(1, 6)), np.random.default_rng(0)
    model = make_model(env, HEADS[2], set_encoder=set_encoder)
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        places = random.choice(500, 6, replace=False)
        wide = {**observation, "offers": random.normal(size=(500, 2)) * 1e6, "there": np.zeros(500)}
        wide["offers"][places], wide["there"][places] = observation["offers"], observation["there"]
        ((q,), value), ((wide_q,), wide_value) = predict(model, observation), predict(model, wide)
        np.testing.assert_allclose([*wide_q[places], *wide_value], [*q, *value], rtol=1e-4, atol=1e-4)
        assert len(pickle.dumps(packed(model, [wide]))) == len(pickle.dumps(packed(model, [observation])))


def test_a_row_of_zeros_is_a_row():
    model = make_model(Offers())
    _, values = predict(model, *({"offers": np.zeros((count, 2)), "sign": [1]} for count in range(3)))
    assert len(set(values.tolist())) == 3


@pytest.mark.parametrize("set_encoder", ["pooling", "attention"])
def test_empty_sets_have_a_finite_gradient(set_encoder):
    model = make_model(Offers("graph"), set_encoder=set_encoder)
    for counts in ([(0, 0)], [(0, 0), (3, 3)]):
        inputs = packed(model, [Offers("graph", counts=each).reset(seed=0)[0] for each in counts])
        assert model.gradient(model(to_tensors(inputs))[0].sum()).isfinite().all()
        assert model.spec.actions.mask(inputs)[0].all()


def test_a_node_hears_of_edges_either_way_and_as_far_as_the_rounds_reach():
    model = make_model(Offers("graph"), message_rounds=3)
    links = [[0, 1], [2, 1], [2, 3], [3, 4]]

    def first_node(changed_node=None, edges=(1, 1, 1, 1), links=links):
        nodes = 50 * (np.arange(5) == changed_node)[:, None] * np.ones(2)
        inputs = to_tensors(packed(model, [{"offers": spaces.GraphInstance(nodes, edges, links), "sign": [1]}]))
        return model.encoder(unpacked(model.spec.packer, inputs, "cpu")).rows["offers"][0].tolist()

    assert [first_node(node) != first_node() for node in range(5)] == [True, True, True, True, False]
    # Only the largest messages get through, so the node behind the edge must have something to say.
    assert first_node(2, edges=(1, 2, 1, 1)) != first_node(2) != first_node(2, links=[[1, 0], *links[1:]])


@pytest.mark.parametrize("encoder", [None, "tests.set_encoders:Prices"])
def test_the_q_values_of_rows_follow_the_scale_of_returns(encoder):
    env = Offers(counts=(4, 4))
    model, (observation, _) = make_model(env, QHead(dueling=True), encoder=encoder), env.reset(seed=0)
    before, _ = predict(model, observation)
    model.rescale_values(0.25)
    np.testing.assert_allclose(predict(model, observation)[0], 0.25 * before, rtol=1e-4, atol=1e-6)


def test_an_encoder_gets_graphs_padded_and_supplies_the_logits_of_padded_rows():
    env = Offers("graph")
    model = make_model(env, encoder="tests.set_encoders:Seen", choose_from=None)
    graphs = [env.reset(seed=seed)[0] for seed in range(6)]
    model(to_tensors(packed(model, graphs)))
    nodes, edges, links = model.encoder.module.latest["offers"]
    for row, graph in enumerate(each["offers"] for each in graphs):
        assert nodes.values[row, nodes.present[row]].tolist() == graph.nodes.tolist()
        assert edges.values[row, edges.present[row]].tolist() == graph.edges.tolist()
        assert links[row, edges.present[row]].tolist() == graph.edge_links.tolist()

    env = Offers("padded", counts=(3, 3))
    model, (observation, _) = make_model(env, encoder="tests.set_encoders:Prices"), env.reset(seed=0)
    model.scores.gain.fill_(1)
    (logits,), there = predict(model, observation)[0], observation["there"] == 1
    expected = model.encoder.module.weight.item() * (observation["offers"][there, 0] - 100)
    np.testing.assert_allclose(logits[there], expected, rtol=1e-5)


def test_an_encoder_may_supply_the_logits_of_any_discrete_actions():
    def model(logits, head=HEADS[0], actions=spaces.MultiDiscrete([2, 3])):  # noqa: B008
        settings = ModelSettings(encoder="tests.set_encoders:Table", encoder_kwargs={"logits": logits})
        return Model(ModelSpec(settings, spaces.Box(0, 1, (2,)), actions, head), seed=1)

    logits = [0.0, 1.0, 2.0, 5.0, 3.0]
    assert model(logits)({"observation": torch.zeros(1, 2)})[0][0, :5].tolist() == logits
    with pytest.raises(SettingError, match=r"shape \[2, 4\], which should be \[batch, 5\]"):
        model(logits[:4])
    with pytest.raises(SettingError, match="quantiles needs more outputs"):
        model(logits, HEADS[2], spaces.Discrete(5))
    with pytest.raises(SettingError, match=r"should return \(features, logits\)"):
        make_model(Offers(), encoder="tests.set_encoders:Prices", encoder_kwargs={"as_pair": False})


def test_steps_without_rows_leave_the_statistics_of_rows_alone():
    rows = np.random.default_rng(0).normal(50, 3, (100, 2))
    read, unread = scales.measure_observations(rows), scales.measure_observations(rows[:0]) | {"count": 900}
    for merged in (scales.merge_observations(read, unread), scales.merge_observations(unread, read)):
        np.testing.assert_allclose([merged["mean"], merged["variance"]], [rows.mean(0), rows.var(0)])
    assert not scales.standardizer(unread, np.float32)["scale"].any()


def test_the_largest_of_each_group_has_autograds_gradient_also_among_equal_values():
    generator = torch.Generator().manual_seed(0)
    floors, values = (torch.randint(4, (rows, 5), generator=generator).float().requires_grad_() for rows in (7, 20))
    groups, slopes = torch.randint(6, (20,), generator=generator), torch.randn(7, 5, generator=generator)
    plain = floors.scatter_reduce(0, groups[:, None].expand_as(values), values, "amax")
    both = [
        (each, torch.autograd.grad(each, [floors, values], slopes)) for each in (_raised(floors, groups, values), plain)
    ]
    torch.testing.assert_close(*both)
