"""Recorded steps of a plant or a simulator: reading them, and judging a policy by them."""
