#include "compiler/graph/ir/builder.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "compiler/graph/ir/limits.h"

namespace canter {
namespace {

bool all_equal(const Ints& values, int64_t wanted) {
  return std::ranges::all_of(values, [&](int64_t value) { return value == wanted; });
}

// Copies nodes, and points each copy at the copies of its operands.
class Cloner {
 public:
  explicit Cloner(Module& module) : module_(module) {}

  Values copy(Builder& builder, const Region& source, const Values& arguments) {
    expect(arguments.size() == source.parameters.size(), "a region gets one argument for each parameter");
    for (size_t i = 0; i < arguments.size(); ++i) copies_[source.parameters[i].node] = arguments[i];
    for (const Node* node : source.nodes) {
      std::vector<Region> regions(node->regions.size());
      for (size_t i = 0; i < regions.size(); ++i) {
        Builder inner(module_, regions[i], builder.location());
        for (Value parameter : node->regions[i].parameters) inner.parameter(parameter.type());
        regions[i].results = copy(inner, node->regions[i], regions[i].parameters);
      }
      Node* clone = builder.node(node->op, mapped(node->operands), node->types, node->attributes, std::move(regions));
      if (node->location != nullptr) clone->location = node->location;
      copies_[node] = clone->result();
    }
    return mapped(source.results);
  }

 private:
  Values mapped(Values values) const {
    for (Value& value : values) {
      const auto found = copies_.find(value.node);
      if (found != copies_.end()) value = {found->second.node, found->second.index + value.index};
    }
    return values;
  }

  Module& module_;
  std::unordered_map<const Node*, Value> copies_;  // What stands for each node's first result.
};

// A decomposition may need a tensor that is far larger than the op's own.
void check_step(const Type& type, const SourceLocation* location) {
  double elements = 1;
  for (const int64_t size : type.shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  if (elements <= static_cast<double>(kMaxElements)) return;
  fail(ErrorKind::Exhausted, "{}: computing this would take a {}, and the limit is {} elements", to_string(location),
       to_string(type), kMaxElements);
}

}  // namespace

Node* Builder::node(Op op, Values operands, std::vector<Type> types, Attributes attributes,
                    std::vector<Region> regions) {
  for (const Type& type : types) check_step(type, location_);
  Node* node = module_.new_node(op);
  node->operands = std::move(operands);
  node->types = std::move(types);
  node->attributes = std::move(attributes);
  node->regions = std::move(regions);
  node->location = location_;
  region_.nodes.push_back(node);
  return node;
}

Value Builder::op(Op op, Values operands, Type type, Attributes attributes) {
  check_step(type, location_);
  Node* made = node(op, std::move(operands), {}, std::move(attributes));
  made->types.push_back(std::move(type));
  return made->result();
}

Value Builder::parameter(Type type) {
  Node* node = module_.new_node(Op::Parameter);
  node->types.push_back(std::move(type));
  node->location = location_;
  return region_.parameters.emplace_back(node->result());
}

Region Builder::region(const std::vector<Type>& parameters,
                       const std::function<Values(Builder&, const Values&)>& body) {
  Region region;
  Builder inner(module_, region, location_);
  for (const Type& type : parameters) inner.parameter(type);
  region.results = body(inner, region.parameters);
  return region;
}

Values Builder::inline_region(const Region& source, const Values& arguments) {
  return Cloner(module_).copy(*this, source, arguments);
}

Value Builder::constant(Literal literal) {
  const Value value = op(Op::Constant, {}, literal.type());
  value.node->attributes.set("value", std::move(literal));
  return value;
}

Value Builder::splat(Type type, double value) { return constant(Literal::splat(std::move(type), value)); }

Value Builder::iota(Type type, int64_t dimension) {
  return op(Op::Iota, {}, std::move(type), {{"iota_dimension", dimension}});
}

Value Builder::unary(Op op, Value x) {
  Type type = x.type();
  if (op == Op::IsFinite) type.dtype = DType::Bool;
  if (op == Op::Abs || op == Op::Real || op == Op::Imag) type.dtype = part_type(type.dtype);
  return this->op(op, {x}, std::move(type));
}

Value Builder::binary(Op op, Value a, Value b) {
  Type type = a.type();
  if (op == Op::Complex) type.dtype = type.dtype == DType::F32 ? DType::C64 : DType::C128;
  return this->op(op, {a, b}, std::move(type));
}

Value Builder::compare(const char* direction, Value a, Value b) {
  return op(Op::Compare, {a, b}, Type(DType::Bool, a.shape()),
            {{"comparison_direction", std::string(direction)}, {"compare_type", default_compare_type(a.dtype())}});
}

Value Builder::select(Value condition, Value a, Value b) { return op(Op::Select, {condition, a, b}, a.type()); }

Value Builder::convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // A widened scalar constant stays a constant, so that passes can still see that an init is its combiner's identity.
  const Literal* literal = x.shape().empty() ? constant_of(x) : nullptr;
  if (literal != nullptr && is_narrow_float(x.dtype()) && dtype == DType::F32 && !std::isnan(literal->real(0)))
    return splat({dtype, {}}, literal->real(0));
  return op(Op::Convert, {x}, Type(dtype, x.shape()));
}

Value Builder::bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Ints shape = x.shape();
  const int from = bit_width(x.dtype());
  const int to = bit_width(dtype);
  if (from > to) shape.push_back(from / to);
  if (from < to) shape.pop_back();
  return op(Op::BitcastConvert, {x}, Type(dtype, std::move(shape)));
}

