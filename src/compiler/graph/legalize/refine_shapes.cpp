// One walk, in order: each node gets the shapes that its operands decide, and the small tensors that may be sizes are
// evaluated on the way.
#include <unordered_map>

#include "compiler/graph/eval/evaluator.h"
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/ir/dynamic_ops.h"
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/rules.h"
#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/simplify/rules.h"
#include "support/size.h"

namespace canter {
namespace {

constexpr int64_t kLargestSizeList = 2 * kMaxRank;

bool has_size_operands(const Node& node) {
  if (node.op == Op::CustomCall) {
    const std::string& target = node.attributes.text("call_target_name");
    return target == "shape_assertion" || target.starts_with("stablehlo.dynamic_") ||
           node.attributes.find("indices_of_shape_operands") != nullptr;
  }
  return is_dynamic(node.op);
}

class Refiner {
 public:
  explicit Refiner(Module& module) : module_(module) {}

  void bind(const Function& function, const std::vector<Attribute>& arguments) {
    const Values& parameters = function.body.parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      Type& type = parameters[i].node->types[0];
      const Literal* value = i < arguments.size() ? arguments[i].as<Literal>() : nullptr;
      const Type* given = value != nullptr ? &value->type() : i < arguments.size() ? arguments[i].as<Type>() : nullptr;
      if (given != nullptr) {
        if (given->dtype != type.dtype || !rules::compatible(given->shape, type.shape)) {
          fail(ErrorKind::Invalid, "argument {} of @{} must be a {}, found {}", i, function.name, to_string(type),
               to_string(*given));
        }
        type.shape = given->shape;
      }
      if (!type.is_static()) {
        fail(ErrorKind::Invalid, "argument {} of @{} is a {}: its sizes must be given", i, function.name,
             to_string(type));
      }
      if (value != nullptr) known_.emplace(parameters[i], *value);
    }
  }

  void refine(Region& region) {
    std::vector<Node*> nodes;
    nodes.swap(region.nodes);
    for (Node* node : nodes) {
      follow_replacements(node->operands);
      Builder builder(module_, region, node->location);
      if (node->op == Op::CustomCall && node->attributes.text("call_target_name") == "shape_assertion") {
        check_assertion(*node);
        continue;
      }
      refine_regions(*node);
      if (has_size_operands(*node)) take_sizes(builder, *node);
      if (node->op == Op::Rng && !node->type().is_static()) set_result_shape(*node, 0, sizes(*node, 2));
      if (!node->types.empty() && !node->type().is_static()) fill_bounded_size(*node);
      node->types = check_node(*node);
      for (const Type& type : node->types) {
        if (!type.is_static())
          fail_at(*node, ErrorKind::Unsupported, "the arguments do not decide the shape " + to_string(type));
        check_size(type);
      }
      evaluate_if_small(*node);
      region.nodes.push_back(node);
    }
    follow_replacements(region.results);
  }

 private:
  const Literal* known(Value value) const {
    const auto found = known_.find(value);
    return found != known_.end() ? &found->second : constant_of(value);
  }

  Ints sizes(const Node& node, size_t operand) const {
    const Literal* value = operand < node.operands.size() ? known(node.operands[operand]) : nullptr;
    if (value == nullptr || value->type().size() > kLargestSizeList) {
      fail_at(node, ErrorKind::Unsupported,
              fmt::format("operand {} decides a shape, so it may depend only on sizes and constants", operand));
    }
    return value->integers();
  }

  int64_t size(const Node& node, size_t operand) const {
    const Ints values = sizes(node, operand);
    rules::require(node, values.size() == 1, "operand {} must be one size, found {}", operand, values);
    return values[0];
  }

  static void become(Node& node, Op op, size_t operands) {
    node.op = op;
    node.operands.resize(operands);
  }

