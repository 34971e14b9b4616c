"""Fits a curve to the carbon dioxide in the air, and takes the standard errors from the likelihood's Hessian.

The weekly measurements at Mauna Loa, 1958 to 2001 (Keeling and Whorf, 2004), ship with statsmodels. The errors assume
independent noise, so they are too small for these data.
"""

import numpy as np
import scipy.optimize
from statsmodels.datasets import co2

import lingraph as lg

NAMES = "baseline", "excess in 1958", "growth per year", "seasonal amplitude", "seasonal phase"


def curve(years, baseline, excess, growth, amplitude, phase):
    return baseline + excess * np.exp(growth * years) + amplitude * np.sin(2 * np.pi * years + phase)


@lg.jit
def fit(p, years, ppm):
    def residuals(p):
        return curve(years, *p) - ppm

    for _ in range(50):  # Gauss-Newton
        step = np.linalg.lstsq(lg.jacobian(residuals)(p), residuals(p))[0]
        p = p - step
        if np.all(abs(step) < 1e-10 * abs(p)):
            break
    variance = (residuals(p) ** 2).sum() / (len(ppm) - len(p))
    information = lg.hessian(lambda p: (residuals(p) ** 2).sum() / (2 * variance))(p)
    return p, np.sqrt(np.diag(np.linalg.inv(information)))


if __name__ == "__main__":
    weeks = co2.load().data["co2"].dropna()
    years = (weeks.index.to_numpy() - np.datetime64("1958-01-01")) / np.timedelta64(1, "D") / 365.25
    start = np.array([260, 50, 0.02, 3, -0.5])
    estimates, errors = fit(start, years, weeks.to_numpy())
    for name, estimate, error in zip(NAMES, estimates, errors, strict=True):
        print(f"{name:20}{estimate:10.4f} ± {error:.4f}")

    # SciPy leaves the curve's second derivatives out of the Hessian, which changes the errors a little.
    expected, covariance = scipy.optimize.curve_fit(curve, years, weeks.to_numpy(), start)
    np.testing.assert_allclose(estimates, expected, rtol=1e-5)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=0.05)
