"""The model on a CPU, with numba. Each layer has a forward and a backward pass, which all losses share.

PyTorch's overhead per operation is many times a small layer's arithmetic, and it cannot skip the parts of an input
that are the same throughout a batch. Tests hold these kernels to PyTorch's numbers.
"""