  void refine_regions(Node& node) {
    const bool passes_operands = node.op == Op::While;
    for (Region& region : node.regions) {
      for (size_t i = 0; passes_operands && i < node.operands.size(); ++i) {
        region.parameters[i].node->types[0] = node.operands[i].type();
        const Literal* value = known(node.operands[i]);
        if (value != nullptr && node.regions[1].results[i] == node.regions[1].parameters[i])
          known_.emplace(region.parameters[i], *value);
      }
      for (size_t i = 0; node.op == Op::ChloScan && i < node.operands.size(); ++i) {
        Ints& shape = region.parameters[i].node->types[0].shape = node.operands[i].shape();
        if (i + node.attributes.integer("carries") < node.operands.size())
          shape.erase(shape.begin() + node.attributes.integer("dimension"));
      }
      for (Value parameter : region.parameters) {
        rules::require(node, parameter.type().is_static(), "its region cannot take a {}", parameter);
      }
      refine(region);
    }
  }

  // A reshape or a broadcast may leave one size open, if it has a bound. The operand decides it.
  static void fill_bounded_size(Node& node) {
    if (node.op != Op::Reshape && node.op != Op::BroadcastInDim) return;
    const Type& x = node.operands[0].type();
    Ints& shape = node.types[0].shape;
    const int64_t open = position(shape, kDynamic);
    if (node.op == Op::Reshape) {
      shape[open] = 1;
      shape[open] = x.size() / std::max<int64_t>(product(shape), 1);
    } else {
      shape[open] = x.shape[position(node.attributes.ints("broadcast_dimensions"), open)];
    }
    node.types[0].bounds = nullptr;
  }

  void take_sizes(Builder& builder, Node& node) {
    if (node.op == Op::CustomCall) {
      make_call_static(node);
      return;
    }
    check_node(node);
    if (length_operand(node) < 0 && make_static(node, [&](Value value) { return known(value); })) return;
    if (node.op != Op::RealDynamicSlice)
      fail_at(node, ErrorKind::Unsupported, "its sizes may depend only on other sizes and constants");
    make_slice_static(builder, node);
  }

  // Which operand of the sum is the length, for a slice whose limit is its start plus a known length. Otherwise -1.
  int length_operand(const Node& slice) const {
    if (slice.op != Op::RealDynamicSlice || slice.operands[2].node->op != Op::Add) return -1;
    const Values& terms = slice.operands[2].node->operands;
    for (int length : {1, 0}) {
      if (known(terms[length]) != nullptr && same_formula(terms[1 - length], slice.operands[1])) return length;
    }
    return -1;
  }

  // The start is read, and clamped, at run time. Only the length must be known now.
  void make_slice_static(Builder& builder, Node& node) {
    const Value start = node.operands[1];
    const Ints strides = sizes(node, 3);
    node.attributes = {{"strides", strides}};
    rules::sized(node, "strides", std::ssize(strides), 1);
    Ints lengths = node.type().shape;
    if (const int length = length_operand(node); length >= 0) {
      lengths = sizes(*node.operands[2].node, length);
    } else if (node.type().is_static()) {
      for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = rules::padded_size(node, lengths[i], strides[i] - 1, 0);
    } else {
      fail_at(node, ErrorKind::Unsupported, "the length of the slice may depend only on sizes and constants");
    }
    Values operands = {node.operands[0]};
    for (int64_t i = 0; i < std::ssize(lengths); ++i)
      operands.push_back(builder.reshape(builder.slice_along(start, 0, i, i + 1), {}));
    node.operands[0] =
        builder.op(Op::DynamicSlice, operands, node.type().with_shape(lengths), {{"slice_sizes", lengths}});
    check_node(*node.operands[0].node);
    node.attributes.set("start_indices", Ints(lengths.size(), 0));
    node.attributes.set("limit_indices", lengths);
    become(node, Op::Slice, 1);
  }

