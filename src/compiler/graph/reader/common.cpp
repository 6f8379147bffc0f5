#include "compiler/graph/reader/common.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/graph/ir/limits.h"

namespace canter {
namespace {

// Aliases and shared entries can nest a type deeper than it is written, so this checks the depth too.
int64_t count_members(const Type& type, int depth = 0) {
  const Nesting nesting(depth);
  int64_t count = 1;
  if (type.tuple) {
    for (const Type& member : *type.tuple) count += count_members(member, depth);
  }
  return count;
}

std::vector<std::byte> unpack_booleans(const Type& type, std::string_view raw) {
  const int64_t size = type.size();
  std::vector<std::byte> bytes;
  if (std::ssize(raw) == size || (raw.size() == 1 && size > 8)) {
    for (char c : raw) bytes.push_back(static_cast<std::byte>(c != 0));
  } else if (std::ssize(raw) == (size + 7) / 8) {
    for (int64_t i = 0; i < size; ++i) bytes.push_back(static_cast<std::byte>((raw[i / 8] >> (i % 8)) & 1));
  }
  return bytes;
}

std::vector<Attributes> dictionaries(const Attribute* list, size_t count) {
  std::vector<Attributes> result(count);
  const auto* items = list != nullptr ? list->as<std::vector<Attribute>>() : nullptr;
  for (size_t i = 0; items != nullptr && i < count && i < items->size(); ++i) {
    if (const auto* fields = (*items)[i].as<Attributes>()) result[i] = *fields;
  }
  return result;
}

}  // namespace

Function function_from(Node& node) {
  Function function{node.attributes.text("sym_name"), std::move(node.regions[0])};
  function.parameter_attributes = dictionaries(node.attributes.find("arg_attrs"), function.body.parameters.size());
  function.result_attributes = dictionaries(node.attributes.find("res_attrs"), function.body.results.size());
  return function;
}

std::span<const Attribute> module_list(const Module& module, std::string_view name) {
  const Attribute* found = module.attributes.find(name);
  const auto* items = found != nullptr ? found->as<std::vector<Attribute>>() : nullptr;
  return items != nullptr ? *items : std::span<const Attribute>();
}

void append_to_module_list(Module& module, std::string_view name, Attribute item) {
  if (module_list(module, name).empty()) module.attributes.set(name, std::vector<Attribute>());
  Attribute& list = std::ranges::find(module.attributes.entries(), name, &Attributes::Entry::first)->second;
  std::get<std::vector<Attribute>>(list).push_back(std::move(item));
}

bool is_public(const Node& function) {
  const Attribute* visibility = function.attributes.find("sym_visibility");
  const auto* text = visibility != nullptr ? visibility->as<std::string>() : nullptr;
  return text == nullptr || text->empty() || *text == "public";
}

void add_function(Module& module, Function function, bool is_public) {
  if (!is_public) append_to_module_list(module, kPrivateFunctions, function.name);
  module.functions.push_back(std::move(function));
}

void add_module_attributes(Module& module, Attributes attributes) {
  for (auto& [name, value] : attributes.entries()) {
    if (name == "sym_name" && value.as<std::string>() != nullptr) {
      module.name = *value.as<std::string>();
    } else {
      module.attributes.set(name, std::move(value));
    }
  }
}

Type tensor_type(Type element, Ints shape) {
  if (element.dtype == DType::Token || element.is_buffer || !element.shape.empty()) {
    fail(ErrorKind::Invalid, "a tensor cannot hold {}", to_string(element));
  }
  if (shape.size() > kMaxRank)
    fail(ErrorKind::Exhausted, "a rank of {} is past the limit of {}", shape.size(), kMaxRank);
  element.shape = std::move(shape);
  check_size(element);
  if (const Quantization* q = element.quantization.get(); q != nullptr && q->axis >= 0) {
    const bool fits = q->axis < element.rank() &&
                      (element.shape[q->axis] == kDynamic || element.shape[q->axis] == std::ssize(q->scales));
    if (!fits)
      fail(ErrorKind::Invalid, "the quantised axis and its scales do not fit the shape in {}", to_string(element));
  }
  return element;
}

Type buffer_type(Type tensor) {
  tensor.is_buffer = true;
  return tensor;
}

Type checked_tuple_type(std::vector<Type> members) {
  Type type = tuple_type(std::move(members));
  if (count_members(type) > kMaxMembers) fail(ErrorKind::Exhausted, "a tuple has more than {} members", kMaxMembers);
  return type;
}

Type complex_type(const Type& part) {
  if (part.dtype != DType::F32 && part.dtype != DType::F64) {
    fail(ErrorKind::Invalid, "the parts of a complex number must be f32 or f64, found {}", info(part.dtype).name);
  }
  return {part.dtype == DType::F32 ? DType::C64 : DType::C128, {}};
}

Type quantized_type(DType storage, Quantization quantization) {
  const Quantization& q = quantization;
  if (!is_integer(storage) || bit_width(storage) > 32 || !is_float(q.expressed)) {
    fail(ErrorKind::Invalid, "a quantised type stores a float in an integer of up to 32 bits, found {} in {}",
         info(q.expressed).name, info(storage).name);
  }
  const auto [lowest, highest] = integer_range(storage);
  if (q.storage_min < lowest || q.storage_min >= q.storage_max || q.storage_max > highest) {
    fail(ErrorKind::Invalid, "the storage range {}:{} does not fit {}", q.storage_min, q.storage_max,
         info(storage).name);
  }
  if (q.scales.size() != q.zero_points.size() || q.axis < -1 || (q.axis < 0 && q.scales.size() != 1)) {
    fail(ErrorKind::Invalid, "a quantised type has {} scales and {} zero points along axis {}", q.scales.size(),
         q.zero_points.size(), q.axis);
  }
  for (size_t i = 0; i < q.scales.size(); ++i) {
    const double scale = decode_float(q.expressed, encode_float(q.expressed, q.scales[i]));
    if (!(scale > 0) || std::isinf(scale)) {
      fail(ErrorKind::Invalid, "a scale must be a positive, finite {}, found {}", info(q.expressed).name, q.scales[i]);
    }
    if (q.zero_points[i] < q.storage_min || q.zero_points[i] > q.storage_max) {
      fail(ErrorKind::Invalid, "the zero point {} is outside {}:{}", q.zero_points[i], q.storage_min, q.storage_max);
    }
  }
  Type type(storage, {});
  type.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return type;
}

Literal literal_from_raw(Type type, std::string_view raw) {
  if (type.dtype == DType::Token || type.is_buffer || !type.is_static()) {
    fail(ErrorKind::Invalid, "a constant needs a tensor type with a static shape, found {}", to_string(type));
  }
  std::vector<std::byte> bytes;
  if (type.dtype == DType::Bool) {
    bytes = unpack_booleans(type, raw);
  } else if (bit_width(type.dtype) < 8) {
    for (char c : raw) append_element(bytes, type.dtype, static_cast<uint8_t>(c));
  } else {
    const auto* start = reinterpret_cast<const std::byte*>(raw.data());
    bytes.assign(start, start + raw.size());
  }
  if (std::ssize(bytes) != type.bytes() && std::ssize(bytes) != byte_width(type.dtype)) {
    fail(ErrorKind::Invalid, "{} bytes are not the contents of a {}", raw.size(), to_string(type));
  }
  return {std::move(type), std::move(bytes)};
}

Attribute scalar_attribute(DType dtype, uint64_t bits) {
  if (dtype == DType::Bool) return bits != 0;
  if (dtype == DType::I64) return static_cast<int64_t>(bits);
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (!is_integer(dtype) && !is_float(dtype))
    fail(ErrorKind::Invalid, "a number cannot have type {}", info(dtype).name);
  return Literal::splat_bits(Type(dtype, {}), bits);
}

Nesting::Nesting(int& depth) : depth_(depth) {
  if (depth_ >= kMaxDepth) fail(ErrorKind::Exhausted, "the program nests more than {} levels deep", kMaxDepth);
  ++depth_;
}

}  // namespace canter
