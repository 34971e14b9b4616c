"""Follows the sunspot cycle with an extended Kalman filter, whose Jacobians come from `lg.jacfwd`.

The state is the level, amplitude, phase and frequency of a wave, whose square is observed. The yearly sunspot numbers,
1700 to 2008 (National Geophysical Data Center), ship with statsmodels.
"""

import numpy as np
from statsmodels.datasets import sunspots

import lingraph as lg

DRIFT, NOISE = np.diag([0.1, 0.1, 0.02, 1e-5]), np.array([[200.0]])


def move(x):
    level, amplitude, phase, frequency = x
    return np.array([level, amplitude, phase + frequency, frequency])


def sense(x):
    return np.array([(x[0] + x[1] * np.sin(x[2])) ** 2])


def step(x, P, y, jacobian=lg.jacfwd):
    """The next state and its covariance, and by how much the forecast of `y` was off."""
    F, x = jacobian(move)(x), move(x)
    P, H, miss = F @ P @ F.T + DRIFT, jacobian(sense)(x), y - sense(x)
    K = P @ H.T @ np.linalg.inv(H @ P @ H.T + NOISE)
    return x + K @ miss, (np.eye(4) - K @ H) @ P, miss


def track(ys, jacobian=lg.jacfwd):
    x, P, misses = np.array([5.0, 3, -2, 0.6]), np.diag([4, 4, 1, 0.01]), []
    for y in ys:
        x, P, miss = step(x, P, y, jacobian)
        misses.append(miss)
    return x, np.array(misses)


def by_complex_steps(f):
    """A Jacobian in plain NumPy, to check the result with."""
    return lambda x: np.array([f(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))]).T


if __name__ == "__main__":
    counts = sunspots.load().data["SUNACTIVITY"].to_numpy()
    state, misses = lg.jit(track)(counts)
    print(f"the cycle takes {2 * np.pi / state[3]:.1f} years")
    print(f"a forecast is off by {misses.std():.1f}, where last year's count is off by {np.diff(counts).std():.1f}")
    np.testing.assert_allclose(state, track(counts, by_complex_steps)[0], rtol=1e-8)
