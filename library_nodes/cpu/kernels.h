// What generated code includes. lingraph's own compiler defines LINGRAPH_PREBUILT and links the
// kernels for large matrices, built once per dtype; under DaCe alone they are compiled in.
#ifndef LINGRAPH_KERNELS_H
#define LINGRAPH_KERNELS_H

#include "../pure/entries.h"
#include "../pure/functions.h"
#include "../pure/lanes.h"
#include "../pure/loops.h"
#include "../pure/small.h"
#include "../pure/staged.h"
#include "primitives.h"

#ifndef LINGRAPH_STANDALONE
#include "callback.h"
#endif

#ifndef LINGRAPH_PREBUILT
#include "../common/status.cpp"
#include "banded.tpp"
#include "functions.tpp"
#include "ldl.tpp"
#include "threads.cpp"
#include "workspace.cpp"
#endif

#endif
