"""Send metrics to an experiment tracker. SQLite stands in for one: for MLflow or Weights & Biases, call
`mlflow.log_metrics(metrics, step=step)` or `wandb.log(metrics, step=step)` in its place.

    python examples/tracker_callback.py
"""

import sqlite3

import raylearn


class Tracker(raylearn.Callback):
    def __init__(self, database):
        self.database = database
        database.execute("CREATE TABLE IF NOT EXISTS metrics (step, name, value)")

    def on_metrics(self, metrics):
        rows = [(metrics["steps"], name, value) for name, value in metrics.items()]
        self.database.executemany("INSERT INTO metrics VALUES (?, ?, ?)", rows)

    def on_evaluation(self, evaluation):
        return evaluation["mean"] >= 100  # True stops the run


with sqlite3.connect("metrics.sqlite") as database:
    config = {"algorithm": "a3c", "env": "CartPole-v1", "runtime": "local"}
    result = raylearn.run(config, callbacks=[Tracker(database)])
    (best,) = database.execute("SELECT MAX(value) FROM metrics WHERE name = 'evaluation_score'").fetchone()
print(f"stopped by {result.summary['stopped_by']}; the tracker saw a score of {best:g}")
