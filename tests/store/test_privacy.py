"""Nothing private leaves by accident."""

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import raylearn
from examples.own_encoder import FourierFeatures
from raylearn.__main__ import main
from raylearn.core.privacy import without_credentials
from tests.case_envs import Sign
from tests.helpers import BRIEFEST, ROOT, case, fresh_mean

SECRET = "hunter2-Zx9"


def files_with(text, folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at sftp://me:p@ss/word@host:22/run, it", "at sftp://me:***@host:22/run, it"),
        ("zip::ftp://:pw@host", "zip::ftp://:***@host"),
        ("https://token@host/run", "https://***@host/run"),
        ("az://box/run?sv=1&sig=abc&x=2", "az://box/run?sv=1&sig=***&x=2"),
        ("ftp://${env:USER}:pw@host", "ftp://${env:USER}:***@host"),
        ("ftp://me:${env:PASSWORD}@host?key=${env:KEY}", None),
        ("ftp://me@corp.com:pw@host/run", "ftp://me@corp.com:***@host/run"),
        ("smb://PC$:pw@host/run", "smb://PC$:***@host/run"),
        ("ftp://${env:USER}@host", None),
        ("http://host/data?sort_key=price", None),
        ("abfs://box@account/run", None),
        ("ftp://host:21/run@2", None),
        ("s3://bucket/a:b@c", None),
        ("me:you@here", None),
    ],
)
def test_what_counts_as_credentials(text, public):
    assert without_credentials(text) == (public or text)


class Guarded(LocalFileSystem):
    """guarded://user:password@host/path is that local path."""

    protocol = "guarded"

    @classmethod
    def _strip_protocol(cls, path):
        if "://" in path and SECRET not in path:
            raise PermissionError(f"{path} has the wrong password")
        return super()._strip_protocol(path.rpartition("@host")[2])


def test_a_uris_password_is_neither_printed_nor_stored(tmp_path, capsys):
    fsspec.register_implementation("guarded", Guarded, clobber=True)
    first, second = (f"guarded://me:{SECRET}@host{tmp_path}/{name}" for name in ("first", "second"))
    words = ["train", "--env", "tests.case_envs:Sign", "runtime=local", *BRIEFEST]
    assert main([*words, f"output={first}"]) == 0
    assert main([*words, f"output={first}"]) == 2
    assert main([*words, f"output={second}", f"init_from={first}"]) == 0
    assert main(["train", "--resume", second, "stop.steps=400"]) == 0
    assert main(["evaluate", first, "--checkpoint", "missing"]) == 2
    assert main(["plot", first, "--metric", "missing"]) == 2
    with pytest.raises(raylearn.InputError, match=r"me:\*\*\*@host/x has the wrong password"):
        raylearn.load_policy("guarded://me:wrong@host/x")
    printed = "".join(capsys.readouterr())
    assert "guarded://me:***@host" in printed
    assert SECRET not in printed
    assert files_with(SECRET, tmp_path) == []


def test_what_is_handed_on_holds_no_arguments_and_no_paths(train, tmp_path):
    encoder = f"model.encoder={ROOT}/examples/own_encoder.py:FourierFeatures"
    plain = train({"id": f"{ROOT}/tests/case_envs.py:Sign", "kwargs": {"token": SECRET}}, *BRIEFEST).path
    best = (plain / "checkpoints/best.safetensors").read_bytes()
    assert [text for text in (SECRET, str(ROOT), str(tmp_path)) if text.encode() in best] == []
    run = train(case("Sign", token=SECRET), *BRIEFEST, encoder).path
    assert main(["export", str(run), "--onnx", str(tmp_path / "policy.onnx")]) == 0
    exported = (tmp_path / "policy.onnx").read_bytes()
    assert [text for text in (SECRET, str(ROOT), ".py") if text.encode() in exported] == []


class Licensed(Sign):
    def __init__(self, login):
        super().__init__()
        if login != {"tokens": [f"Bearer {SECRET}"]}:
            raise PermissionError(f"{login} is refused")


def test_a_variable_is_stored_by_its_name(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.yaml").write_text(
        "env: {id: tests.store.test_privacy:Licensed, kwargs: {login: {tokens: [Bearer ${env:SIM_TOKEN}]}}}\n"
        "output: ${env:SCRATCH}/run\nseed: ${env:TASK}\nruntime: local\n"
    )
    for name, value in {"SIM_TOKEN": SECRET, "SCRATCH": str(tmp_path), "TASK": "7"}.items():
        monkeypatch.setenv(name, value)
    config = raylearn.load_config(tmp_path / "mine.yaml", *BRIEFEST)
    assert config.seed == 7
    run = raylearn.run(config).path
    assert "Bearer ${env:SIM_TOKEN}" in (run / "config.yaml").read_text()
    assert main(["train", str(tmp_path / "mine.yaml"), "--resume-if-exists", "stop.steps=400"]) == 0
    assert fresh_mean(run) >= 0
    assert "Warning" not in capsys.readouterr().err
    assert files_with(SECRET, tmp_path) == []
    monkeypatch.setenv("SIM_TOKEN", "an-expired-token")
    assert main(["evaluate", str(run)]) == 2
    assert "Bearer ***" in capsys.readouterr().err
    monkeypatch.delenv("SIM_TOKEN")
    assert main(["evaluate", str(run)]) == 2
    assert "needs the environment variable SIM_TOKEN" in capsys.readouterr().err
    assert raylearn.load_policy(run).act([1.0]) in (0, 1)


def test_a_password_among_the_arguments_is_not_stored(train, capsys):
    run = train(case("Sign", database=f"postgres://me:{SECRET}@host/db"), *BRIEFEST).path
    assert "${env:PASSWORD}" in capsys.readouterr().err
    assert files_with(SECRET, run) == []


def test_a_resume_sees_a_variables_value_and_not_how_it_is_written(train, monkeypatch, capsys):
    def warnings_of_resume(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        raylearn.run({"output": run, "env.kwargs": {"token": "${env:SIM_TOKEN}", "map": "${env:MAP}"}}, resume=True)
        return capsys.readouterr().err.count("because env.kwargs changed")

    run = train(case("Sign", token=SECRET, map="north"), *BRIEFEST).path
    assert warnings_of_resume(SIM_TOKEN=SECRET, MAP="north") == 0
    assert warnings_of_resume(SIM_TOKEN="a-renewed-one") == 0
    assert warnings_of_resume(MAP="south") == 2


class Keyed(FourierFeatures):
    def __init__(self, observation_space, token):
        assert token == SECRET
        super().__init__(observation_space)


def test_a_warm_start_keeps_an_encoders_variable_by_name(train, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    first = train(case("Sign"), *BRIEFEST, model={"encoder": Keyed, "encoder_kwargs": {"token": "${env:HUB_TOKEN}"}})
    train(case("Sign"), *BRIEFEST, init_from=first.path)
    assert files_with(SECRET, train.folder) == []
