"""Finding out what an env is like, before anything expensive starts. The result is an `EnvInfo`."""
