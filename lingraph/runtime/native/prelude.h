// Precompiled, and put in front of a program that may use any of DaCe's run time.
#include <dace/dace.h>

#include "lean_prelude.h"
