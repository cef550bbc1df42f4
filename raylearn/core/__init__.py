"""What any layer may need, and that knows nothing of RL: errors, the log, nests of arrays, seeds, compiled loops."""
