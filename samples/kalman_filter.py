"""A Kalman filter in plain NumPy, compiled: a level, a trend and a yearly cycle in the CO₂ measured on Mauna Loa.

The weekly series (C. D. Keeling and T. P. Whorf, Scripps Institution of Oceanography) ships with statsmodels.
"""

import timeit

import numpy as np
import scipy.linalg
from statsmodels.datasets import co2

import lingraph as lg


def kalman_filter(F, H, Q, R, ys):
    """The log-likelihood and the filtered states. A measurement of NaN is missing."""
    x, P, total = H[0] * ys[0], 100 * np.eye(len(F)), 0.0
    states = np.empty((len(ys), len(F)))
    for k, y in enumerate(ys):
        x, P = F @ x, F @ P @ F.T + Q
        if not np.isnan(y).any():
            S, e = H @ P @ H.T + R, y - H @ x
            K = np.linalg.solve(S, H @ P).T
            x, P = x + K @ e, P - K @ S @ K.T
            total -= 0.5 * (e @ np.linalg.solve(S, e) + np.linalg.slogdet(2 * np.pi * S)[1])
        states[k] = x
    return total, states


if __name__ == "__main__":
    weeks = 365.25 / 7
    cos, sin = np.cos(2 * np.pi / weeks), np.sin(2 * np.pi / weeks)
    F = scipy.linalg.block_diag([[1.0, 1], [0, 1]], [[cos, sin], [-sin, cos]])
    model = F, np.array([[1.0, 0, 1, 0]]), np.diag([1e-2, 1e-7, 1e-2, 1e-2]), np.array([[0.1]])
    ys = co2.load().data.to_numpy()

    compiled = lg.jit(kalman_filter)
    (total, states), (expected, _) = compiled(*model, ys), kalman_filter(*model, ys)  # the second is NumPy's
    np.testing.assert_allclose(total, expected, rtol=1e-8)

    ours, theirs = (
        min(timeit.repeat(lambda f=f: f(*model, ys), number=1, repeat=3)) for f in (compiled, kalman_filter)
    )
    print(f"{len(ys)} weeks, {np.isnan(ys).sum()} of them missing: log-likelihood {total:.1f}")
    print(f"at the end, {states[-1, 0]:.1f} ppm and rising by {states[-1, 1] * weeks:.2f} a year")
    print(f"lingraph {1e3 * ours:.2f} ms, NumPy {1e3 * theirs:.0f} ms")
