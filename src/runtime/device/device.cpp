#include "runtime/device/device.h"

#include "runtime/device/memory.h"
#include "support/error.h"

namespace canter::runtime {

void Buffer::fill(const std::function<void(std::byte*)>& write) {
  if (device_.info().shares_host_memory) return write(static_cast<std::byte*>(handle_));
  const Allocation staged(size_, Allocation::Lifetime::Brief);
  write(staged.data());
  device_.upload(handle_, staged.data(), size_);
}

void Buffer::read(const Reader& reader) const {
  if (device_.info().shares_host_memory) return reader(static_cast<const std::byte*>(handle_));
  const Allocation staged(size_, Allocation::Lifetime::Brief);
  device_.download(handle_, staged.data(), size_);
  reader(staged.data());
}

void Buffer::copy_from(const Buffer& source) {
  expect(source.size_ == size_, "a buffer is copied to one of its size");
  if (&source.device_ == &device_) return device_.copy(handle_, source.handle_, size_);
  source.read([&](const std::byte* contents) { device_.upload(handle_, contents, size_); });
}

Event Executable::run(std::span<const Handle> buffers, StepObserver* observer, const Prepared* prepared) const {
  const size_t argument_count = program_.parameters.size();
  if (buffers.size() != argument_count + program_.results.size()) {
    fail(ErrorKind::Invalid, "{} takes {} arguments and has {} results, but was given {} buffers", program_.name,
         argument_count, program_.results.size(), buffers.size());
  }
  for (size_t i = 0; i < program_.result_aliases.size(); ++i) {
    const int alias = program_.result_aliases[i];
    Handle result = buffers[argument_count + i];
    if (alias >= 0 && buffers[alias] != result) device_.copy(result, buffers[alias], buffer_bytes(program_.results[i]));
  }
  return submit(buffers, prepared, observer);
}

}  // namespace canter::runtime
