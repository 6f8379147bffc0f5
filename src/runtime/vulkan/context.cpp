#include "runtime/vulkan/context.h"

#include "runtime/vulkan/logical_device.h"
#include "support/error.h"

namespace canter::vulkan {
namespace {

void refuse_fork(const Context& context) {
  if (!context.is_forked()) return;
  fail(ErrorKind::Unsupported, "a forked process cannot use its parent's Vulkan device; start it with 'spawn' instead");
}

// Transfers wait for the next submission to ride along with, unless someone wants to hear of them.
void flush(Context& context, uint64_t submission) {
  refuse_fork(context);
  if (submission <= context.queue.submitted()) return;
  const auto lock = context.lock();
  context.queue.submit();
}

}  // namespace

Context::Context(const PhysicalDevice& chosen)
    : physical(chosen),
      device(create_device(chosen)),
      queue(chosen, device),
      heap(chosen, device, Block::Place::Device, [this] { queue.finish(); }),
      readback(chosen, device, Block::Place::Host, [this] { queue.finish(); }),
      pipelines(chosen, device) {}

std::unique_lock<std::mutex> Context::lock() {
  refuse_fork(*this);
  return std::unique_lock(mutex);
}

bool Context::has_reached(uint64_t submission) {
  flush(*this, submission);
  return queue.finished() >= submission;
}

void Context::wait(uint64_t submission) {
  flush(*this, submission);
  queue.wait(submission);
}

void Context::when_reached(uint64_t submission, runtime::Completion done) {
  flush(*this, submission);
  events.add(submission, std::move(done));
}

OwnedPiece::OwnedPiece(Context& context, Heap& heap, uint64_t bytes) : context_(context), heap_(heap) {
  const auto lock = context.lock();
  piece_ = heap.allocate(bytes);
}

OwnedPiece::~OwnedPiece() {
  if (context_.is_forked()) return;
  const std::lock_guard lock(context_.mutex);
  heap_.release(piece_);
}

}  // namespace canter::vulkan
