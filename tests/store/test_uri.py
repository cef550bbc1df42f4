"""Run folders on an S3 server that the test starts."""

import gc
import shutil
import threading
from urllib.parse import parse_qs

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from moto.backends import get_backend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from moto.server import ThreadedMotoServer

import raylearn
from raylearn.__main__ import main
from raylearn.policy.scoring import score_run
from raylearn.store import lease, remote, run_folder
from raylearn.sweeps import pool
from tests.helpers import BRIEFEST, fresh_mean, make_config, toy, until


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    get_backend("s3").reset()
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
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.5)

    class Intruder(raylearn.Callback):
        def on_checkpoint(self, path):
            until(lambda: bucket.exists("runs/mine/config.yaml"))  # a quick run ends before its first upload has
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


@pytest.fixture
def answering(monkeypatch):
    """Makes the server answer with the status that a function of the request gives, unless that is None."""
    serve, rules = DomainDispatcherApplication.__call__, []

    def call(application, environment, respond):
        status = next(filter(None, (rule(environment) for rule in rules)), None)
        if status is None:
            return serve(application, environment, respond)
        environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{status.split()[1]}</Code></Error>".encode()] * (environment["REQUEST_METHOD"] != "HEAD")

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", call)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr(run_folder, "_RETRY_SECONDS", 0.01)
    return rules.append


def test_an_outage_is_sat_out(answering, bucket, capsys):
    refusals = iter(["503 ServiceUnavailable"] * 6)
    answering(lambda request: next(refusals, None) if "step-" in request["PATH_INFO"] else None)
    raylearn.run(make_config(toy("Bandit"), "stop.steps=3000", output="s3://runs/mine"))
    assert capsys.readouterr().err.count("will be sent again") == 1
    assert fresh_mean("s3://runs/mine", checkpoint="latest") == 1


def test_after_a_lasting_outage_the_local_copy_is_kept(answering, bucket, monkeypatch):
    monkeypatch.setattr("raylearn.store.run_folder._UPLOAD_PATIENCE_SECONDS", 0)
    answering(lambda request: "503 ServiceUnavailable" if "step-" in request["PATH_INFO"] else None)
    with pytest.raises(raylearn.TrainingError, match="The run is kept in") as raised:
        raylearn.run(make_config(toy("Bandit"), "stop.steps=3000", output="s3://runs/mine"))
    copy = str(raised.value).split()[-1]
    del raised
    gc.collect()
    assert fresh_mean(copy, checkpoint="latest") == 1
    shutil.rmtree(copy)


def test_a_mistyped_bucket_is_not_created(bucket):
    with pytest.raises(raylearn.InputError, match="cannot use s3://rnus/mine"):
        raylearn.run(make_config(toy("Bandit"), "stop.steps=200", output="s3://rnus/mine"))
    assert bucket.ls("") == ["runs"]


def test_rights_to_one_prefix_are_enough_and_folder_markers_do_no_harm(answering, bucket):
    def outside_the_prefix(request):
        prefix = parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0]
        is_inside = request["PATH_INFO"].startswith("/runs/team/") or prefix.startswith("team/")
        is_missing_lease = request["PATH_INFO"].endswith(".lease") and request["REQUEST_METHOD"] in ("GET", "HEAD")
        return None if is_inside and not is_missing_lease else "403 AccessDenied"

    answering(outside_the_prefix)
    raylearn.run(make_config(toy("Bandit"), "stop.steps=200", output="s3://runs/team/mine"))
    for marker in ("", "checkpoints/", "checkpoints", "tensorboard/", "empty/"):
        bucket.call_s3("put_object", Bucket="runs", Key=f"team/mine/{marker}", Body=b"")
    assert raylearn.run({"output": "s3://runs/team/mine", "stop.steps": 400}, resume=True).summary["replay_size"] == 400


@pytest.fixture
def only_the_prefix(answering, bucket):
    """Rights to team/mine/ alone. Whoever may not list the bucket gets 403 for a missing key, and not 404."""

    def refusal(request):
        key = request["PATH_INFO"].removeprefix("/runs").lstrip("/")
        prefix = parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0]
        is_read = bool(key) and request["REQUEST_METHOD"] in ("GET", "HEAD")
        is_missing = is_read and key not in next(iter(get_backend("s3").values()))["aws"].buckets["runs"].keys
        if is_missing or not (key or prefix).startswith("team/mine/"):
            return "403 AccessDenied"
        return None

    answering(refusal)


def test_a_missing_key_that_gives_403_stops_neither_a_dry_run_nor_a_sweep(only_the_prefix, sweeps_locally, capsys):
    words = ["--env", toy("Bandit"), *BRIEFEST, "output=s3://runs/team/mine"]
    assert main(["train", *words, "--dry-run"]) == 0
    assert main(["train", *words, "--dry-run", "--resume-if-exists"]) == 0
    assert main(["sweep", *words]) == 0
    assert "Best run:    s3://runs/team/mine/000-seed_0" in capsys.readouterr().out
    assert main(["sweep", *words]) == 0
    assert "Training" not in capsys.readouterr().err
    assert main(["train", *words, "output=s3://runs/team/theirs", "--dry-run"]) == 2
    assert "PermissionError" in capsys.readouterr().err