Value Builder::broadcast(Value x, Ints shape, Ints dimensions) {
  if (shape == x.shape() && std::ranges::is_sorted(dimensions)) return x;
  return op(Op::BroadcastInDim, {x}, x.type().with_shape(std::move(shape)),
            {{"broadcast_dimensions", std::move(dimensions)}});
}

Value Builder::reshape(Value x, Ints shape) {
  return shape == x.shape() ? x : op(Op::Reshape, {x}, x.type().with_shape(std::move(shape)));
}

Value Builder::transpose(Value x, Ints permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  Ints shape;
  for (int64_t dimension : permutation) shape.push_back(x.shape()[dimension]);
  return op(Op::Transpose, {x}, x.type().with_shape(std::move(shape)), {{"permutation", std::move(permutation)}});
}

Value Builder::reverse(Value x, Ints dimensions) {
  return dimensions.empty() ? x : op(Op::Reverse, {x}, x.type(), {{"dimensions", std::move(dimensions)}});
}

Value Builder::slice(Value x, Ints start, Ints limit, Ints strides) {
  strides.resize(start.size(), 1);
  Ints shape;
  for (size_t i = 0; i < start.size(); ++i) shape.push_back((limit[i] - start[i] + strides[i] - 1) / strides[i]);
  if (shape == x.shape()) return x;
  return op(
      Op::Slice, {x}, x.type().with_shape(std::move(shape)),
      {{"start_indices", std::move(start)}, {"limit_indices", std::move(limit)}, {"strides", std::move(strides)}});
}

Value Builder::slice_along(Value x, int64_t dimension, int64_t start, int64_t limit) {
  Ints starts(x.shape().size(), 0);
  Ints limits = x.shape();
  starts[dimension] = start;
  limits[dimension] = limit;
  return slice(x, std::move(starts), std::move(limits));
}

Value Builder::pad(Value x, Value padding, Ints low, Ints high, Ints interior) {
  interior.resize(low.size(), 0);
  if (all_equal(low, 0) && all_equal(high, 0) && all_equal(interior, 0)) return x;
  Ints shape = x.shape();
  for (size_t i = 0; i < shape.size(); ++i)
    shape[i] += low[i] + high[i] + std::max<int64_t>(shape[i] - 1, 0) * interior[i];
  return op(Op::Pad, {x, padding}, x.type().with_shape(std::move(shape)),
            {{"edge_padding_low", std::move(low)},
             {"edge_padding_high", std::move(high)},
             {"interior_padding", std::move(interior)}});
}

