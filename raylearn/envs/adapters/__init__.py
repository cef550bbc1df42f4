"""A `BatchEnv` for each kind of env."""
