"""A command says which file of a stored run's it runs."""

import shutil

import torch

from raylearn.__main__ import main
from tests.helpers import BRIEFEST, ROOT


def test_each_command_names_the_encoders_file_once(tmp_path, capsys):
    file = shutil.copy(ROOT / "examples/own_encoder.py", tmp_path / "theirs.py")
    plain, theirs = str(tmp_path / "plain"), str(tmp_path / "theirs")
    train = ["train", "--env", "tests.case_envs:Sign", "runtime=local", *BRIEFEST]

    def mentions(*words):
        assert main(list(words)) == 0
        return capsys.readouterr().err.count(f"Running the code in {file}, which a stored run names")

    assert mentions(*train, f"output={plain}") == 0
    assert mentions(*train, f"output={theirs}", f"model.encoder={file}:FourierFeatures") == 0
    assert mentions(*train, f"init_from={theirs}", "--dry-run") == 1
    assert mentions(*train, f"init_from={theirs}", f"output={tmp_path}/next") == 1
    assert mentions("train", "--resume", theirs, "--dry-run") == 1
    assert mentions("train", f"{theirs}/config.yaml", f"output={tmp_path}/again", "--dry-run") == 1
    assert mentions("evaluate", theirs, "--episodes", "1") == 1
    assert mentions("evaluate", plain, "--episodes", "1") == 0


def test_a_rival_run_names_its_file(tmp_path, capsys):
    plain, theirs = str(tmp_path / "plain"), str(tmp_path / "theirs")
    train = ["train", "--env", "tests.agent_envs:Pennies", "runtime=local", *BRIEFEST]
    assert main([*train, f"output={plain}"]) == 0
    assert main([*train, f"output={theirs}", "model.encoder=tests.policy.test_stored_code:Flat"]) == 0
    capsys.readouterr()
    assert main(["evaluate", plain, "--episodes", "2", "--against", theirs]) == 0
    assert f"Running the code in {__file__}," in capsys.readouterr().err


class Flat(torch.nn.Module):
    def __init__(self, observation_space):
        super().__init__()

    def forward(self, observations):
        return observations.reshape(len(observations), -1).float()
