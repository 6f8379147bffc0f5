#include "compiler/graph/ir/type.h"

#include <algorithm>

#include "compiler/graph/ir/limits.h"
#include "support/error.h"

namespace canter {
namespace {

std::string quantized_element(const Type& type) {
  const Quantization& q = *type.quantization;
  std::string parameters;
  for (size_t i = 0; i < q.scales.size(); ++i) {
    parameters += fmt::format("{}{:.17e}:{}", i > 0 ? ", " : "", q.scales[i], q.zero_points[i]);
  }
  return fmt::format("!quant.uniform<{}{}<{}:{}>:{}{}>", is_signed(type.dtype) ? 'i' : 'u', bit_width(type.dtype),
                     q.storage_min, q.storage_max, info(q.expressed).name,
                     q.axis < 0 ? ", " + parameters : fmt::format(":{}, {{{}}}", q.axis, parameters));
}

std::string joined(const std::vector<Type>& types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + to_string(type);
  return text;
}

template <typename T>
bool same_contents(const std::shared_ptr<T>& a, const std::shared_ptr<T>& b) {
  return a == b || (a && b && *a == *b);
}

}  // namespace

bool Type::is_static() const {
  if (tuple) return std::ranges::all_of(*tuple, &Type::is_static);
  return std::ranges::find(shape, kDynamic) == shape.end();
}

Type Type::with_shape(Ints sizes) const {
  Type result(dtype, std::move(sizes));
  result.quantization = quantization;
  return result;
}

bool Type::operator==(const Type& other) const {
  return dtype == other.dtype && is_buffer == other.is_buffer && shape == other.shape &&
         same_contents(quantization, other.quantization) && same_contents(tuple, other.tuple);
}

Type tuple_type(std::vector<Type> members) {
  Type type(DType::Token, {});
  type.tuple = std::make_shared<const std::vector<Type>>(std::move(members));
  return type;
}

void check_size(const Type& type) {
  int64_t elements = 1;
  for (int64_t size : type.shape) {
    if (size < kDynamic) fail(ErrorKind::Invalid, "a size is negative in {}", to_string(type));
    if (size > kMaxElements / elements) {
      fail(ErrorKind::Exhausted, "{} is too large: the limit is {} elements", to_string(type), kMaxElements);
    }
    elements *= std::max<int64_t>(size, 1);
  }
}

std::string to_string(const Ints& values) {
  std::string text = "[";
  for (int64_t value : values) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", value);
  return text + "]";
}

std::string to_string(const std::vector<Type>& types) { return "(" + joined(types) + ")"; }

std::string to_string(const Type& type) {
  if (type.tuple) return "tuple<" + joined(*type.tuple) + ">";
  std::string element = type.quantization ? quantized_element(type) : std::string(info(type.dtype).name);
  if (type.dtype == DType::Token) return element;
  std::string text = type.is_buffer ? "memref<" : "tensor<";
  for (int64_t size : type.shape) text += size == kDynamic ? "?x" : fmt::format("{}x", size);
  return text + element + ">";
}

}  // namespace canter
