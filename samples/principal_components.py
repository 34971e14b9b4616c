"""The principal components of 1,797 handwritten digits, from `svd` and from `eigh`.

The images (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository) ship with scikit-learn, which also
checks the result.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import lingraph as lg


@lg.jit
def principal_components(X, count):
    """The variance along each of the first axes, the axes, and the data's coordinates."""
    centred = X - X.mean(0)
    _, s, axes = np.linalg.svd(centred, full_matrices=False)
    return s[:count] ** 2 / (len(X) - 1), axes[:count], centred @ axes[:count].T


@lg.jit
def variances(X):
    """All of them, from the covariance. No eigenvectors are computed, because none are read."""
    centred = X - X.mean(0)
    return np.linalg.eigh(centred.T @ centred / (len(X) - 1)).eigenvalues[::-1]


if __name__ == "__main__":
    X = load_digits().data
    first, axes, coordinates = principal_components(X, 10)
    reference = PCA(10, svd_solver="full").fit(X)
    np.testing.assert_allclose([first, variances(X)[:10]], [reference.explained_variance_] * 2)
    np.testing.assert_allclose(abs(axes @ reference.components_.T), np.eye(10), atol=1e-9)

    shares = np.cumsum(variances(X)) / X.var(0, ddof=1).sum()
    needed = 1 + np.argmax(shares > 0.95)
    print(f"{X.shape[1]} pixels: 10 components hold {shares[9]:.0%} of the variance, and {needed} hold 95%")
    print(f"the first image, in the first three: {coordinates[0, :3].round(1)}")
