"""The log-densities of many small Gaussians. The solve and the determinant share one factorisation."""

import numpy as np
import scipy.stats

import lingraph as lg


@lg.jit
@lg.vmap
def log_density(mean, covariance, x):
    d = x - mean
    return -0.5 * (d @ np.linalg.solve(covariance, d) + np.linalg.slogdet(covariance)[1] + len(d) * np.log(2 * np.pi))


rng = np.random.default_rng(0)
roots = rng.standard_normal((20_000, 8, 8))
means, covariances, xs = (
    rng.standard_normal((20_000, 8)),
    roots @ roots.mT + np.eye(8),
    rng.standard_normal((20_000, 8)),
)

densities = log_density(means, covariances, xs)
for i in range(0, len(xs), 1000):
    np.testing.assert_allclose(densities[i], scipy.stats.multivariate_normal(means[i], covariances[i]).logpdf(xs[i]))
print(f"{len(densities)} log-densities, with a mean of {densities.mean():.3f}")
