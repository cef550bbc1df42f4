"""Run folders on an S3 server that the test starts."""

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import raylearn
from raylearn.store import remote
from tests.helpers import fresh_mean, make_config, toy


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    system = fsspec.filesystem("s3", use_listings_cache=False)
    system.mkdir("runs")
    yield system
    system.clear_instance_cache()
    server.stop()


def test_train_resume_and_evaluate_on_s3(bucket, monkeypatch):
    monkeypatch.setattr(remote, "_RENEW_SECONDS", 0.5)

    class Intruder(raylearn.Callback):
        def on_checkpoint(self, path):
            with pytest.raises(raylearn.InputError, match="another process is writing"):
                raylearn.run({"output": "s3://runs/mine"}, resume=True)

    config = make_config(toy("Bandit"), "stop.steps=3000", "checkpoint.keep=1", output="s3://runs/mine")
    assert raylearn.run(config, callbacks=[Intruder()]).path == "s3://runs/mine"
    with pytest.raises(raylearn.InputError, match="already holds a run"):
        raylearn.run(config)
    bucket.pipe_file("runs/mine/.lease", b"left by a process that died")
    resumed = raylearn.run({"output": "s3://runs/mine", "stop.steps": 5008}, resume=True)
    assert resumed.summary["replay_size"] == 5008
    assert [name.rpartition("/")[2] for name in bucket.ls("runs/mine/checkpoints")] == [
        "best.safetensors",
        "replay-000002",
        "step-000000005008.safetensors",
    ]
    assert fresh_mean("s3://runs/mine") == 1
    with pytest.raises(raylearn.InputError, match="cannot use nowhere://x"):
        raylearn.load_policy("nowhere://x")
