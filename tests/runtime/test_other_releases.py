"""A release of Ray that CI does not run. The installed one stands in for it, with `internals` out of reach."""

import ipaddress
import os
import re
import signal
import urllib.error
import urllib.request

import pytest

from raylearn.runtime.ray import public_head, releases
from tests import lower_bounds
from tests.helpers import ROOT, background, has_learned, is_alive, python, require_resumable, until
from tests.runtime.test_private_ray import addresses

UNTESTED = """
import sys
from raylearn.runtime.ray import releases
from raylearn.runtime.settings import RaySettings

releases.TESTED_RELEASES = ()
sys.modules["raylearn.runtime.ray.internals"] = None
"""
TRAIN = f"""{UNTESTED}
releases.import_ray(RaySettings())
from raylearn.__main__ import main
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_the_tested_releases_are_those_of_ci():
    (pinned,) = re.findall(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    (lowest,) = [pin.partition("==")[2] for pin in lower_bounds.pins() if pin.startswith("ray[")]
    if lowest.count(".") == 1:
        lowest += ".0"
    assert set(releases.TESTED_RELEASES) == {pinned, lowest}


@pytest.mark.parametrize(("address", "expected"), [(None, "False False 1"), ("auto", "True True 1")])
def test_ray_is_imported_for_loopback_unless_it_will_join_a_cluster(tmp_path, address, expected):
    script = f"""{UNTESTED}
releases.import_ray(RaySettings(address={address!r}))
import os
from ray._private.ray_constants import ENABLE_RAY_CLUSTER, RAY_ENABLE_UV_RUN_RUNTIME_ENV
print(ENABLE_RAY_CLUSTER, RAY_ENABLE_UV_RUN_RUNTIME_ENV, os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"])
"""
    done = python("-c", script, cwd=tmp_path, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")
    assert done.stdout.strip() == expected, done.stderr


@pytest.mark.parametrize(("host", "warns"), [("127.0.0.1", False), ("::1", False), ("192.0.2.7", True)])
def test_a_ray_beyond_loopback_gets_a_warning(monkeypatch, host, warns):
    warnings = []
    monkeypatch.setattr(public_head, "live_nodes", lambda: [{"NodeManagerAddress": host, "NodeManagerPort": 1}])
    monkeypatch.setattr(public_head.log, "warning", lambda *arguments: warnings.append(arguments))
    public_head._warn_unless_on_loopback()
    assert bool(warnings) == warns


def test_it_trains_in_private_and_leaves_nothing_but_a_resumable_run(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    words = [ROOT / "configs/cartpole_a3c.yaml", "output=run", "stop.score=null", "stop.steps=1e9"]
    words += ["rollout.workers=1", "evaluation.episodes=0"]
    variables = {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    with background("-c", TRAIN, *words, cwd=tmp_path, **variables) as driver:
        until(lambda: has_learned(tmp_path / "run"), driver)
        family = [driver, *driver.children(recursive=True)]
        assert addresses(family) <= {ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")}
        url = re.search(r"dashboard: (http://127.0.0.1:\d+) ", (tmp_path / "log").read_text())[1]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{url}/api/jobs/")
        # Ray asks for its cloud provider only where its home lacks this file.
        (dashboard,) = [each for each in driver.children() if "dashboard.py" in " ".join(each.cmdline())]
        assert os.path.isfile(os.path.join(dashboard.environ()["HOME"], "ray_bootstrap_config.yaml"))
        os.killpg(driver.pid, signal.SIGTERM)
        assert driver.wait() == 143
        until(lambda: not any(map(is_alive, family)))
    assert list(home.iterdir()) == []
    assert "Traceback" not in (tmp_path / "log").read_text()
    require_resumable(tmp_path / "run")


def test_sigterm_while_it_starts(tmp_path):
    with background("-c", TRAIN, "--env", "CartPole-v1", "output=run", cwd=tmp_path) as driver:
        until(lambda: any(child.name() == "gcs_server" for child in driver.children()), driver)
        family = driver.children(recursive=True)
        driver.terminate()
        assert driver.wait() == 143
        until(lambda: not any(map(is_alive, family)))
    assert "Traceback" not in (tmp_path / "log").read_text()
