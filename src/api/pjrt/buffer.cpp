#include "api/pjrt/buffer.h"

#include <algorithm>
#include <array>

#include "api/pjrt/client.h"
#include "api/pjrt/event.h"
#include "api/pjrt/table.h"
#include "runtime/device/routine.h"
#include "runtime/device/transfer.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

using enum DType;

// In the ABI's order, from 1.
constexpr std::array kAbiTypes = {Bool, I8,  I16,   I32, I64,  U8,     U16,      U32,           U64,        F16,
                                  F32,  F64, BF16,  C64, C128, F8E5M2, F8E4M3FN, F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ,
                                  I4,   U4,  Token, I2,  U2,   F8E4M3, F8E3M4,   F8E8M0FNU,     F4E2M1FN};

Buffer* new_buffer(Client& client, int type, List<int64_t> shape, Device* device, Memory* memory) {
  if (memory == nullptr) memory = (device != nullptr ? device : client.addressable[0])->memories[0];
  auto spec = std::make_shared<TensorSpec>(TensorSpec{dtype_from_abi(type), {shape.begin(), shape.end()}});
  if (spec->dtype == Token) *spec = {Bool, {0}};
  double bytes = byte_width(spec->dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorKind::Invalid, "an array cannot have the size {}", size);
    bytes *= static_cast<double>(size);
  }
  if (bytes > 0x1p62) fail(ErrorKind::Exhausted, "out of memory: cannot allocate {:g} bytes", bytes);
  auto storage = memory->device->open().allocate(buffer_bytes(*spec));
  return new Buffer(std::move(spec), memory, std::move(storage));
}

void from_host(FromHostArgs& args) {
  std::unique_ptr<Buffer> buffer(new_buffer(*args.object, args.type, args.shape, args.device, args.memory));
  buffer->storage()->fill([&](std::byte* to) {
    copy_from_host(buffer->spec(), args.data, {args.byte_strides.begin(), args.byte_strides.end()}, to);
  });
  args.done = ready_event();
  args.buffer = buffer.release();
}

void to_host(ToHostArgs& args) {
  const TensorSpec& spec = args.object->spec();
  const size_t size = product(spec.shape) * byte_width(spec.dtype);
  args.done = nullptr;
  if (args.destination == nullptr) {
    args.size = size;
    return;
  }
  if (args.size < size) fail(ErrorKind::Invalid, "the array has {} bytes, but the destination {}", size, args.size);
  if (args.layout != nullptr &&
      (args.layout->kind != 0 || !std::ranges::is_sorted(args.layout->minor_to_major, std::greater()))) {
    fail(ErrorKind::Unsupported, "Canter copies arrays to the host in row-major order only");
  }
  const auto unpack = [spec, host = args.destination](const std::byte* contents) {
    copy_to_host(spec, contents, host);
  };
  args.done = event_of([&](runtime::Completion done) { args.object->storage()->read_async(unpack, std::move(done)); });
}

// That of a deleted buffer is ready.
Event* ready_event_of(const Buffer& buffer) {
  const Buffer::Storage storage = buffer.storage_if_any();
  return storage ? event_of(storage->ready()) : ready_event();
}

}  // namespace

DType dtype_from_abi(int type) {
  if (type < 1 || type > kAbiTypes.size()) fail(ErrorKind::Unsupported, "Canter has no PJRT element type {}", type);
  return kAbiTypes[type - 1];
}

int dtype_to_abi(DType dtype) {
  const auto* found = std::ranges::find(kAbiTypes, dtype);
  if (found == kAbiTypes.end()) fail(ErrorKind::Unsupported, "PJRT has no arrays of {}", info(dtype).name);
  return static_cast<int>(found - kAbiTypes.begin()) + 1;
}

Buffer::Storage Buffer::storage() const {
  const std::scoped_lock lock(mutex_);
  if (!storage_) fail(ErrorKind::Invalid, "Buffer has been deleted or donated.");
  return storage_;
}

