// What a canter_buffer is.
#pragma once

#include <memory>
#include <mutex>

#include "canter/canter.h"
#include "runtime/device/device.h"

struct canter_buffer {
  using Memory = std::shared_ptr<canter::runtime::Buffer>;

  canter_buffer(canter::TensorSpec spec, Memory memory);

  const canter_tensor& type() const { return type_; }
  // Throws if it has been discarded.
  Memory memory() const;
  // Returns whether it had not been.
  bool discard();

 private:
  canter::TensorSpec spec_;
  canter_tensor type_;
  mutable std::mutex mutex_;  // Guards the pointer. Each use of the memory holds a copy of that.
  Memory memory_;
};
