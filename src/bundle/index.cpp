#include "bundle/index.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <type_traits>

#include "support/error.h"

namespace canter::bundle {
namespace {

// A place in the data section.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

// Each message's fields, for both directions. Files keep these numbers for ever: add to them, and never change one.
// clang-format off
void fields(auto& io, Is<Extent> auto& x) { io(1, x.offset); io(2, x.size); }
void fields(auto& io, Is<TensorSpec> auto& x) { io(1, x.dtype); io(2, x.shape); }
void fields(auto& io, Is<Address> auto& x) { io(1, x.space); io(2, x.index); io(3, x.offset); }
void fields(auto& io, Is<MachineCode> auto& x) { io(1, x.name); io(2, x.image); io(3, x.entry); io(4, x.alignment); }
void fields(auto& io, Is<std::vector<Step>> auto& body) { io(1, body); }
void fields(auto& io, Is<Step> auto& x) {
  io(1, x.kind); io(2, x.addresses); io(3, x.bodies); io(4, x.code); io(5, x.tasks); io(6, x.grain); io(7, x.config);
  io(8, x.inputs); io(9, x.specs); io(10, x.name); io(11, x.source); io(12, x.flops); io(13, x.bytes);
}
void fields(auto& io, Is<Code> auto& code) {
  auto& x = code.program;
  io(1, x.code); io(2, code.constants); io(3, x.imports); io(4, x.steps); io(5, x.arena_bytes); io(6, x.scratch_bytes);
  io(7, x.target);
}
void fields(auto& io, Is<Variant> auto& x) { io(1, x.target); io(2, x.name); io(3, x.needs); io(4, x.code); }
void fields(auto& io, Is<Port> auto& x) { io(1, x.name); io(2, x.spec); io(3, x.variable); }
void fields(auto& io, Is<Entry> auto& x) {
  io(1, x.name); io(2, x.parameters); io(3, x.results); io(4, x.result_aliases); io(5, x.structure);
}
void fields(auto& io, Is<Variable> auto& x) {
  io(1, x.name); io(2, x.spec); io(3, x.is_mutable); io(4, x.initial); io(5, x.weights_file);
}
void fields(auto& io, Is<Handover> auto& x) { io(1, x.pending_file); io(2, x.weights_file); io(3, x.old_checksum); }
void fields(auto& io, Is<Bundle> auto& x) {
  io(1, x.producer); io(2, x.variables); io(3, x.entries); io(4, x.variants); io(5, x.handover);
}
// clang-format on

template <typename T>
concept ByteString = Is<T, std::string> || Is<T, Bytes>;
template <typename T>
concept Repeated = !ByteString<T> && Is<T, std::vector<typename T::value_type>>;
template <typename T>
concept Optional = Is<T, std::optional<typename T::value_type>>;

// Every number is a sint64, and every one is written, so that no default is part of the format.
class Writer {
 public:
  Writer(std::string& bytes, DataLayout& data) : message_(bytes), data_(data) {}

  template <typename T>
  void operator()(int tag, const T& field) {
    if constexpr (Repeated<T>) {
      for (const auto& item : field) write(tag, item);
    } else if constexpr (Optional<T>) {
      if (field) write(tag, *field);
    } else {
      write(tag, field);
    }
  }

 private:
  template <typename T>
  void write(int tag, const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      message_.add_sint64(tag, static_cast<int64_t>(value));
    } else if constexpr (ByteString<T>) {
      message_.add_bytes(tag, reinterpret_cast<const char*>(value.data()), value.size());
    } else if constexpr (Is<T, Blob>) {
      write(tag, Extent{data_.place(value.text()), value.bytes.size()});
    } else if constexpr (Is<T, std::shared_ptr<const MachineCode>>) {
      write(tag, *value);
    } else {
      std::string bytes;  // protozero's own nesting would drop a message that is empty.
      Writer inner(bytes, data_);
      fields(inner, value);
      message_.add_message(tag, bytes);
    }
  }

  protozero::pbf_writer message_;
  DataLayout& data_;
};

class Reader {
 public:
  Reader(protozero::pbf_reader message, const Blob& data, int depth) : message_(message), data_(data), depth_(depth) {}

  void read_message(auto& record) {
    constexpr int kDeepest = 1024;  // Two for each level of steps.
    if (depth_ > kDeepest) fail(ErrorKind::Invalid, "its steps nest too deeply");
    while (message_.next()) {
      pending_ = message_.tag();
      fields(*this, record);
      if (pending_ != 0) message_.skip();
    }
  }

  template <typename T>
  void operator()(uint32_t tag, T& field) {
    if (tag != pending_) return;
    pending_ = 0;
    if constexpr (Repeated<T>) {
      read(field.emplace_back());
    } else if constexpr (Optional<T>) {
      read(field.emplace());
    } else {
      read(field);
    }
  }

 private:
  template <typename T>
  void read(T& value) {
    using enum protozero::pbf_wire_type;
    if (!message_.has_wire_type(std::is_scalar_v<T> ? varint : length_delimited)) {
      fail(ErrorKind::Invalid, "field {} has the wrong type", message_.tag());
    }
    if constexpr (std::is_scalar_v<T>) {
      const int64_t number = message_.get_sint64();
      value = static_cast<T>(number);
      if (static_cast<int64_t>(value) != number) fail(ErrorKind::Invalid, "the number {} is out of range", number);
    } else if constexpr (ByteString<T>) {
      const protozero::data_view view = message_.get_view();
      const auto* start = reinterpret_cast<const T::value_type*>(view.data());
      value.assign(start, start + view.size());
    } else if constexpr (Is<T, Blob>) {
      Extent extent;
      read(extent);
      value = data_.part(extent.offset, extent.size);
    } else if constexpr (Is<T, std::shared_ptr<const MachineCode>>) {
      MachineCode code;
      read(code);
      value = std::make_shared<const MachineCode>(std::move(code));
    } else {
      Reader(message_.get_message(), data_, depth_ + 1).read_message(value);
    }
  }

  protozero::pbf_reader message_;
  const Blob& data_;
  int depth_;
  uint32_t pending_ = 0;  // The field that the message is at, until it is read.
};

}  // namespace

std::string write_index(const Bundle& bundle, DataLayout& data) {
  std::string index;
  Writer writer(index, data);
  fields(writer, bundle);
  return index;
}

Bundle read_index(std::string_view index, const Blob& data) try {
  Bundle bundle;
  Reader({index.data(), index.size()}, data, 0).read_message(bundle);
  return bundle;
} catch (const protozero::exception& error) {
  fail(ErrorKind::Invalid, "it is not valid protobuf: {}", error.what());
}

}  // namespace canter::bundle
