#include "compiler/graph/reader/bytecode/entries.h"

#include <algorithm>
#include <bit>
#include <span>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/reader/common.h"

namespace canter::bytecode {
namespace {

// clang-format off
enum class BuiltinAttribute : uint8_t {
  Array = 0, Dictionary = 1, String = 2, Symbol = 4, Type = 6, Unit = 7, Integer = 8, Float = 9, CallSite = 10,
  FileLineColumn = 11, Fused = 12, FusedWithMetadata = 13, Name = 14, UnknownPlace = 15, DenseArray = 17,
  DenseElements = 18, FileLineColumnRange = 22,
};
enum class BuiltinType : uint8_t {
  Integer = 0, Function = 2, Complex = 9, Tensor = 13, EncodedTensor = 14, Tuple = 15,
};
enum class VhloAttribute : uint8_t {
  Array = 1, Boolean = 2, ComparisonDirection = 3, ComparisonType = 4, ApiVersion = 5, Dictionary = 6, FftType = 7,
  Float = 8, Integer = 9, Alias = 10, Precision = 11, RngAlgorithm = 12, RngDistribution = 13, String = 14,
  Tensor = 15, Transpose = 16, Type = 17, AccuracyMode = 19, Accuracy = 20,
};
enum class VhloType : uint8_t {
  Complex = 1, Function = 8, Tensor = 20, EncodedTensor = 21, Tuple = 23, Quantized = 24, Unranked = 25,
  QuantizedPerAxis = 30, None = 33, Buffer = 41, Future = 42,
};

using ScalarCode = std::pair<int, DType>;
constexpr ScalarCode kBuiltinScalars[] = {
    {1, DType::I64}, {3, DType::BF16}, {4, DType::F16}, {5, DType::F32}, {6, DType::F64}, {21, DType::F32},
    {22, DType::F8E5M2}, {23, DType::F8E4M3}, {24, DType::F8E4M3FN}, {25, DType::F8E5M2FNUZ}, {26, DType::F8E4M3FNUZ},
    {27, DType::F8E4M3B11FNUZ}, {28, DType::F8E3M4}, {29, DType::F4E2M1FN}, {30, DType::F6E2M3FN},
    {31, DType::F6E3M2FN}, {32, DType::F8E8M0FNU},
};
constexpr ScalarCode kVhloScalars[] = {
    {0, DType::Bool}, {2, DType::BF16}, {3, DType::F16}, {4, DType::F32}, {5, DType::F64}, {6, DType::F8E4M3FN},
    {7, DType::F8E5M2}, {9, DType::I64}, {10, DType::I4}, {11, DType::I8}, {12, DType::I16}, {13, DType::I32},
    {14, DType::I64}, {15, DType::U4}, {16, DType::U8}, {17, DType::U16}, {18, DType::U32}, {19, DType::U64},
    {22, DType::Token}, {26, DType::Token}, {27, DType::F8E4M3FNUZ}, {28, DType::F8E5M2FNUZ},
    {29, DType::F8E4M3B11FNUZ}, {31, DType::I2}, {32, DType::U2}, {34, DType::F32}, {35, DType::F8E4M3},
    {36, DType::F8E3M4}, {37, DType::F4E2M1FN}, {38, DType::F6E2M3FN}, {39, DType::F6E3M2FN}, {40, DType::F8E8M0FNU},
};
// clang-format on

Attribute spelling(Cursor& cursor, const std::vector<const char*>& names) {
  return std::string(lookup(names, cursor.varint(), "enumerator"));
}

// Roughly the words that a copy of the attribute takes.
int64_t weight(const Attribute& attribute) {
  int64_t total = 1;
  if (const auto* text = attribute.as<std::string>()) total += std::ssize(*text) / 64;
  if (const auto* items = attribute.as<std::vector<Attribute>>()) {
    for (const Attribute& item : *items) total += weight(item);
  }
  if (const auto* fields = attribute.as<Attributes>()) {
    for (const auto& [name, value] : fields->entries()) total += weight(value) + std::ssize(name) / 64;
  }
  return total;
}

Type scalar_type(std::span<const ScalarCode> codes, int code, const char* dialect) {
  const auto found = std::ranges::find(codes, code, &ScalarCode::first);
  if (found == codes.end()) fail(ErrorKind::Unsupported, "the {} type with code {} is not supported", dialect, code);
  return {found->second, {}};
}

Type builtin_integer(uint64_t width_and_sign) {
  constexpr uint64_t kUnsigned = 2;
  const uint64_t width = width_and_sign >> 2;
  const std::string name = fmt::format("{}i{}", (width_and_sign & 3) == kUnsigned ? "u" : "", width);
  const std::optional<DType> dtype = find_dtype(name);
  if (!dtype) fail(ErrorKind::Invalid, "StableHLO has no type {}", name);
  return {*dtype, {}};
}

}  // namespace

Ints signed_list(Cursor& cursor) {
  Ints values(cursor.count());
  for (int64_t& value : values) value = cursor.signed_varint();
  return values;
}

Attribute comparison_direction(Cursor& cursor) { return spelling(cursor, {"EQ", "NE", "GE", "GT", "LE", "LT"}); }

Attribute comparison_type(Cursor& cursor) {
  return spelling(cursor, {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"});
}

Attribute precision(Cursor& cursor) { return spelling(cursor, {"DEFAULT", "HIGH", "HIGHEST"}); }

bool is_known_builtin_attribute(Cursor& cursor) {
  using enum BuiltinAttribute;
  const auto code = read_code<BuiltinAttribute>(cursor);
  return code <= String || code == Symbol || (code >= BuiltinAttribute::Type && code <= UnknownPlace) ||
         code == DenseArray || code == DenseElements || code == FileLineColumnRange;
}

Entries::Entries(const Container& file, Module& module)
    : file_(file),
      module_(module),
      attributes_(file.attributes.size()),
      types_(file.types.size()),
      locations_(file.attributes.size()),
      copy_budget_(16 * (kMaxMembers + std::ssize(file.attributes)) + std::ssize(file.ops)) {}

const Attribute& Entries::attribute(uint64_t index) {
  std::unique_ptr<Attribute>& slot = lookup(attributes_, index, "attribute");
  if (!slot) {
    const Nesting nesting(depth_);
    const Entry& entry = file_.attributes[index];
    Cursor cursor(entry.data);
    Attribute value;
    if (!entry.is_text && entry.dialect == "vhlo") value = vhlo_attribute(cursor);
    if (!entry.is_text && entry.dialect == "builtin") value = builtin_attribute(cursor);
    if (!entry.is_text && entry.dialect == "sdy") value = shardy_attribute(cursor);
    if (!entry.is_text && entry.dialect == "stablehlo" && file_.is_unconverted) value = stablehlo_attribute(cursor);
    slot = std::make_unique<Attribute>(std::move(value));
  }
  return *slot;
}

Attribute Entries::builtin_attribute(Cursor& cursor) {
  using enum BuiltinAttribute;
  switch (read_code<BuiltinAttribute>(cursor)) {
    case Array: return list(cursor);
    case Dictionary: return dictionary(cursor);
    case String: return std::string(lookup(file_.strings, cursor.varint(), "string"));
    case Symbol: return text(cursor);
    case BuiltinAttribute::Type: return type(cursor.varint());
    case Integer:
    case Float: return number(cursor);
    case DenseArray: return array(cursor);
    case DenseElements: return tensor(cursor);
    default: return {};
  }
}

Attribute Entries::vhlo_attribute(Cursor& cursor) {
  using enum VhloAttribute;
  const auto code = read_code<VhloAttribute>(cursor);
  switch (code) {
    case Array: return list(cursor);
    case Boolean: return cursor.varint() != 0;
    case ComparisonDirection: return comparison_direction(cursor);
    case ComparisonType: return comparison_type(cursor);
    case ApiVersion: return static_cast<int64_t>(cursor.varint());
    case Dictionary: return dictionary(cursor);
    case FftType: return spelling(cursor, {"FFT", "IFFT", "RFFT", "IRFFT"});
    case Float:
    case Integer: return number(cursor);
    case Alias:
      return Attributes{{"output_tuple_indices", signed_list(cursor)},
                        {"operand_index", cursor.signed_varint()},
                        {"operand_tuple_indices", signed_list(cursor)}};
    case Precision: return precision(cursor);
    case RngAlgorithm: return spelling(cursor, {"DEFAULT", "THREE_FRY", "PHILOX"});
    case RngDistribution: return spelling(cursor, {"INVALID", "UNIFORM", "NORMAL"});
    case String: return std::string(lookup(file_.strings, cursor.varint(), "string"));
    case Tensor: return tensor(cursor);
    case Transpose: return spelling(cursor, {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
    case VhloAttribute::Type: return type(cursor.varint());
    case AccuracyMode: return spelling(cursor, {"DEFAULT", "HIGHEST", "TOLERANCE"});
    case Accuracy:
      return Attributes{{"atol", scalar_attribute(DType::F64, cursor.signed_varint())},
                        {"rtol", scalar_attribute(DType::F64, cursor.signed_varint())},
                        {"ulps", cursor.signed_varint()},
                        {"mode", member(cursor)}};
    default: return mesh_axes_attribute(cursor, static_cast<uint64_t>(code));
  }
}

const Attribute& Entries::member(Cursor& cursor) {
  const Attribute& value = attribute(cursor.varint());
  copy_budget_ -= weight(value);
  if (copy_budget_ < 0) fail(ErrorKind::Exhausted, "the attributes are too large for a program of this size");
  return value;
}

const std::string& Entries::text(Cursor& cursor) {
  const auto* value = attribute(cursor.varint()).as<std::string>();
  if (value == nullptr) fail(ErrorKind::Invalid, "the bytecode is damaged: a name is not a string");
  return *value;
}

Attribute Entries::list(Cursor& cursor) {
  std::vector<Attribute> items;
  for (uint64_t n = cursor.count(); n > 0; --n) items.push_back(member(cursor));
  return items;
}

Attribute Entries::dictionary(Cursor& cursor) {
  Attributes fields;
  for (uint64_t n = cursor.count(); n > 0; --n) {
    const std::string& name = text(cursor);
    if (std::ssize(fields.entries()) >= kMaxAttributes)
      fail(ErrorKind::Exhausted, "there are more than {} attributes", kMaxAttributes);
    fields.set(name, member(cursor));
  }
  return fields;
}

Attribute Entries::number(Cursor& cursor) {
  const DType dtype = type(cursor.varint()).dtype;
  return scalar_attribute(dtype, bit_width(dtype) <= 8 ? cursor.byte() : cursor.signed_varint());
}

Attribute Entries::tensor(Cursor& cursor) {
  const Type& contents = type(cursor.varint());
  return literal_from_raw(contents, cursor.blob());
}

Attribute Entries::array(Cursor& cursor) {
  const Type& element = type(cursor.varint());
  const Type contents = tensor_type(element, {static_cast<int64_t>(cursor.count())});
  return literal_from_raw(contents, cursor.blob());
}

const Type& Entries::type(uint64_t index) {
  std::optional<Type>& slot = lookup(types_, index, "type");
  if (slot) return *slot;
  const Nesting nesting(depth_);
  const Entry& entry = file_.types[index];
  Cursor cursor(entry.data);
  if (entry.is_text) {
    const std::string_view name = cursor.terminated();
    const std::optional<DType> dtype = find_dtype(name);
    if (!dtype) fail(ErrorKind::Unsupported, "the type {} is not supported", name);
    return slot.emplace(*dtype, Ints());
  }
  if (entry.dialect == "vhlo") return slot.emplace(vhlo_type(cursor));
  if (entry.dialect == "builtin") return slot.emplace(builtin_type(cursor));
  // Shardy's ops take tokens of this dialect, not VHLO's.
  if (entry.dialect == "stablehlo" && cursor.varint() == 0) return slot.emplace(DType::Token, Ints());
  fail(ErrorKind::Unsupported, "types of the dialect {} are not supported in bytecode", entry.dialect);
}

Type Entries::builtin_type(Cursor& cursor) {
  using enum BuiltinType;
  const auto code = read_code<BuiltinType>(cursor);
  switch (code) {
    case Integer: return builtin_integer(cursor.varint());
    case Function: return function(cursor);
    case Complex: return complex_type(type(cursor.varint()));
    case EncodedTensor: cursor.varint(); [[fallthrough]];
    case Tensor: return ranked_tensor(cursor);
    case Tuple: return tuple(cursor);
  }
  return scalar_type(kBuiltinScalars, static_cast<int>(code), "builtin");
}

Type Entries::vhlo_type(Cursor& cursor) {
  using enum VhloType;
  const auto code = read_code<VhloType>(cursor);
  switch (code) {
    case Complex: return complex_type(type(cursor.varint()));
    case Function: return function(cursor);
    case EncodedTensor: cursor.varint(); [[fallthrough]];
    case Tensor: return ranked_tensor(cursor);
    case Future:
    case Tuple: return tuple(cursor);
    case Quantized: return quantized(cursor, false);
    case QuantizedPerAxis: return quantized(cursor, true);
    case Buffer: return buffer_type(ranked_tensor(cursor));
    case None: return tuple_type({});
    case Unranked: return tensor_type(type(cursor.varint()), {kDynamic});
  }
  return scalar_type(kVhloScalars, static_cast<int>(code), "VHLO");
}

Type Entries::ranked_tensor(Cursor& cursor) {
  Ints shape = signed_list(cursor);
  std::ranges::replace(shape, INT64_MIN, kDynamic);
  return tensor_type(type(cursor.varint()), std::move(shape));
}

Type Entries::tuple(Cursor& cursor) {
  std::vector<Type> members;
  for (uint64_t n = cursor.count(); n > 0; --n) members.push_back(type(cursor.varint()));
  return checked_tuple_type(std::move(members));
}

Type Entries::function(Cursor& cursor) { return tuple_type({tuple(cursor), tuple(cursor)}); }

Type Entries::quantized(Cursor& cursor, bool per_axis) {
  const bool is_signed_storage = (cursor.varint() & 1) != 0;
  DType storage = type(cursor.varint()).dtype;
  if (is_integer(storage)) storage = (is_signed_storage ? signed_type : unsigned_type)(bit_width(storage));
  Quantization q;
  q.expressed = type(cursor.varint()).dtype;
  if (per_axis) {
    q.axis = static_cast<int64_t>(cursor.varint());
  } else {
    q.scales = {std::bit_cast<double>(cursor.signed_varint())};
    q.zero_points = {cursor.signed_varint()};
  }
  q.storage_min = cursor.signed_varint();
  q.storage_max = cursor.signed_varint();
  if (per_axis) {
    for (int64_t bits : signed_list(cursor)) q.scales.push_back(std::bit_cast<double>(bits));
    q.zero_points = signed_list(cursor);
  }
  return quantized_type(storage, std::move(q));
}

const SourceLocation* Entries::location(uint64_t index) {
  std::optional<const SourceLocation*>& slot = lookup(locations_, index, "location");
  if (!slot) {
    SourceLocation place;
    find_place(index, place);
    slot = place.file.empty() && place.name.empty() ? nullptr : module_.new_location(std::move(place));
  }
  return *slot;
}

void Entries::find_place(uint64_t index, SourceLocation& place) {
  using enum BuiltinAttribute;
  for (int step = 0; step < kMaxDepth; ++step) {
    const Entry& entry = lookup(file_.attributes, index, "location");
    if (entry.is_text || entry.dialect != "builtin") return;
    Cursor cursor(entry.data);
    const auto code = read_code<BuiltinAttribute>(cursor);
    if (code == FileLineColumn || code == FileLineColumnRange) {
      place.file = text(cursor);
      const uint64_t numbers = code == FileLineColumn ? 2 : cursor.varint();
      if (numbers > 0) place.line = static_cast<int>(cursor.varint());
      if (numbers > 1) place.column = static_cast<int>(cursor.varint());
      return;
    }
    if (code == Name) {
      const std::string& name = text(cursor);
      if (place.name.empty() || place.name.ends_with(':')) place.name = name;  // JAX puts "primitive:" first.
    } else if (code == Fused || code == FusedWithMetadata) {
      if (cursor.count() == 0) return;
    } else if (code != CallSite) {
      return;
    }
    index = cursor.varint();
  }
}

}  // namespace canter::bytecode
