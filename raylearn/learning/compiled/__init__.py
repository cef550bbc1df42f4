"""The compiled path: what the kernels of losses share."""
