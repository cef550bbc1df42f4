import json

import numpy as np
import pytest
from gymnasium import spaces

from raylearn import InputError
from raylearn.core import nest
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.structure import space_from_json, space_to_json
from tests.toy_envs import Matching, NestedBandit

PLAIN = ObservationSpec(spaces.Discrete(2))
ODD_BOXES = [
    spaces.Box(np.float32([-np.inf, 5, -np.inf, 0.1, 2]), np.float32([np.inf, np.inf, -3, 0.3, 2])),
    spaces.Box(-3, 7, (2, 2), np.int32),
    spaces.Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, ()),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
]


@pytest.mark.parametrize("space", [*Matching.SPACES.values(), *ODD_BOXES, NestedBandit.observation_space])
def test_any_model_output_becomes_a_valid_action(space):
    spec = ActionSpec(space, PLAIN, joint=False)
    spec.model_space.seed(0)
    drawn = [nest.map_leaves(lambda leaf: np.asarray(leaf)[None], spec.model_space.sample()) for _ in range(50)]
    wild = nest.map_leaves(lambda leaf: leaf * 100 if leaf.dtype.kind == "f" else leaf, nest.concatenate(drawn))
    actions = spec.to_env(wild)
    assert all(space.contains(nest.map_leaves(lambda leaf: leaf[row, ...], actions)) for row in range(50))  # noqa: B023
    assert space_from_json(json.loads(json.dumps(space_to_json(space)))) == space


def test_bounded_actions_span_minus_one_to_one():
    spec = ActionSpec(Matching.SPACES["box"], PLAIN, joint=False)
    assert spec.to_env(np.float32([[-1, 1], [0, 0]])).tolist() == [[10, 0], [12, -0.5]]


def test_joint_actions_and_their_mask():
    observations = ObservationSpec(spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.MultiBinary(5)))
    spec = ActionSpec(Matching.SPACES["multi_discrete"], observations, joint=True)
    legal = spec.mask({"action_mask": np.int8([[1, 0, 1, 0, 1], [0, 1, 0, 0, 0]])})
    assert spec.to_env(np.flatnonzero(legal[0])).tolist() == [[1, 0], [3, 0]]
    assert spec.to_env(np.flatnonzero(legal[1])).tolist() == [[2, -1], [2, 0]]


def test_features_honour_start_and_scale_bytes():
    spec = ObservationSpec(spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 255, (1,), np.uint8)]))
    features = spec.features({"0": np.array([-1, 1]), "1": np.uint8([[255], [0]])})
    assert features.tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]
    assert spec.find_fault({"0": np.array([1, 2]), "1": np.uint8([[0], [0]])})[0] == 1


def test_unsupported_spaces_are_refused_by_name():
    with pytest.raises(InputError, match="at 'a/0' is a Text"):
        ObservationSpec(spaces.Dict(a=spaces.Tuple([spaces.Text(3)])))
    with pytest.raises(InputError, match="100,000 combinations"):
        ActionSpec(spaces.MultiDiscrete([10] * 5), PLAIN, joint=True)
    with pytest.raises(InputError, match="action_mask has 2 entries"):
        ActionSpec(spaces.Discrete(3), ObservationSpec(spaces.Dict(action_mask=spaces.MultiBinary(2))), joint=True)
