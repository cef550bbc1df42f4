"""Turning a loss and blocks of experience into new weights, for any algorithm."""
