// Arrays on the device.
#pragma once

#include <memory>
#include <mutex>

#include "abi/program.h"
#include "api/pjrt/abi.h"
#include "runtime/device/device.h"

namespace canter::pjrt {

// Between our element types and the ABI's numbers for them.
DType dtype_from_abi(int type);
int dtype_to_abi(DType dtype);

// Whoever reads or writes the memory holds a reference to it, so that deleting or donating the buffer on another
// thread does no harm.
struct Buffer {
 public:
  using Storage = std::shared_ptr<runtime::Buffer>;

  Buffer(std::shared_ptr<const TensorSpec> spec, Memory* memory, Storage storage)
      : spec_(std::move(spec)), memory_(memory), storage_(std::move(storage)) {}

  const TensorSpec& spec() const { return *spec_; }
  Memory* memory() const { return memory_; }

  // Throws if the buffer has been deleted or donated.
  Storage storage() const;
  Storage storage_if_any() const;
  bool is_deleted() const { return !storage_if_any(); }
  void delete_storage();

  // While the host has a view of the memory, it is neither freed nor overwritten.
  void add_view();
  void remove_view();

  // A new buffer with the same contents.
  Buffer* copy_to(Memory* memory) const;

 private:
  std::shared_ptr<const TensorSpec> spec_;
  Memory* memory_;
  mutable std::mutex mutex_;
  Storage storage_;
  Storage viewed_;
  int views_ = 0;
};

}  // namespace canter::pjrt
