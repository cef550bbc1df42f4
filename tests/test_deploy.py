"""The example for Kubernetes, as far as it can be checked without a cluster."""

import yaml

from tests.helpers import ROOT, make_config


def test_the_kuberay_job_leaves_the_head_free_and_fits_on_its_workers():
    job = yaml.safe_load((ROOT / "deploy/kuberay_job.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    offered = 0
    for group in cluster["workerGroupSpecs"]:
        (container,) = group["template"]["spec"]["containers"]
        offered += group["replicas"] * int(container["resources"]["limits"]["cpu"])
    overrides = [word for word in job["entrypoint"].split() if word.startswith(("rollout.", "resources."))]
    config = make_config("CartPole-v1", *overrides)
    assert config.rollout.workers * config.resources.worker["CPU"] + config.resources.learner["CPU"] <= offered
