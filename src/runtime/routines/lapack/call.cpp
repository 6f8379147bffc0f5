#include "runtime/routines/lapack/call.h"

#include <climits>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "abi/routines.h"
#include "runtime/routines/lapack/library.h"
#include "support/error.h"

namespace canter::lapack {
namespace {

[[noreturn]] void malformed(const std::string& name) {
  fail(ErrorKind::Invalid, "{}: its operands, results or attributes are not those that JAX gives it", name);
}

void read_attribute(protozero::pbf_reader fields, Call& call) {
  std::string name;
  while (fields.next()) {
    if (fields.tag() == ffi_field::kName) {
      name = fields.get_string();
    } else if (fields.tag() == ffi_field::kScalar) {
      const std::string bytes = fields.get_bytes();
      std::memcpy(&call.attributes[name], bytes.data(), std::min(bytes.size(), sizeof(int)));
    } else {
      fields.skip();
    }
  }
}

}  // namespace

Call::Call(const RoutineStep& step, const std::string& function_name, size_t matrix)
    : name(step.name), function(find_function(function_name)) {
  for (protozero::pbf_reader config(step.config); config.next();) {
    const bool is_attribute = config.tag() == ffi_field::kEntry;
    protozero::pbf_reader fields = config.get_message();
    if (is_attribute) {
      read_attribute(fields, *this);
      continue;
    }
    Ints& shape = shapes.emplace_back();
    while (fields.next(ffi_field::kSize)) shape.push_back(fields.get_int64());
  }
  if (shapes.size() != step.specs.size() || matrix >= shapes.size() || shapes[matrix].size() < 2) malformed(name);
  batch = product({shapes[matrix].begin(), shapes[matrix].end() - 2});
  for (const TensorSpec& spec : step.specs) bytes.push_back(buffer_bytes(spec) / std::max<int64_t>(batch, 1));
}

int Member::attribute(std::string_view name) const {
  const auto found = call_.attributes.find(name);
  if (found == call_.attributes.end()) malformed(call_.name);
  return found->second;
}

int Member::size(size_t buffer, size_t from_end) const {
  if (buffer >= call_.shapes.size() || call_.shapes[buffer].size() < from_end) malformed(call_.name);
  const int64_t size = *(call_.shapes[buffer].end() - static_cast<int64_t>(from_end));
  if (size > INT_MAX) fail(ErrorKind::Exhausted, "{}: the size {} is past LAPACK's 32-bit limit", call_.name, size);
  return static_cast<int>(size);
}

void* Member::address(size_t buffer, size_t bytes) const {
  if (buffer >= call_.bytes.size() || call_.bytes[buffer] != bytes) malformed(call_.name);
  return static_cast<std::byte*>(buffers_[buffer]) + index_ * bytes;
}

int workspace_size(double reported) {
  const double size = reported * (1 + 0x1p-22) + 1;
  if (!(size >= 1 && size < INT_MAX)) fail(ErrorKind::Exhausted, "the workspace is past LAPACK's 32-bit limit");
  return static_cast<int>(size);
}

}  // namespace canter::lapack
