// DaCe's types and functions on numbers, which its generated code uses.
#pragma once

#include "dace/types.h"
// These need the types first.
#include "dace/complex.h"
#include "dace/math.h"
#include "dace/pyinterop.h"

// DaCe's templates give the type of their first argument, which would cut a size short after a literal.
inline std::int64_t Min(int a, std::int64_t b) { return std::min<std::int64_t>(a, b); }
inline std::int64_t Max(int a, std::int64_t b) { return std::max<std::int64_t>(a, b); }
