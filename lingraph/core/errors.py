"""The exceptions that lingraph raises."""

import numpy as np


class GraphError(ValueError):
    """A graph is malformed."""


class ShapeError(GraphError):
    """A node's operands have shapes that don't fit it."""


class LoadError(ValueError):
    """A file is not a graph that can be loaded."""


class TracingError(TypeError):
    """A function does something that can't be traced."""


class GradientError(TypeError):
    """Something can't be differentiated."""


class BuildError(RuntimeError):
    """Generated code could not be turned into a library."""


class DeviceError(RuntimeError):
    """The GPU is missing, is not the one that lingraph uses, or has failed."""


class NumericalError(np.linalg.LinAlgError):
    """A matrix could not be factorised or solved with.

    `node` describes the node, `index` is the entry of its batch, and `status` is LAPACK's `info`.
    """

    def __init__(self, message: str, node: str = "", index: tuple[int, ...] = (), status: int = 0) -> None:
        super().__init__(message)
        self.node, self.index, self.status = node, index, status


class SingularMatrixError(NumericalError):
    """A pivot is exactly zero."""


class ConvergenceError(NumericalError):
    """The iteration for eigenvalues or singular values did not converge."""


class NotPositiveDefiniteError(NumericalError):
    """A leading minor is not positive."""
