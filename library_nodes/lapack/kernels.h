// What generated code includes to call the library, after cpu/kernels.h.
#ifndef LINGRAPH_PREBUILT
#include "automatic.h"
#include "riccati.tpp"
#endif
