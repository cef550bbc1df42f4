"""Assembling a run, and driving it to its end."""
