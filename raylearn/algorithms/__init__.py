"""The algorithms: each has its settings, its worker, its learner and its choice of dataflow."""
