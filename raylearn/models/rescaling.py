"""The invertible rescaling of values (Pohlen et al. 2018), in any framework. Both directions are written without
a sign and without a difference of near-equal numbers, so that they are smooth and exact around 0."""

from raylearn.exploration.frameworks import Tensor

_SLOPE = 1e-3


def squeezed(x: Tensor) -> Tensor:
    """h(x) = sign(x)·(√(|x| + 1) − 1) + εx."""
    return x / ((abs(x) + 1) ** 0.5 + 1) + _SLOPE * x


def unsqueezed(y: Tensor) -> Tensor:
    """h⁻¹(y). With u = √(|x| + 1) − 1, |y| = εu² + (1 + 2ε)u and |x| = u(u + 2)."""
    linear = 1 + 2 * _SLOPE
    signed_u = 2 * y / (linear + (linear**2 + 4 * _SLOPE * abs(y)) ** 0.5)
    return signed_u * (abs(signed_u) + 2)