Buffer::Storage Buffer::storage_if_any() const {
  const std::scoped_lock lock(mutex_);
  return storage_;
}

void Buffer::delete_storage() {
  const std::scoped_lock lock(mutex_);
  storage_.reset();
}

void Buffer::add_view() {
  Storage held = storage();
  const std::scoped_lock lock(mutex_);
  viewed_ = std::move(held);
  ++views_;
}

void Buffer::remove_view() {
  const std::scoped_lock lock(mutex_);
  if (views_ == 0) fail(ErrorKind::Invalid, "the buffer has no external reference to drop");
  if (--views_ == 0) viewed_.reset();
}

Buffer* Buffer::copy_to(Memory* memory) const {
  const Storage from = storage();
  auto to = memory->device->open().allocate(from->size());
  to->copy_from(*from);
  return new Buffer(spec_, memory, std::move(to));
}

void add_buffer_functions(Table& table) {
  table.on(Slot::ClientBufferFromHostBuffer, [](FromHostArgs& args) { from_host(args); });
  table.on(Slot::ClientCreateUninitializedBuffer, [](UninitializedBufferArgs& args) {
    args.buffer = new_buffer(*args.object, args.type, args.shape, args.device, args.memory);
    const Buffer::Storage storage = args.buffer->storage();
    // Kernels trust that a bool is 0 or 1.
    storage->fill([&](std::byte* to) { std::fill_n(to, storage->size(), std::byte{0}); });
  });
  table.on(Slot::BufferToHostBuffer, [](ToHostArgs& args) { to_host(args); });
  table.on(Slot::BufferCopyToMemory, [](Request<Buffer, Memory*, Buffer*>& request) {
    request.answer = request.object->copy_to(request.argument);
  });
  table.on(Slot::BufferCopyToDevice, [](Request<Buffer, Device*, Buffer*>& request) {
    request.answer = request.object->copy_to(request.argument->memories[0]);
  });
  table.on(Slot::BufferDestroy, [](Call<Buffer>& call) { delete call.object; });
  table.on(Slot::BufferDelete, [](Call<Buffer>& call) { call.object->delete_storage(); });
  table.on(Slot::BufferIncreaseExternalReferenceCount, [](Call<Buffer>& call) { call.object->add_view(); });
  table.on(Slot::BufferDecreaseExternalReferenceCount, [](Call<Buffer>& call) { call.object->remove_view(); });

  table.answer<Buffer>(Slot::BufferElementType, [](Buffer& buffer) { return dtype_to_abi(buffer.spec().dtype); });
  for (const Slot slot : {Slot::BufferDimensions, Slot::BufferUnpaddedDimensions}) {
    table.answer<Buffer>(slot, [](Buffer& buffer) { return list_of(buffer.spec().shape); });
  }
  for (const Slot slot : {Slot::BufferUnsafePointer, Slot::BufferOpaqueDeviceMemoryDataPointer}) {
    table.answer<Buffer>(slot, [](Buffer& buffer) { return buffer.storage()->handle(); });
  }
  table.answer<Buffer>(Slot::BufferDynamicDimensionIndices, [](Buffer&) { return List<size_t>(); });
  table.answer<Buffer>(Slot::BufferOnDeviceSizeInBytes, [](Buffer& buffer) { return buffer_bytes(buffer.spec()); });
  table.answer<Buffer>(Slot::BufferDevice, [](Buffer& buffer) { return buffer.memory()->device; });
  table.answer<Buffer>(Slot::BufferMemory, [](Buffer& buffer) { return buffer.memory(); });
  table.answer<Buffer>(Slot::BufferIsDeleted, [](Buffer& buffer) { return buffer.is_deleted(); });
  table.answer<Buffer>(Slot::BufferIsOnCpu,
                       [](Buffer& buffer) { return buffer.memory()->device->info.shares_host_memory; });
  table.answer<Buffer>(Slot::BufferReadyEvent, [](Buffer& buffer) { return ready_event_of(buffer); });
}

}  // namespace canter::pjrt
