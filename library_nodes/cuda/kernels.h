// What a program's kernels include.
#pragma once

#include "../pure/functions.h"
#include "reduce.h"
#include "team_primitives.h"