def test_a_file_that_goes_during_a_download_is_left_out_though_that_gives_403(only_the_prefix, bucket, monkeypatch):
    bucket.pipe_file("runs/team/mine/config.yaml", b"seed: 1")
    folder, files = run_folder.RunFolder("s3://runs/team/mine"), remote.Remote.files
    earlier = [["config.yaml", "checkpoints/step-1.safetensors"]]
    monkeypatch.setattr(remote.Remote, "files", lambda own: earlier.pop() if earlier else files(own))
    folder.download(with_replay=False)
    assert [path.name for path in folder.path.rglob("*.*")] == ["config.yaml"]


def test_a_file_system_that_takes_no_other_keywords_works(tmp_path):
    class Strict(LocalFileSystem):
        """Like sftp, which hands any keyword on to its client."""

        protocol = "strict"

        def __init__(self):
            super().__init__()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("strict://"))

    fsspec.register_implementation("strict", Strict, clobber=True)
    raylearn.run(make_config(toy("Bandit"), "stop.steps=3000", output=f"strict://{tmp_path}/run"))
    assert fresh_mean(f"strict://{tmp_path}/run") == 1


def test_the_last_checkpoint_does_not_wait_for_a_snapshots_upload(monkeypatch):
    is_uploading, has_saved, put = threading.Event(), threading.Event(), remote.Remote._put

    def slow_put(self, name):
        if "replay-" in name:
            is_uploading.set()
            assert has_saved.wait(60)
        put(self, name)

    class Stopper(raylearn.Callback):
        steps = None

        def on_metrics(self, row):
            self.steps = row["steps"] if is_uploading.is_set() else None
            return is_uploading.is_set()

        def on_checkpoint(self, path):
            if self.steps:
                has_saved.set()

    monkeypatch.setattr(remote.Remote, "_put", slow_put)
    config = make_config(toy("Bandit"), "stop.steps=1e9", "checkpoint.every_seconds=0.2", output="memory://slow/run")
    summary = raylearn.run(config, callbacks=[Stopper()]).summary
    assert has_saved.is_set()
    assert score_run("memory://slow/run", checkpoint="latest").checkpoint_steps == summary["steps"]


def test_a_writer_that_has_lost_its_lease_writes_no_more(tmp_path):
    class TakenOver(raylearn.Callback):
        def on_metrics(self, row):
            (tmp_path / ".lease").write_text("another holder")

    with pytest.raises(raylearn.TrainingError, match="another process has taken over") as raised:
        raylearn.run(
            make_config(toy("Bandit"), "stop.steps=3000", output=f"local://{tmp_path}"), callbacks=[TakenOver()]
        )
    shutil.rmtree(str(raised.value).split()[-1])
    assert (tmp_path / ".lease").read_text() == "another holder"
    assert not (tmp_path / "summary.json").exists()


def test_files_are_replaced_whole_and_what_was_cut_short_is_removed(tmp_path, monkeypatch):
    written, pipe_file = [], LocalFileSystem.pipe_file
    monkeypatch.setattr(
        LocalFileSystem, "pipe_file", lambda own, path, value: [written.append(path), pipe_file(own, path, value)]
    )
    raylearn.run(make_config(toy("Bandit"), "stop.steps=200", output=f"local://{tmp_path}"))
    assert {path.rpartition(".")[2] for path in written} == {"lease", "partial"}
    left = [tmp_path / "checkpoints/replay-000007/0-0.safetensors", tmp_path / "checkpoints/step-5.safetensors.partial"]
    for path in left:
        path.parent.mkdir(exist_ok=True)
        path.write_text("cut short")
    raylearn.run({"output": f"local://{tmp_path}", "stop.steps": 400}, resume=True)
    assert [path for path in left if path.exists()] == []


def test_a_sweep_outlives_an_outage(answering, bucket, sweeps_locally, monkeypatch):
    """The store refuses the finished run's checkpoint until an attempt at scoring it has failed."""
    endings, end = [], pool.Pool._end
    monkeypatch.setattr(pool.Pool, "_end", lambda own, entry, ending: [endings.append(ending), end(own, entry, ending)])
    monkeypatch.setattr(pool, "_RETRY_SECONDS", 0)

    def outage(request):
        is_refused = not endings and request["REQUEST_METHOD"] == "GET" and "best.safetensors" in request["PATH_INFO"]
        return "503 ServiceUnavailable" if is_refused else None

    answering(outage)
    assert main(["sweep", "--env", toy("Bandit"), *BRIEFEST, "--episodes=2", "output=s3://runs/sweep"]) == 0
    assert [bool(ending.error) for ending in endings] == [True, False]
    assert "1 finished" in bucket.cat_file("runs/sweep/ranking.md").decode()
