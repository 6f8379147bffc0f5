#include "compiler/graph/reader/npy.h"

#include <algorithm>
#include <cstring>

#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/scanner.h"

namespace canter {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"b1", DType::Bool}, {"i1", DType::I8},  {"i2", DType::I16}, {"i4", DType::I32},   {"i8", DType::I64},
    {"u1", DType::U8},   {"u2", DType::U16}, {"u4", DType::U32}, {"u8", DType::U64},   {"f2", DType::F16},
    {"f4", DType::F32},  {"f8", DType::F64}, {"c8", DType::C64}, {"c16", DType::C128},
};

std::string code_of(DType dtype) {
  for (const auto& [code, known] : kCodes) {
    if (known == dtype) return std::string(code);
  }
  return fmt::format("V{}", byte_width(dtype));
}

struct Header {
  std::string description;
  bool fortran_order = false;
  Ints shape;
};

std::string_view take(std::string_view& data, size_t size) {
  if (size > data.size())
    fail(ErrorKind::Invalid, "the .npy file is cut short: {} more bytes are needed", size - data.size());
  const std::string_view front = data.substr(0, size);
  data.remove_prefix(size);
  return front;
}

// A Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
Header parse_header(std::string text) {
  std::ranges::replace(text, '\'', '"');
  text::Scanner scanner(text);
  Header header;
  bool has_shape = false;
  scanner.expect("{");
  scanner.list("}", [&] {
    const std::string key = scanner.string();
    scanner.expect(":");
    if (key == "descr") {
      if (scanner.peek() == '[') fail(ErrorKind::Unsupported, "the .npy file holds records, not numbers");
      header.description = scanner.string();
    } else if (key == "fortran_order") {
      header.fortran_order = scanner.accept_word("True");
      if (!header.fortran_order) scanner.expect_word("False");
    } else if (key == "shape") {
      has_shape = true;
      scanner.expect("(");
      scanner.list(")", [&] {
        header.shape.push_back(scanner.decimal());
        scanner.accept("L");  // Python 2 marks its long integers.
      });
    } else {
      fail(ErrorKind::Invalid, "the .npy header has an unknown key '{}'", key);
    }
  });
  if (!has_shape || header.description.empty()) fail(ErrorKind::Invalid, "the .npy header needs a descr and a shape");
  return header;
}

DType element_type(std::string_view description, DType raw_type) {
  const std::string_view code = description.substr(std::string_view("<>|=").find(description[0]) < 4 ? 1 : 0);
  if (raw_type != DType::Token && (code == code_of(raw_type) || (code == "f1" && raw_type == DType::F8E5M2)))
    return raw_type;
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  fail(ErrorKind::Invalid, "the .npy file holds '{}', which cannot be read as {}", description, info(raw_type).name);
}

std::string from_fortran_order(std::string_view data, const Type& type) {
  const size_t width = byte_width(type.dtype);
  std::string result(data.size(), '\0');
  for (int64_t from = 0, size = type.size(); from < size; ++from) {
    int64_t rest = from;
    int64_t to = 0;
    for (int64_t length : type.shape) {
      to = to * length + rest % length;
      rest /= length;
    }
    std::memcpy(&result[to * width], &data[from * width], width);
  }
  return result;
}

}  // namespace

Literal read_npy(std::string_view data, DType raw_type) {
  if (!data.starts_with(kMagic)) fail(ErrorKind::Invalid, "this is not a .npy file");
  const int version = static_cast<uint8_t>(take(data, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3)
    fail(ErrorKind::Unsupported, "the .npy file has version {}, and Canter reads 1 to 3", version);
  const std::string_view length_bytes = take(data, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const Header header = parse_header(std::string(take(data, length)));

  const Type type = tensor_type(Type(element_type(header.description, raw_type), {}), header.shape);
  std::string_view elements = take(data, type.bytes());
  std::string reordered;
  if (header.fortran_order || header.description[0] == '>') {
    reordered = header.fortran_order ? from_fortran_order(elements, type) : std::string(elements);
    const int width = header.description[0] == '>' ? byte_width(part_type(type.dtype)) : 1;
    for (auto word = reordered.begin(); word != reordered.end(); word += width) std::reverse(word, word + width);
    elements = reordered;
  }
  return literal_from_raw(type, elements);
}

std::string write_npy(const Literal& literal) {
  constexpr size_t kAlignment = 64;
  const Type& type = literal.type();
  std::string sizes;
  for (int64_t size : type.shape) sizes += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   byte_width(type.dtype) == 1 ? '|' : '<', code_of(type.dtype), sizes);
  const size_t prefix = kMagic.size() + 4;
  header.append(kAlignment - 1 - (prefix + header.size()) % kAlignment, ' ').append("\n");

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  file += header;
  const size_t start = file.size();
  const Literal dense = literal.dense();
  file.append(reinterpret_cast<const char*>(dense.bytes().data()), dense.bytes().size());
  if (const int bits = bit_width(type.dtype); bits < 8) {  // NumPy's narrow integers are not sign-extended.
    for (size_t i = start; i < file.size(); ++i) file[i] = static_cast<char>(file[i] & ((1 << bits) - 1));
  }
  return file;
}

}  // namespace canter
