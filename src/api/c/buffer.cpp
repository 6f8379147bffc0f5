#include "api/c/buffer.h"

#include <cstring>

#include "api/c/handles.h"
#include "runtime/model/tensor.h"

using namespace canter;
using namespace canter::capi;

canter_buffer::canter_buffer(TensorSpec spec, Memory memory)
    : spec_(std::move(spec)), type_(bundle::tensor_of(spec_)), memory_(std::move(memory)) {}

canter_buffer::Memory canter_buffer::memory() const {
  const std::lock_guard lock(mutex_);
  if (!memory_) fail(ErrorKind::Invalid, "the {} buffer has been deallocated or donated", bundle::to_string(spec_));
  return memory_;
}

bool canter_buffer::discard() {
  Memory dropped;  // Outside of the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(memory_);
  return dropped != nullptr;
}

canter_error* canter_buffer_create(const char* device, const canter_tensor* from, canter_buffer** buffer) {
  return guarded([&] {
    *required(buffer, "buffer") = nullptr;
    const TensorSpec spec = bundle::spec_of(*required(from, "from"));
    const size_t bytes = buffer_bytes(spec);
    const canter_buffer::Memory memory = runtime::open_device(required(device, "device")).allocate(bytes);
    if (bytes > 0) memory->device().upload(memory->handle(), required(from->data, "data"), bytes);
    *buffer = new canter_buffer(spec, memory);
  });
}

const canter_tensor* canter_buffer_type(const canter_buffer* buffer) {
  return buffer != nullptr ? &buffer->type() : nullptr;
}

canter_error* canter_buffer_read(const canter_buffer* buffer, void* to, size_t bytes) {
  return guarded([&] {
    const canter_buffer::Memory memory = required(buffer, "buffer")->memory();
    if (bytes > memory->size()) fail(ErrorKind::Invalid, "cannot read {} bytes of {}", bytes, memory->size());
    if (bytes == 0) return;
    if (bytes == memory->size()) return memory->device().download(memory->handle(), required(to, "to"), bytes);
    memory->read([&](const std::byte* contents) { std::memcpy(required(to, "to"), contents, bytes); });
  });
}

int32_t canter_buffer_discard(canter_buffer* buffer) { return buffer != nullptr && buffer->discard() ? 1 : 0; }

void canter_buffer_free(canter_buffer* buffer) { delete buffer; }

// For python/canter/_native.py alone: a buffer of the CPU's that is the tensor's own memory, and is only read.
extern "C" CANTER_API canter_error* canter_private_buffer_borrow(const canter_tensor* tensor, canter_buffer** buffer) {
  return guarded([&] {
    *required(buffer, "buffer") = nullptr;
    const TensorSpec spec = bundle::spec_of(*required(tensor, "tensor"));
    *buffer = new canter_buffer(spec, runtime::borrow_host_memory(tensor->data, buffer_bytes(spec)));
  });
}
