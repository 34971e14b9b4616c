// The kernels for the functions and equations of matrices of one type, ELEMENT.
#define LINGRAPH_PREBUILT

#include "cpu/functions.tpp"
#include "cpu/ldl.tpp"
#include "lapack/riccati.tpp"

template class lg::MatrixFunctions<ELEMENT>;
