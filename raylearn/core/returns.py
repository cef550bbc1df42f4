"""Advantages and value targets for actor-critic."""

import numpy as np

from raylearn.core.jit import jit


@jit
def advantages_and_targets(
    v_tm1: np.ndarray,
    r_t: np.ndarray,
    discount_t: np.ndarray,
    v_t: np.ndarray,
    ended_t: np.ndarray,
    rho_tm1: np.ndarray,
    envs: int,
    gae_lambda: float,
) -> tuple[np.ndarray, np.ndarray]:
    """V-trace (Espeholt et al. 2018, eq. 1 and remark 2) over rows of [time, env], flattened.

    With every importance weight ρ at 1 this is GAE(λ), and with λ = 1 too the n-step return. `v_t` is
    the value of the step's own next observation, so a time limit bootstraps while it cuts the trace.
    """
    rows = len(r_t)
    advantages = np.empty(rows, np.float32)
    corrections = np.zeros(rows + envs)  # v_s − V(x_s)
    for row in range(rows - 1, -1, -1):
        delta = r_t[row] + discount_t[row] * v_t[row] - v_tm1[row]
        later = 0.0 if ended_t[row] else discount_t[row] * gae_lambda * corrections[row + envs]
        advantages[row] = rho_tm1[row] * (delta + later)
        corrections[row] = rho_tm1[row] * delta + min(rho_tm1[row], 1.0) * later
    return advantages, (v_tm1 + corrections[:rows]).astype(np.float32)