  // The custom calls with which JAX exports ops whose attributes are sizes.
  void make_call_static(Node& node) {
    const std::string target = node.attributes.text("call_target_name");
    const size_t count = node.operands.size();
    if (target == "stablehlo.dynamic_top_k") {
      node.attributes = {{"k", size(node, 1)}};
      become(node, Op::TopK, 1);
    } else if (target == "stablehlo.dynamic_rng_bit_generator" && node.types.size() == 2) {
      set_result_shape(node, 1, sizes(node, 1));
      node.attributes = {{"rng_algorithm", node.attributes.text("rng_algorithm")}};
      become(node, Op::RngBitGenerator, 1);
    } else if (target == "stablehlo.dynamic_reduce_window" && count > 5) {
      node.attributes = {{"window_dimensions", sizes(node, count - 5)},
                         {"window_strides", sizes(node, count - 4)},
                         {"base_dilations", sizes(node, count - 3)},
                         {"window_dilations", sizes(node, count - 2)},
                         {"padding", sizes(node, count - 1)}};
      become(node, Op::ReduceWindow, count - 5);
    } else if (target == "stablehlo.dynamic_approx_top_k" && count > 0) {
      const Attribute* given = node.attributes.find("mhlo.backend_config");
      Attributes config =
          given != nullptr && given->as<Attributes>() != nullptr ? *given->as<Attributes>() : Attributes();
      take_result_shapes(node);
      config.set("top_k", size(node, node.operands.size() - 1));
      node.operands.pop_back();
      node.attributes.set("mhlo.backend_config", std::move(config));
      node.attributes.set("call_target_name", "ApproxTopK");
    } else if (target == "stablehlo.shape_refinement_operand_wrapper" && count == 2 && node.types.size() == 1) {
      set_result_shape(node, 0, sizes(node, 1));
      node.attributes = {};
      become(node, Op::Reshape, 1);
    } else {
      take_result_shapes(node);
    }
  }

  // Such a call has an operand for the shape of each result.
  void take_result_shapes(Node& node) {
    const Attribute* given = node.attributes.find("indices_of_shape_operands");
    if (given == nullptr) return;
    const Literal* list = given->as<Literal>();
    rules::require(node,
                   list != nullptr && is_integer(list->type().dtype) && list->type().size() == std::ssize(node.types),
                   "it needs a shape operand for each result");
    const Ints places = list->integers();
    rules::require_distinct(node, "indices_of_shape_operands", places, std::ssize(node.operands));
    for (size_t i = 0; i < node.types.size(); ++i) set_result_shape(node, i, sizes(node, places[i]));
    node.attributes.erase("indices_of_shape_operands");
    const auto without_shapes = [&](auto items) {
      decltype(items) kept;
      for (int64_t i = 0; i < std::ssize(items); ++i) {
        if (!contains(places, i)) kept.push_back(items[i]);
      }
      return kept;
    };
    node.operands = without_shapes(node.operands);
    if (const Attribute* layouts = node.attributes.find("operand_layouts"))
      node.attributes.set("operand_layouts", without_shapes(*layouts->as<std::vector<Attribute>>()));
  }

  void check_assertion(const Node& node) {
    rules::require(node, node.types.empty(), "an assertion has no results");
    if (size(node, 0) != 0) return;
    std::vector<std::string> texts;
    for (size_t i = 1; i < node.operands.size(); ++i) texts.push_back(std::to_string(size(node, i)));
    fail_at(node, ErrorKind::Invalid, fill_in(node.attributes.text("error_message"), texts));
  }

  void evaluate_if_small(Node& node) {
    if (node.types.size() != 1 || node.type().size() > kLargestSizeList || node.op == Op::Constant) return;
    if (node.op == Op::GetDimensionSize) {
      known_.emplace(node.result(),
                     Literal::splat_bits(node.type(), node.operands[0].shape()[node.attributes.integer("dimension")]));
      return;
    }
    std::vector<Literal> operands;
    for (Value operand : node.operands) {
      if (known(operand) == nullptr) return;
      operands.push_back(*known(operand));
    }
    if (is_foldable(node)) known_.emplace(node.result(), evaluate(node, operands)[0]);
  }

  Module& module_;
  std::unordered_map<Value, Literal, ValueHash> known_;
};

}  // namespace

bool has_dynamic_shapes(const Function& function) {
  bool found = !std::ranges::all_of(function.body.parameters, &Type::is_static, &Value::type);
  walk(function.body, [&](const Node& node) {
    found = found || has_size_operands(node) || !std::ranges::all_of(node.types, &Type::is_static);
    for (const Region& region : node.regions)
      found = found || !std::ranges::all_of(region.parameters, &Type::is_static, &Value::type);
  });
  return found;
}

void refine_shapes(Module& module, const std::vector<Attribute>& arguments) {
  Function& function = module.functions[0];
  if (!has_dynamic_shapes(function)) return;
  Refiner refiner(module);
  refiner.bind(function, arguments);
  refiner.refine(function.body);
  remove_dead_nodes(module);
}

}  // namespace canter
