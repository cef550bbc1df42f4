"""Taking the env's units out of observations and returns."""
