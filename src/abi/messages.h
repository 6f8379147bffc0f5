// Records as protobuf messages. A record lists its fields once, for both directions:
//
//   void fields(auto& io, Is<Point> auto& x) { io(1, x.row); io(2, x.column); }
//
// A field is a number, text, bytes, a record, or a vector or optional of those. Every number is a sint64, and every one
// is written, so that no default is part of a format. Unknown fields are skipped.
#pragma once

#include <cstddef>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <type_traits>
#include <vector>

#include "support/error.h"

namespace canter {

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

namespace messages {

template <typename T>
concept ByteString = Is<T, std::string> || Is<T, std::vector<std::byte>>;
template <typename T>
concept Repeated = !ByteString<T> && Is<T, std::vector<typename T::value_type>>;
template <typename T>
concept Optional = Is<T, std::optional<typename T::value_type>>;

// A container may keep some types outside the message, and put a record that refers to the value in its place. Its
// `Store` then has `Reference put(const T&)` and `T get(const Reference&)`.
struct NoStore {};

template <typename Store>
class Writer {
 public:
  Writer(std::string& bytes, Store& store) : message_(bytes), store_(store) {}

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
    } else if constexpr (requires { store_.put(value); }) {
      write(tag, store_.put(value));
    } else {
      std::string bytes;  // protozero's own nesting would drop a message that is empty.
      Writer inner(bytes, store_);
      fields(inner, value);
      message_.add_message(tag, bytes);
    }
  }

  protozero::pbf_writer message_;
  Store& store_;
};

template <typename Store>
class Reader {
 public:
  Reader(protozero::pbf_reader message, const Store& store, int depth = 0)
      : message_(message), store_(store), depth_(depth) {}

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
    } else if constexpr (requires { value = store_.get({}); }) {
      typename Store::Reference reference;
      read(reference);
      value = store_.get(reference);
    } else {
      Reader(message_.get_message(), store_, depth_ + 1).read_message(value);
    }
  }

  protozero::pbf_reader message_;
  const Store& store_;
  int depth_;
  uint32_t pending_ = 0;  // The field that the message is at, until it is read.
};

}  // namespace messages
}  // namespace canter
