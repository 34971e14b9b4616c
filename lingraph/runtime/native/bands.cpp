// The kernels for band matrices of one type, ELEMENT.
#define LINGRAPH_PREBUILT

#include "cpu/banded.tpp"

template class lg::Bands<ELEMENT>;
