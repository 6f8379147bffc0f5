#include "runtime/vulkan/buffer.h"

#include <algorithm>
#include <cstring>

namespace canter::vulkan {
namespace {

constexpr uint64_t kChunkBytes = uint64_t{16} << 20U;         // Of a download.
constexpr uint64_t kMostReadbackBytes = uint64_t{64} << 20U;  // Of the reads that are under way at once.

// Returns the submission that fills `staging`.
uint64_t start_download(Context& context, const Piece& staging, const Piece& from, uint64_t bytes) {
  const auto lock = context.lock();
  context.queue.copy(staging, from, bytes);
  return context.queue.submit();
}

void wait_for_all_work(Context& context) {
  auto lock = context.lock();
  const uint64_t latest = context.queue.latest();
  lock.unlock();
  context.wait(latest);
}

bool has_room_to_stage(Context& context, uint64_t bytes) {
  const auto lock = context.lock();
  return bytes <= kChunkBytes && context.readback.bytes_in_use() + bytes <= kMostReadbackBytes;
}

// Does `work` unless there is a failure already, drops it with all that it holds, and then calls `done`.
runtime::Completion work_then(std::function<void()> work, runtime::Completion done) {
  return [work = std::move(work), done = std::move(done)](std::exception_ptr failure) mutable {
    try {
      if (!failure) work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    work = nullptr;
    done(failure);
  };
}

}  // namespace

void download(Context& context, const Piece& from, void* to, uint64_t bytes) {
  if (bytes == 0) return;
  if (from.block->is_cached()) {
    wait_for_all_work(context);
    std::memcpy(to, from.mapped(), bytes);
    return;
  }
  const OwnedPiece staging(context, context.readback, std::min(bytes, kChunkBytes));
  for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
    const uint64_t size = std::min(bytes - done, kChunkBytes);
    context.wait(start_download(context, *staging, from.after(done), size));
    std::memcpy(static_cast<std::byte*>(to) + done, staging->mapped(), size);
  }
}

void Buffer::fill(const std::function<void(std::byte*)>& write) {
  auto lock = context_.lock();
  // Memory that is not cached is slow to write out of order, as `write` may.
  const bool is_direct = piece_->block->is_cached() && context_.queue.prepare_direct_write(*piece_, size());
  lock.unlock();
  if (is_direct) return write(piece_->mapped());
  runtime::Buffer::fill(write);
}

void Buffer::read(const Reader& reader) const {
  if (!piece_->block->is_cached()) return runtime::Buffer::read(reader);
  context_.wait(last_write_);
  reader(piece_->mapped());
}

// Memory that the host cannot read where it is gets copied. The copy is queued now, ahead of later work, if there is
// room for it. Otherwise a thread reads it in chunks.
void Buffer::read_async(Reader reader, runtime::Completion done) {
  if (piece_->block->is_cached() && size() <= kChunkBytes) {
    auto read = [self = shared_from_this(), contents = piece_->mapped(), reader = std::move(reader)] {
      reader(contents);
    };
    context_.when_reached(last_write_, work_then(std::move(read), std::move(done)));
  } else if (has_room_to_stage(context_, size())) {
    auto staging = std::make_shared<const OwnedPiece>(context_, context_.readback, size());
    const uint64_t submission = start_download(context_, **staging, *piece_, size());
    auto read = [staging = std::move(staging), reader = std::move(reader)] { reader((*staging)->mapped()); };
    context_.events.add(submission, work_then(std::move(read), std::move(done)));
  } else {
    auto read = [self = shared_from_this(), reader = std::move(reader)] { self->read(reader); };
    context_.large_reads.add(0, work_then(std::move(read), std::move(done)));
  }
}

}  // namespace canter::vulkan
