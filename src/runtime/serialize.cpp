#include "runtime/serialize.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <type_traits>

#include "support/error.h"

namespace canter {
namespace {

constexpr std::string_view kHeader = "CANTER01";  // The name, then the format version.

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

// Each record's fields, listed once for both directions.
void fields(auto& io, Is<MachineCode> auto& x) { io(x.name, x.image, x.entry, x.alignment); }
void fields(auto& io, Is<Address> auto& x) { io(x.space, x.index, x.offset); }
void fields(auto& io, Is<TensorSpec> auto& x) { io(x.dtype, x.shape); }
void fields(auto& io, Is<Step> auto& x) {
  io(x.kind, x.addresses, x.bodies, x.code, x.tasks, x.grain, x.config, x.inputs, x.specs, x.name, x.source, x.flops,
     x.bytes);
}
void fields(auto& io, Is<Program> auto& x) {
  io(x.name, x.target, x.parameters, x.results, x.result_aliases, x.donated, x.code, x.constants, x.imports, x.steps,
     x.arena_bytes, x.scratch_bytes, x.annex);
}

template <typename T>
concept Sequence = requires(T sequence) { sequence.resize(0); };
template <typename T>
concept Shared = requires { typename T::element_type; };

class Writer {
 public:
  void operator()(const auto&... values) { (write(values), ...); }
  std::string bytes{kHeader};

 private:
  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (Shared<T>) {
      write(*value);
    } else if constexpr (!Sequence<T>) {
      fields(*this, value);
    } else if constexpr (write(uint64_t{value.size()}); std::is_scalar_v<typename T::value_type>) {
      bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else {
      for (const auto& element : value) write(element);
    }
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}
  void operator()(auto&... values) { (read(values), ...); }

 private:
  void need(size_t size) const {
    if (size > rest_.size()) fail(ErrorKind::Invalid, "the compiled program is cut short");
  }

  void read_bytes(void* to, size_t size) {
    need(size);
    if (size != 0) std::memcpy(to, rest_.data(), size);
    rest_.remove_prefix(size);
  }

  template <typename T>
  void read(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      read_bytes(&value, sizeof value);
    } else if constexpr (Shared<T>) {
      auto fresh = std::make_shared<std::remove_const_t<typename T::element_type>>();
      read(*fresh);
      value = std::move(fresh);
    } else if constexpr (Sequence<T>) {
      uint64_t count = 0;
      read(count);
      need(count);
      value.resize(count);
      if constexpr (std::is_scalar_v<typename T::value_type>) {
        read_bytes(value.data(), count * sizeof value[0]);
      } else {
        for (auto& element : value) read(element);
      }
    } else {
      fields(*this, value);
    }
  }

  std::string_view rest_;
};

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

std::string serialize(const Program& program) {
  Writer writer;
  writer(program);
  writer(checksum(writer.bytes));
  return std::move(writer.bytes);
}

Program deserialize(std::string_view bytes) {
  if (!bytes.starts_with(kHeader) || bytes.size() < kHeader.size() + sizeof(uint64_t)) {
    fail(ErrorKind::Invalid, "this is not a program compiled by this version of Canter; compile it again");
  }
  const std::string_view content = bytes.substr(0, bytes.size() - sizeof(uint64_t));
  uint64_t stored = 0;
  Reader(bytes.substr(content.size()))(stored);
  if (stored != checksum(content)) fail(ErrorKind::Invalid, "the compiled program is damaged: its checksum is wrong");
  Program program;
  Reader(content.substr(kHeader.size()))(program);
  return program;
}

}  // namespace canter