Value Builder::concatenate(Values parts, int64_t dimension) {
  if (parts.size() == 1) return parts[0];
  Type type = parts[0].type();
  type.shape[dimension] = 0;
  for (Value part : parts) type.shape[dimension] += part.shape()[dimension];
  return op(Op::Concatenate, std::move(parts), std::move(type), {{"dimension", dimension}});
}

Value Builder::dynamic_slice(Value x, const Values& start, Ints sizes) {
  if (sizes == x.shape()) return x;
  Values operands = {x};
  operands.insert(operands.end(), start.begin(), start.end());
  Type type = x.type().with_shape(sizes);
  return op(Op::DynamicSlice, std::move(operands), std::move(type), {{"slice_sizes", std::move(sizes)}});
}

Value Builder::dynamic_update_slice(Value x, Value update, const Values& start) {
  if (update.shape() == x.shape()) return update;
  Values operands = {x, update};
  operands.insert(operands.end(), start.begin(), start.end());
  return op(Op::DynamicUpdateSlice, std::move(operands), x.type());
}

Region Builder::combiner(Op op, DType dtype) {
  const Type scalar(dtype, {});
  return region({scalar, scalar},
                [&](Builder& inner, const Values& p) { return Values{inner.binary(op, p[0], p[1])}; });
}

Value Builder::reduce(Op combiner, Value x, Value init, Ints dimensions) {
  Ints shape;
  for (int64_t i = 0; i < x.type().rank(); ++i) {
    if (std::ranges::find(dimensions, i) == dimensions.end()) shape.push_back(x.shape()[i]);
  }
  return node(Op::Reduce, {x, init}, {Type(x.dtype(), std::move(shape))}, {{"dimensions", std::move(dimensions)}},
              {this->combiner(combiner, x.dtype())})
      ->result();
}

Values Builder::for_loop(int64_t count, const Values& carries,
                         const std::function<Values(Builder&, Value, const Values&)>& body) {
  if (count <= 0) return carries;
  const Type counter(DType::I32, {});
  Values operands = {splat(counter, 0)};
  operands.insert(operands.end(), carries.begin(), carries.end());
  const std::vector<Type> types = types_of(operands);
  std::vector<Region> regions;
  regions.push_back(region(types, [&](Builder& inner, const Values& state) {
    return Values{inner.compare("LT", state[0], inner.splat(counter, static_cast<double>(count)))};
  }));
  regions.push_back(region(types, [&](Builder& inner, const Values& state) {
    Values next = body(inner, state[0], Values(state.begin() + 1, state.end()));
    next.insert(next.begin(), inner.binary(Op::Add, state[0], inner.splat(counter, 1)));
    return next;
  }));
  Values results = node(Op::While, std::move(operands), types, {}, std::move(regions))->results();
  results.erase(results.begin());
  return results;
}

std::string default_compare_type(DType dtype) {
  if (is_float(dtype) || is_complex(dtype)) return "FLOAT";
  return is_signed(dtype) ? "SIGNED" : "UNSIGNED";
}

void retype(const Region& region, void (*change)(Type& type)) {
  for (Value parameter : region.parameters) change(parameter.node->types[0]);
  for (Node* node : region.nodes) {
    for (Type& type : node->types) change(type);
    for (const Region& nested : node->regions) retype(nested, change);
  }
}

void follow_replacements(Values& values) {
  for (Value& value : values) {
    while (!value.node->replacement.empty()) value = value.node->replacement[value.index];
  }
}

void rewrite(Module& module, Region& region, const Rewriter& rewriter) {
  const std::vector<Node*> nodes = std::move(region.nodes);
  region.nodes.clear();
  region.nodes.reserve(nodes.size());
  for (Node* node : nodes) {
    follow_replacements(node->operands);
    for (Region& nested : node->regions) rewrite(module, nested, rewriter);
    Builder builder(module, region, node->location);
    if (std::optional<Values> values = rewriter(builder, *node)) {
      expect(values->size() == node->types.size(), "a rewrite gives one value for each result");
      node->replacement = std::move(*values);
    } else {
      region.nodes.push_back(node);
    }
  }
  follow_replacements(region.results);
}

}  // namespace canter
