"""A program whose map has a temporary."""

import dace
import numpy as np
from helpers import b


@dace.program
def inverses_of_squares(A: dace.float64[b, 5, 5], X: dace.float64[b, 5, 5]):
    for i in dace.map[0:b]:
        X[i] = np.linalg.inv(A[i] @ A[i])
