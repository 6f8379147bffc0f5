#include "compiler/gpu/copy.h"

namespace canter::gpu {

kernel::Kernel copy_kernel(const plan::Step& step) {
  const bool is_words = step.slots[0].offset % 4 == 0 && step.slots[1].offset % 4 == 0 && step.bytes % 4 == 0;
  const Scalar type = is_words ? Scalar::I32 : Scalar::I8;
  kernel::Kernel copy{.buffer_count = 2};
  const Expr position = copy.pool->fresh_var(step.bytes / bytes_of(type));
  copy.axes = {{position}};
  copy.stores = {{1, position, load(0, type, position.extent(), position), copy.pool->boolean(true)}};
  return copy;
}

}  // namespace canter::gpu
