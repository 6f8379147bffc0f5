// The reference interpreter's run_parallel op, with which StableHLO's tests drive collectives.
#pragma once

#include "api/cli/invocation.h"

namespace canter::cli {

// Runs each such op of the function now, as compiled code with a CPU device for each of its programs, and leaves the
// results as constants. The module came from `source`.
void run_parallel_ops(Module& module, const Source& source);

}  // namespace canter::cli
