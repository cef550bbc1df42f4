"""Plain perceptrons on a CPU, with numba and BLAS over the model's flat parameter vector.

PyTorch's overhead per operation is many times a small layer's arithmetic; these kernels have none, and
tests hold them to PyTorch's numbers. numba's cache notices edits only to a function's own file, so
after editing a kernel that others call, delete the package's `__pycache__` folders.
"""
