"""A Ray Tune sweep over the learning rate. Needs: pip install "ray[tune]"

python examples/tune_sweep.py
"""

from pathlib import Path

from ray import tune

import raylearn


class ReportToTune(raylearn.Callback):
    def on_evaluation(self, evaluation):
        tune.report({"score": evaluation["mean"], "steps": evaluation["steps"]})


def trial(choice):
    # Tune gives each trial a core and a folder; the local runtime stays on that core.
    config = {"algorithm": "a3c", "env": "CartPole-v1", "runtime": "local", "output": "run"}
    raylearn.run({**config, "learner": choice, "stop": {"steps": 30_000}}, callbacks=[ReportToTune()])


if __name__ == "__main__":
    results = tune.Tuner(
        trial,
        param_space={"lr": tune.grid_search([1e-8, 1e-3])},
        run_config=tune.RunConfig(storage_path=str(Path("runs/sweeps").resolve()), verbose=0),
    ).fit()
    print("best:", results.get_best_result("score", "max", scope="all").config)
