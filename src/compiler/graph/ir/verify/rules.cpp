#include "compiler/graph/ir/verify/rules.h"

#include "compiler/graph/ir/limits.h"

namespace canter::rules {

void broken(const Node& node, std::string_view rule, std::initializer_list<std::string> found) {
  std::string message;
  for (const std::string& value : found) {
    const size_t hole = rule.find("{}");
    expect(hole != std::string_view::npos, "a rule has a place for each value");
    message.append(rule.substr(0, hole)).append(value);
    rule.remove_prefix(hole + 2);
  }
  fail_at(node, ErrorKind::Invalid, message.append(rule));
}

bool compatible(const Ints& a, const Ints& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return compatible(x, y); });
}

bool within(const Ints& sizes, const Ints& bounds) {
  return std::ranges::equal(sizes, bounds,
                            [](int64_t size, int64_t bound) { return bound == kDynamic || size <= bound; });
}

bool same_element(const Type& a, const Type& b) {
  if (a.dtype != b.dtype || !a.quantization != !b.quantization) return false;
  return !a.quantization || (a.quantization->expressed == b.quantization->expressed &&
                             a.quantization->storage_min == b.quantization->storage_min &&
                             a.quantization->storage_max == b.quantization->storage_max);
}

bool compatible(const Type& a, const Type& b) {
  if (a.tuple || b.tuple) return a.tuple && b.tuple && compatible(*a.tuple, *b.tuple);
  return a.is_buffer == b.is_buffer && same_element(a, b) && compatible(a.shape, b.shape);
}

bool compatible(const Types& a, const Types& b) {
  return std::ranges::equal(a, b, [](const Type& x, const Type& y) { return compatible(x, y); });
}

Ints merged(Ints a, const Ints& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = std::max(a[i], b[i]);
  return a;
}

bool promotable(const Type& from, const Type& to) {
  if (!from.quantization != !to.quantization || bit_width(from.dtype) > bit_width(to.dtype)) return false;
  if (from.quantization && from.quantization->expressed != to.quantization->expressed) return false;
  return info(from.dtype).kind == info(to.dtype).kind || (is_integer(from.dtype) && is_integer(to.dtype));
}

Ints common_shape(const Node& node, const Values& values) {
  require(node, !values.empty(), "it needs at least one input");
  Ints shape = values[0].shape();
  for (Value value : values) {
    require(node, compatible(shape, value.shape()), "the shapes must be the same, found {}", values);
    shape = merged(std::move(shape), value.shape());
  }
  return shape;
}

int64_t dimension(const Node& node, std::string_view name, int64_t rank) {
  const int64_t value = node.attributes.integer(name);
  require(node, value >= 0 && value < rank, "{} must be in [0, {}), found {}", name, rank, value);
  return value;
}

void require_distinct(const Node& node, std::string_view what, const Ints& dimensions, int64_t rank) {
  for (int64_t i = 0; i < std::ssize(dimensions); ++i) {
    require(node, dimensions[i] >= 0 && dimensions[i] < rank, "{} must be in [0, {}), found {}", what, rank,
            dimensions);
    require(node, position(dimensions, dimensions[i]) == i, "{} must not repeat, found {}", what, dimensions);
  }
}

const Ints& dimensions(const Node& node, std::string_view name, int64_t rank) {
  const Ints& values = node.attributes.ints(name);
  require_distinct(node, name, values, rank);
  return values;
}

const Ints& sized(const Node& node, std::string_view name, int64_t size, int64_t lowest) {
  const Ints& values = node.attributes.ints(name);
  require(node, std::ssize(values) == size, "{} must have {} entries, found {}", name, size, values);
  for (int64_t value : values) {
    require(node, value >= lowest, "{} must be at least {}, found {}", name, lowest, values);
    require(node, value >= -kMaxElements && value <= kMaxElements, "{} is too large: {}", name, values);
  }
  return values;
}

const std::string& choice(const Node& node, std::string_view name, std::initializer_list<std::string_view> spellings) {
  const std::string& value = node.attributes.text(name);
  if (std::ranges::find(spellings, value) != spellings.end()) return value;
  std::string all;
  for (std::string_view spelling : spellings) all.append(all.empty() ? "" : ", ").append(spelling);
  broken(node, "{} must be one of {}, found {}", {std::string(name), all, value});
}

void require_size_list(const Node& node, Value list, int64_t size) {
  require(node, is_integer(list.dtype()) && list.shape() == Ints{size}, "it needs a list of {} integers, found {}",
          size, list);
}

Types combiner(const Node& node, const Region& region, const Values& inputs) {
  const size_t count = inputs.size();
  require(node, region.parameters.size() == 2 * count && region.results.size() == count,
          "the region must take {} values and return {}, found {} -> {}", 2 * count, count, region.parameters,
          region.results);
  for (size_t i = 0; i < count; ++i) {
    const Type& type = region.results[i].type();
    require(node,
            type.rank() == 0 && type.dtype != DType::Token && compatible(region.parameters[i].type(), type) &&
                compatible(region.parameters[count + i].type(), type),
            "the region must combine scalars of its results' types, found {} -> {}", region.parameters, region.results);
    require(node, promotable(inputs[i].type(), type), "the elements of {} cannot be promoted to the region's {}",
            inputs[i], type);
  }
  return types_of(region.results);
}

void comparator(const Node& node, const Region& region, const Values& inputs) {
  Types parameters;
  for (Value input : inputs) parameters.insert(parameters.end(), 2, input.type().with_shape({}));
  require(
      node,
      compatible(types_of(region.parameters), parameters) && types_of(region.results) == Types{Type(DType::Bool, {})},
      "the comparator must be {} -> (tensor<i1>), found {} -> {}", parameters, region.parameters, region.results);
}

int64_t padded_size(const Node& node, int64_t size, int64_t interior, int64_t edges) {
  require(node, interior == 0 || size <= 2 * kMaxElements / interior, "a size of {} is too large to dilate by {}", size,
          interior);
  return size + std::max<int64_t>(size - 1, 0) * interior + edges;
}

Ints window_counts(const Node& node, const Ints& base, const Window& window) {
  const int64_t rank = std::ssize(base);
  const auto factors = [&](const char* name) { return name != nullptr ? sized(node, name, rank, 1) : Ints(rank, 1); };
  const Ints strides = factors("window_strides");
  const Ints base_dilations = factors(window.base_dilations);
  const Ints window_dilations = factors(window.window_dilations);
  Ints counts(rank, kDynamic);
  if (node.op == Op::DynamicConv) return counts;
  const Ints& padding = sized(node, "padding", 2 * rank);
  for (int64_t i = 0; i < rank; ++i) {
    if (base[i] == kDynamic || window.sizes[i] == kDynamic) continue;
    const int64_t room = padded_size(node, base[i], base_dilations[i] - 1, padding[2 * i] + padding[2 * i + 1]);
    const int64_t span = padded_size(node, window.sizes[i], window_dilations[i] - 1, 0);
    counts[i] = room <= 0 || span > room ? 0 : (room - span) / strides[i] + 1;
  }
  return counts;
}

}  // namespace canter::rules
