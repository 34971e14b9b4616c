"""Fits a Gaussian process with a length scale for each feature, by maximising its marginal likelihood.

The diabetes data (Efron, Hastie, Johnstone and Tibshirani, 2004) ship with scikit-learn, which also checks the result.
"""

import time

import numpy as np
import scipy.linalg
import scipy.optimize
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import lingraph as lg


def negative_log_likelihood(theta, X, y):
    """`theta` holds the logarithms of the signal's variance, the length scales, and the noise's variance."""
    Z = X / np.exp(theta[1:-1])
    squares = (Z * Z).sum(1)
    K = np.exp(theta[0] + Z @ Z.T - 0.5 * (squares[:, None] + squares)) + np.exp(theta[-1]) * np.eye(len(y))
    L = np.linalg.cholesky(K)
    z = scipy.linalg.solve_triangular(L, y, lower=True)
    return 0.5 * (z @ z + len(y) * np.log(2 * np.pi)) + np.log(np.diag(L)).sum()


if __name__ == "__main__":
    data = load_diabetes()
    X, y = ((a - a.mean(0)) / a.std(0) for a in (data.data, data.target))
    objective, start = lg.value_and_grad(negative_log_likelihood), np.zeros(X.shape[1] + 2)
    value, gradient = objective(start, X, y)

    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel()
    reference = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)
    np.testing.assert_allclose(np.r_[value, gradient], -np.r_[reference.log_marginal_likelihood(start, True)], 1e-8)

    began = time.perf_counter()
    fit = scipy.optimize.minimize(objective, start, (X, y), "L-BFGS-B", jac=True, bounds=[(-8, 8)] * len(start))
    print(f"log-likelihood {-value:.1f} → {-fit.fun:.1f} in {fit.nfev} steps, {time.perf_counter() - began:.2f} s")
    scales = sorted(zip(np.exp(fit.x[1:-1]), data.feature_names, strict=True))
    print("the shortest length scales:", ", ".join(f"{name} {scale:.1f}" for scale, name in scales[:4]))
