"""Fits the two variances of a Kalman filter by maximum likelihood, with the gradient of the one in kalman_filter.py.

The yearly flow of the Nile at Aswan, 1871 to 1970 (Cobb, 1978), ships with statsmodels, which also checks the result.
"""

import numpy as np
import scipy.optimize
from kalman_filter import kalman_filter
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import lingraph as lg


def negative_log_likelihood(logarithms, ys):
    """A level that drifts, and is measured with noise."""
    noise, drift = np.exp(logarithms).reshape(2, 1, 1)
    return -kalman_filter(np.eye(1), np.eye(1), drift, noise, ys)[0]


if __name__ == "__main__":
    flow = nile.load().data["volume"].to_numpy()
    start = np.log([flow.var(), flow.var()])
    fit = scipy.optimize.minimize(lg.value_and_grad(negative_log_likelihood), start, (flow[:, None],), jac=True)
    noise, drift = np.exp(fit.x)
    print(f"variance of the noise {noise:.0f}, and of the drift {drift:.0f}; log-likelihood {-fit.fun:.2f}")

    reference = UnobservedComponents(flow, "local level", loglikelihood_burn=0)
    reference.ssm.initialize_known(flow[:1], np.array([[100 + drift]]))
    np.testing.assert_allclose(-fit.fun, reference.loglike([noise, drift]), rtol=1e-9)
    assert np.abs(fit.jac).max() < 1e-4
