#include <cstdlib>
#include <cstring>

#include "api/c/handles.h"
#include "runtime/device/memory.h"
#include "runtime/model/tensor.h"

using namespace canter;
using namespace canter::capi;

const char* canter_dtype_name(int32_t dtype) {
  return dtype >= 0 && dtype <= CANTER_C128 ? info(static_cast<DType>(dtype)).name.data() : nullptr;
}

size_t canter_tensor_bytes(const canter_tensor* tensor) {
  size_t bytes = 0;
  canter_error_free(guarded([&] { bytes = buffer_bytes(bundle::spec_of(*required(tensor, "tensor"))); }));
  return bytes;
}

canter_error* canter_tensor_allocate(canter_tensor* tensor) {
  return guarded([&] {
    const size_t bytes = buffer_bytes(bundle::spec_of(*required(tensor, "tensor")));
    void* data = operator new(round_up(bytes + 1, kAlignment), std::align_val_t{kAlignment}, std::nothrow);
    if (data == nullptr) fail(ErrorKind::Exhausted, "out of memory: cannot allocate {} bytes", bytes);
    tensor->data = std::memset(data, 0, bytes);
  });
}

void canter_tensor_free(canter_tensor* tensor) {
  if (tensor != nullptr) operator delete(std::exchange(tensor->data, nullptr), std::align_val_t{kAlignment});
}
