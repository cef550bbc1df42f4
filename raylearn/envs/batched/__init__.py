"""Simulators that step many copies at once, as a `gymnasium.vector.VectorEnv`."""
