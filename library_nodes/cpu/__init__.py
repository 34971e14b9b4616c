"""Turns primitives into tasklets that call the C++ kernels in cpu/, pure/ and lapack/."""
