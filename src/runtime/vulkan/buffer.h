// Buffers in a Vulkan device's memory.
#pragma once

#include "runtime/vulkan/context.h"

namespace canter::vulkan {

// Its handle is its own address.
class Buffer final : public runtime::Buffer {
 public:
  Buffer(runtime::Device& device, Context& context, size_t bytes)
      : runtime::Buffer(device, bytes, this), context_(context), piece_(context, context.heap, bytes) {}

  static Buffer& of(runtime::Handle handle) { return *static_cast<Buffer*>(handle); }

  const Piece& piece() const { return *piece_; }
  // The work that has been queued so far may write it. The caller holds the lock.
  void mark_written() { last_write_ = context_.queue.latest(); }

  runtime::Event ready() override { return {context_, last_write_}; }
  void fill(const std::function<void(std::byte* contents)>& write) override;
  void read(const Reader& reader) const override;
  void read_async(Reader reader, runtime::Completion done) override;

 private:
  Context& context_;
  OwnedPiece piece_;
  std::atomic<uint64_t> last_write_ = 0;  // A submission.
};

// Waits for the first bytes of `from`, without holding the lock.
void download(Context& context, const Piece& from, void* to, uint64_t bytes);

}  // namespace canter::vulkan
