"""What traced.py times. Each function takes a `System`, so that every system runs the same text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import dense, regular, spd


class System(NamedTuple):
    xp: Any
    scan: Callable
    solve_triangular: Callable
    assume: Callable = lambda a, structure: a


class Case(NamedTuple):
    function: Callable
    arguments: Callable[[], tuple]
    #: If given, the value is computed with its gradients by these arguments.
    argnums: tuple[int, ...] = ()


def kalman_filter(m: System, F: Any, H: Any, Q: Any, R: Any, ys: Any) -> Any:
    la = m.xp.linalg

    def step(carry: Any, y: Any) -> Any:
        x, P, total = carry
        x, P = F @ x, F @ P @ F.T + Q
        S, e = H @ P @ H.T + R, y - H @ x
        K = la.solve(S, H @ P).T
        return (x + K @ e, P - K @ S @ K.T, total - 0.5 * (e @ la.solve(S, e) + la.slogdet(S)[1])), None

    return m.scan(step, (m.xp.zeros(6), m.xp.eye(6), m.xp.zeros(())), ys)[0][2]


def filter_arguments() -> tuple:
    return regular(6) / 3, dense(3, 6), spd(6), spd(3), dense(5000, 3)


def log_densities(m: System, S: Any, x: Any) -> Any:
    S = m.assume(S, "spd")
    return -0.5 * ((x * m.xp.linalg.solve(S, x)).sum((1, 2)) + m.xp.linalg.slogdet(S)[1])


def generalised_least_squares(m: System, X: Any, S: Any, y: Any) -> Any:
    inv, S = m.xp.linalg.inv, m.assume(S, "spd")
    return inv(X.T @ inv(S) @ X) @ X.T @ inv(S) @ y


def covariance_update(m: System, P: Any, H: Any, R: Any) -> Any:
    P, R = m.assume(P, "spd"), m.assume(R, "spd")
    return (m.xp.eye(len(P)) - P @ H.T @ m.xp.linalg.inv(H @ P @ H.T + R) @ H) @ P


def predictive_variance(m: System, K: Any, cross: Any, prior: Any) -> Any:
    return m.xp.diag(prior - cross.T @ m.xp.linalg.inv(m.assume(K, "spd")) @ cross)


def process_likelihood(m: System, theta: Any, X: Any, y: Any) -> Any:
    xp = m.xp
    K = xp.exp(theta[0] - ((X[:, None] - X) ** 2).sum(2) * xp.exp(theta[1])) + xp.exp(theta[2]) * xp.eye(len(y))
    L = xp.linalg.cholesky(K)
    return 0.5 * (m.solve_triangular(L, y, lower=True) ** 2).sum() + xp.log(xp.diag(L)).sum()


def riccati_recursion(m: System, As: Any, B: Any, Q: Any, R: Any) -> Any:
    def step(P: Any, A: Any) -> Any:
        P = Q + A.T @ P @ (A - B @ m.xp.linalg.solve(R + B.T @ P @ B, B.T @ P @ A))
        return 0.5 * (P + P.T), None

    return m.scan(step, Q, As)[0]


def class_scatter(m: System, X: Any, centres: Any, weights: Any) -> Any:
    d = X - centres[:, None]
    return m.xp.einsum("kn,kni,knj->kij", weights, d, d)


def many_filters(m: System, F: Any, H: Any, Q: Any, R: Any, ys: Any) -> Any:
    """A filter for each series, with a noise level of its own. `ys` has time first."""
    xp, noise = m.xp, (1 + ys[0, :, :1, None] ** 2) * Q

    def step(carry: Any, y: Any) -> Any:
        x, P = carry
        x, P = F @ x, F @ P @ F.T + noise
        K = xp.linalg.solve(H @ P @ H.T + R, H @ P).mT
        return (x + K @ (y[:, :, None] - H @ x), P - K @ H @ P), None

    return m.scan(step, (xp.zeros((ys.shape[1], 6, 1)), noise), ys)[0][0]


def decay_fits(m: System, t: Any, ys: Any) -> Any:
    """Fits a exp(-b t) + c to each row, by eight steps of Gauss and Newton."""
    xp = m.xp

    def step(p: Any, _: Any) -> Any:
        curve = xp.exp(-p[:, 1:2] * t)
        J = xp.stack([curve, -p[:, :1] * t * curve, xp.ones_like(curve)], 1)
        residual = p[:, :1] * curve + p[:, 2:] - ys
        return p - xp.linalg.solve(J @ J.mT, J @ residual[:, :, None])[:, :, 0], None

    return m.scan(step, xp.ones((len(ys), 3)), xp.zeros(8))[0]


def decays() -> tuple:
    t = np.linspace(0, 4, 12)
    return t, (1.5 + 0.1 * dense(5000, 1)) * np.exp(-t) + 0.01 * dense(5000, 12)


def element_stiffness(m: System, corners: Any) -> Any:
    xp, J = m.xp, corners[:, 1:] - corners[:, :1]
    G = xp.linalg.inv(J) @ xp.concatenate([-xp.ones((3, 1)), xp.eye(3)], 1)
    return G.mT @ G * (abs(xp.linalg.det(J)) / 6)[:, None, None]


def responsibilities(m: System, X: Any, means: Any, covariances: Any) -> Any:
    xp, d = m.xp, X - means[:, None]
    scores = xp.einsum("kni,kij,knj->kn", d, xp.linalg.inv(covariances), d) + xp.linalg.slogdet(covariances)[1][:, None]
    weights = xp.exp(-0.5 * scores)
    return weights / weights.sum(0)


def _solve(m: System, a: Any, b: Any) -> Any:
    return m.xp.linalg.solve(a, b)


def _values_first(svd: Any) -> tuple:
    return svd[1], svd[0], svd[2]


# Of several results, the first is checked.
FAMILIES = {
    "small": {
        "100,000 4×4 solves": Case(_solve, lambda: (regular(100_000, 4), dense(100_000, 4, 1))),
        "100,000 3×3 inverses": Case(lambda m, a: m.xp.linalg.inv(a), lambda: (regular(100_000, 3),)),
        "Kalman filter, 6 states, 5,000 steps": Case(kalman_filter, filter_arguments),
        "20,000 Gaussian log-densities, 8×8": Case(log_densities, lambda: (spd(20_000, 8), dense(20_000, 8, 1))),
        "5,000 Cholesky factors, 16×16": Case(lambda m, a: m.xp.linalg.cholesky(a), lambda: (spd(5000, 16),)),
        "One 4×4 solve": Case(_solve, lambda: (regular(4), dense(4))),
    },
    "medium": {
        "2,000 products `A @ S @ A.mT`, 24×24": Case(
            lambda m, a, s: a @ s @ a.mT, lambda: (dense(2000, 24, 24), spd(2000, 24))
        ),
        "500 solves, 40×40": Case(_solve, lambda: (regular(500, 40), dense(500, 40, 3))),
        "200 Cholesky factors, 96×96": Case(lambda m, a: m.xp.linalg.cholesky(a), lambda: (spd(200, 96),)),
        "1,000 `eigvalsh`, 20×20": Case(lambda m, a: m.xp.linalg.eigvalsh(a), lambda: (spd(1000, 20),)),
        "One solve, 120×120": Case(_solve, lambda: (regular(120), dense(120))),
        "Riccati recursion, 30 states, 300 steps": Case(
            riccati_recursion, lambda: (0.2 * dense(300, 30, 30), dense(30, 10), spd(30), spd(10))
        ),
    },
    "programs": {
        "512 Kalman filters, 100 steps": Case(many_filters, lambda: (*filter_arguments()[:4], dense(100, 512, 3))),
        "5,000 curve fits, 12 points each": Case(decay_fits, decays),
        "Stiffness of 50,000 tetrahedra": Case(
            element_stiffness, lambda: (0.1 * dense(50_000, 4, 3) + np.eye(4, 3, -1),)
        ),
        "Responsibilities of 8 Gaussians, 50,000×6": Case(
            responsibilities, lambda: (dense(50_000, 6), dense(8, 6), spd(8, 6))
        ),
    },
    "large": {
        "Solve, n = 2000, 10 right-hand sides": Case(_solve, lambda: (regular(2000), dense(2000, 10))),
        "Solve, n = 1100, n right-hand sides": Case(_solve, lambda: (regular(1100), dense(1100, 1100))),
        "Inverse, n = 1500": Case(lambda m, a: m.xp.linalg.inv(a), lambda: (regular(1500),)),
        "Cholesky, n = 2000": Case(lambda m, a: m.xp.linalg.cholesky(a), lambda: (spd(2000),)),
        "8×30,000 times 30,000×2,000": Case(lambda m, a, b: a @ b, lambda: (dense(8, 30_000), dense(30_000, 2000))),
        "Weighted scatter of 8 classes, 50,000×6": Case(
            class_scatter, lambda: (dense(50_000, 6), dense(8, 6), dense(8, 50_000))
        ),
        "`(A + A.T) / 2`, n = 2048": Case(lambda m, a: 0.5 * (a + a.T), lambda: (dense(2048, 2048),)),
        "Column norms, 2000×4000": Case(lambda m, a: m.xp.sqrt((a * a).sum(0)), lambda: (dense(2000, 4000),)),
    },
    "formulas": {
        "Ridge regression, 2500×500": Case(
            lambda m, X, y: m.xp.linalg.inv(X.T @ X + 0.1 * m.xp.eye(500)) @ X.T @ y,
            lambda: (dense(2500, 500), dense(2500)),
        ),
        "Generalised least squares, 1500×300": Case(
            generalised_least_squares, lambda: (dense(1500, 300), spd(1500), dense(1500))
        ),
        "Covariance update, 1000 states, 300 measurements": Case(
            covariance_update, lambda: (spd(1000), dense(300, 1000), spd(300))
        ),
        "Leverages, 3000×200": Case(
            lambda m, X: m.xp.diag(X @ m.xp.linalg.inv(X.T @ X) @ X.T), lambda: (dense(3000, 200),)
        ),
        "Predictive variances, 1000 points at 1000": Case(
            predictive_variance, lambda: (spd(1000), dense(1000, 1000), spd(1000))
        ),
    },
    "decompositions": {
        "100,000 `eigh`, 3×3": Case(lambda m, a: m.xp.linalg.eigh(a), lambda: (spd(100_000, 3),)),
        "100,000 `svd`, 3×3": Case(lambda m, a: _values_first(m.xp.linalg.svd(a)), lambda: (dense(100_000, 3, 3),)),
        "20,000 `qr`, 8×4": Case(lambda m, a: m.xp.linalg.qr(a), lambda: (dense(20_000, 8, 4),)),
        "`eigh`, n = 1000": Case(lambda m, a: m.xp.linalg.eigh(a), lambda: (spd(1000),)),
        "`svd`, n = 1000": Case(lambda m, a: _values_first(m.xp.linalg.svd(a)), lambda: (dense(1000, 1000),)),
        "`qr`, n = 1000": Case(lambda m, a: m.xp.linalg.qr(a), lambda: (dense(1000, 1000),)),
        "`lstsq`, 2500×500": Case(lambda m, a, y: m.xp.linalg.lstsq(a, y), lambda: (dense(2500, 500), dense(2500))),
    },
    "gradients": {
        "Kalman filter, by F and H": Case(kalman_filter, filter_arguments, (0, 1)),
        "Loss on 50,000 4×4 solves": Case(
            lambda m, a, b: (m.xp.linalg.solve(a, b) ** 2).sum(),
            lambda: (regular(50_000, 4), dense(50_000, 4, 1)),
            (0, 1),
        ),
        "Gaussian-process likelihood, n = 1000": Case(
            process_likelihood, lambda: (np.array([0.1, -1, -1]), dense(1000, 3), dense(1000)), (0,)
        ),
        "Loss on `inv(A) @ b`, n = 1000": Case(
            lambda m, a, b: ((m.xp.linalg.inv(a) @ b) ** 2).sum(), lambda: (regular(1000), dense(1000)), (0, 1)
        ),
    },
}
