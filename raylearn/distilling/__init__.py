"""Turning a policy into a small tree, written as a rule that a person can read."""
