"""Generalised least squares, written as in a textbook, and what lingraph makes of it.

It regresses the growth of US consumption on that of income and investment, with errors that follow one another.
The quarterly series (Federal Reserve Bank of St. Louis) ship with statsmodels, which also checks the result.
"""

import numpy as np
import scipy.linalg
import statsmodels.api as sm
from numpy.linalg import inv

import lingraph as lg


@lg.jit
def generalised_least_squares(X, S, y):
    S = lg.assume(S, "spd")
    return inv(X.T @ inv(S) @ X) @ X.T @ inv(S) @ y


if __name__ == "__main__":
    series = sm.datasets.macrodata.load().data[["realcons", "realdpi", "realinv"]].to_numpy()
    y, *regressors = 100 * np.diff(np.log(series), axis=0).T
    X = np.column_stack([np.ones(len(y)), *regressors])
    residuals = sm.OLS(y, X).fit().resid
    S = scipy.linalg.toeplitz(np.corrcoef(residuals[1:], residuals[:-1])[0, 1] ** np.arange(len(y)))

    coefficients = generalised_least_squares(X, S, y)
    np.testing.assert_allclose(coefficients, sm.GLS(y, X, S).fit().params, rtol=1e-9)
    print(generalised_least_squares.explain(X, S, y))
    print("\nconstant {:.3f}, income {:.3f}, investment {:.3f}".format(*coefficients))
