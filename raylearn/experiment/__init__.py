"""From a config to a finished run, and from a run folder to a policy."""
