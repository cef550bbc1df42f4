"""Which GPUs an actor is shown, on a Ray that is told of GPUs which do not exist."""

import json

import pytest

from tests.helpers import python

SCRIPT = """
import json
import os

import ray

from raylearn.runtime.ray.cluster import environment, private_variables
from raylearn.runtime.ray.runtime import RayRuntime
from raylearn.runtime.settings import RaySettings
from tests.helpers import make_config, planned


class Looking:
    def __init__(self):
        if os.environ["RELEASE"] == "untested" and "," in os.environ["CUDA_VISIBLE_DEVICES"]:
            from raylearn.runtime.ray import actor, releases

            releases.TESTED_RELEASES = ()
            actor._show_peer_gpus()
        self.at_build = os.environ["CUDA_VISIBLE_DEVICES"]

    def look(self) -> dict:
        return {"own": [*map(str, ray.get_gpu_ids())], "visible": self.at_build.split(",")}


def placement(replicas):
    config = make_config("CartPole-v1", "runtime=ray", "learner.device=cuda", f"learner.replicas={replicas}")
    return planned(config).placements["learner"]


with environment({name: value for name, value in private_variables()[0].items() if name.startswith("RAY_")}):
    ray.init("local", num_gpus=3, include_dashboard=False, object_store_memory=100_000_000)
runtime = RayRuntime(RaySettings(), "run")
spawned = [runtime.spawn(f"learner-{n}", Looking, placement(replicas)) for n, replicas in enumerate([2, 2, 1])]
calls = [runtime.call(each.actor, Looking.look) for each in spawned]
print(json.dumps([runtime.get(call).result for call in calls]))
ray.shutdown()
"""


@pytest.mark.parametrize("release", ["tested", "untested"])
def test_replicas_see_their_peers_gpus_with_their_own_first(tmp_path, release):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    finished = python("-c", SCRIPT, cwd=tmp_path, HOME=str(tmp_path), CUDA_VISIBLE_DEVICES="7,5,4,2", RELEASE=release)
    assert finished.returncode == 0, finished.stderr
    *replicas, alone = json.loads(finished.stdout.splitlines()[-1])
    for replica in replicas:
        assert replica["visible"][:1] == replica["own"]
        assert sorted(replica["visible"]) == ["4", "5", "7"]
    assert replicas[0]["own"] != replicas[1]["own"]
    assert alone["visible"] == alone["own"]
