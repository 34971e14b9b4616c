// The kernels for large matrices. They use a system BLAS and LAPACK where that is faster, if the build has one.
#pragma once

#include "cpu/decompositions.tpp"

#ifdef LINGRAPH_LAPACK
#include "lapack/automatic.h"
#else
namespace lg {

template <class T> const Engine<T>& automatic() { return pure<T>(); }
template <class T> const Engine<T>& lapack() { return pure<T>(); }

}  // namespace lg
#endif
