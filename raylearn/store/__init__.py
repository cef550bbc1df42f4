"""The run folder: checkpoints, metrics, remote copies and old formats."""
