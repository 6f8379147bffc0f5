// From a kernel to a procedure: tiling, vectorising and sharing out among threads.
#pragma once

#include <optional>

#include "compiler/cpu/nest.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// The best schedule that fits the kernel. It adds expressions to the kernel's pool.
Procedure schedule(const kernel::Kernel& kernel, const Target& target);

// The kernel as loops on one thread, to be part of a larger procedure. If `scalar`, as straight-line scalar code.
Block schedule_inline(const kernel::Kernel& kernel, const Target& target, bool scalar, Procedure& procedure);

// The lanes and copies for each of the kernel's axes, in the general schedule.
std::vector<Loop> choose_loops(const kernel::Kernel& kernel, const Target& target);

// The same for a product with a few columns, if the kernel is one. It changes the kernel's axes to suit.
std::optional<std::vector<Loop>> tile_few_columns(kernel::Kernel& kernel, const Target& target);

// If under `loops` a product's few columns would each read a large operand again, makes them the kernel's innermost
// axes and returns true.
bool move_few_columns_inward(kernel::Kernel& kernel, const std::vector<Loop>& loops, const Target& target);

// The loops for a kernel whose innermost axes are each too short for a vector.
std::optional<std::vector<Loop>> tile_short_rows(kernel::Kernel& kernel, const Target& target);

// Makes `inner` the kernel's last axes, and returns the loops of all.
std::vector<Loop> with_innermost(kernel::Kernel& kernel, const std::vector<Loop>& inner);

// A sum of products over many rows and columns, in register tiles over a packed operand.
std::optional<Procedure> schedule_gemm(const kernel::Kernel& kernel, const Target& target);

// A convolution of each channel by itself, where the channels are the last axis.
std::optional<Procedure> schedule_depthwise(const kernel::Kernel& kernel, const Target& target);

// A kernel that find_attention() knows, a tile of scores at a time.
std::optional<Procedure> schedule_attention(const kernel::Kernel& kernel, const Target& target);

// A reduction across the rows of a large array, which reads it once, in the order that it is stored. `loops` are
// those that the kernel would get otherwise.
std::optional<Procedure> schedule_streaming(const kernel::Kernel& kernel, const std::vector<Loop>& loops,
                                            const Target& target);

// The nest of a running reduction, if that needs more than build_nest(). Its carries are in the procedure's scratch.
std::optional<Nest> nest_for_scan(const kernel::Kernel& kernel, const std::vector<Loop>& loops, const Target& target,
                                  Procedure& procedure);

// A kernel with a serial axis is one of these two.
bool is_scan(const kernel::Kernel& kernel);
bool is_scatter(const kernel::Kernel& kernel);

// For a scatter: moves the parallel axes that are outermost in memory, or blocks of them, outside of the serial ones.
kernel::Kernel with_rows_outermost(kernel::Kernel kernel);

// The nest of a scatter that branches round the updates whose indices are out of range.
std::optional<Nest> nest_for_scatter(const kernel::Kernel& kernel, const std::vector<Loop>& loops,
                                     const kernel::Stores& stores, const Target& target);

bool is_worth_threads(double operations);
// The fewest tasks that are worth a thread's while, when all `tasks` come to `operations`.
int64_t grain_for(int64_t tasks, double operations);

// Makes the loads in `root` that step through memory with `var` prefetch what they will read `steps` later.
Expr with_prefetch(Expr root, Expr var, int64_t steps);

}  // namespace canter::cpu
