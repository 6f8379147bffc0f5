// One walk, in order: each node is built again on the padded forms of its operands.
#include "compiler/graph/pad/pad.h"

#include "compiler/graph/ir/dynamic_ops.h"
#include "compiler/graph/ir/lengths.h"
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

void check_assertion(Padder& padder) {
  const auto number = [&](size_t operand) {
    const Sizes sizes = padder.sizes(operand);
    if (sizes.size() != 1 || !padder.old.types.empty()) fail_at(padder.old, ErrorKind::Invalid, "it is malformed");
    return sizes[0];
  };
  Requirement requirement = {number(0), padder.old.attributes.text("error_message")};
  for (size_t i = 1; i < padder.old.operands.size(); ++i) requirement.values.push_back(number(i));
  padder.require(std::move(requirement));
}

class Walk {
 public:
  explicit Walk(Module& module) : module_(module) {}

  Signature run(const std::vector<Argument>& arguments) {
    Function& function = module_.functions[0];
    Region body;
    state_.table = module_.new_node(Op::Parameter)->result();
    state_.table.node->types = {Type(DType::I32, {kMaxElements})};  // Until its length is known.
    const std::vector<Attributes> attributes = std::exchange(function.parameter_attributes, {});
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value old = function.body.parameters[i];
      if (const std::optional<Size>& value = arguments[i].value) {
        Padder padder(module_, body, state_, *old.node);
        state_.padded[old] = {padder.convert(padder.value_of(*value), old.dtype()), {}};
        if (bit_width(old.dtype()) >= 32) state_.known[old] = {*value};
      } else {
        add_parameter(body, old, {arguments[i].shape.begin(), arguments[i].shape.end()});
        function.parameter_attributes.push_back(attributes[i]);
      }
    }
    body.parameters.push_back(state_.table);
    for (const Padded& result : pad_nodes(function.body, body)) {
      function.result_attributes[body.results.size()].set(kLengths, state_.lengths_of(result.dims));
      body.results.push_back(result.value);
      state_.signature.results.push_back(result.dims);
    }
    if (state_.signature.table.empty()) state_.entry_of(0);
    state_.table.node->types[0].shape = {std::ssize(state_.signature.table)};
    Ints extents;
    for (const Size& size : state_.signature.table) extents.push_back(extent_of(size));
    function.parameter_attributes.emplace_back().set(kLengthTable, extents);
    function.body = std::move(body);
    remove_dead_nodes(module_);
    return std::move(state_.signature);
  }

 private:
  void add_parameter(Region& region, Value old, const Dims& dims) {
    Type type = old.type().with_shape(extents_of(dims));
    type.bounds = nullptr;
    check_size(type);
    state_.padded[old] = {Builder(module_, region, old.node->location).parameter(type), dims};
  }

  // Returns the results of `source`.
  Paddeds pad_nodes(const Region& source, Region& target) {
    for (Node* node : source.nodes) {
      if (std::optional<Sizes> sizes = evaluate_sizes(state_, *node)) state_.known[node->result()] = std::move(*sizes);
      Padder padder(module_, target, state_, *node);
      const Paddeds results = pad_node(padder);
      const bool multiplies = node->op == Op::DotGeneral || node->op == Op::Convolution || node->op == Op::DynamicConv;
      const bool is_costly = multiplies || node->op == Op::While || std::ranges::any_of(node->operands, [&](Value x) {
                               return state_.padded.at(x).is_costly;
                             });
      for (const Value result : node->results()) {
        state_.padded[result] = {results.at(result.index).value, results[result.index].dims, is_costly};
      }
    }
    Paddeds results;
    for (const Value result : source.results) results.push_back(state_.padded.at(result));
    return results;
  }

  // Pads a region for parameters of these dimensions. Its results get `layouts`, which it sets if there are none yet.
  Region pad_region(Node& owner, const Region& source, const std::vector<Dims>& parameters,
                    std::vector<Dims>& layouts) {
    Region region;
    for (size_t i = 0; i < source.parameters.size(); ++i) add_parameter(region, source.parameters[i], parameters[i]);
    const size_t replaced_outside = state_.replaced.size();
    for (const Padded& result : pad_nodes(source, region)) {
      const size_t i = region.results.size();
      if (i == layouts.size()) layouts.push_back(layouts_of(result.dims));
      region.results.push_back(Padder(module_, region, state_, owner).conform(result, layouts[i]).value);
    }
    for (; state_.replaced.size() > replaced_outside; state_.replaced.pop_back()) {
      state_.padded[state_.replaced.back().first] = state_.replaced.back().second;
    }
    return region;
  }

  Paddeds pad_loop(Padder& padder) {
    Node& node = padder.old;
    const Paddeds carries = padder.operands(0, node.operands.size());
    std::vector<Dims> layouts;
    for (size_t i = 0; i < carries.size(); ++i) {
      layouts.push_back(layouts_of(carries[i].dims));
      // Exporters carry the sizes through a loop unchanged.
      if (node.regions[1].results[i] != node.regions[1].parameters[i] || !state_.known.contains(node.operands[i])) {
        continue;
      }
      const Sizes sizes = state_.known.at(node.operands[i]);
      for (const Region& region : node.regions) state_.known[region.parameters[i]] = sizes;
      state_.known[node.result(static_cast<int>(i))] = sizes;
    }
    std::vector<Dims> condition;
    node.regions = {pad_region(node, node.regions[0], layouts, condition),
                    pad_region(node, node.regions[1], layouts, layouts)};
    return padder.again(carries, layouts);
  }

  Paddeds pad_branches(Padder& padder) {
    std::vector<Dims> layouts;
    for (Region& region : padder.old.regions) region = pad_region(padder.old, region, {}, layouts);
    return padder.again({padder.operand(0)}, layouts);
  }

  // The regions of reductions and the like have static shapes, but may use values from outside.
  void pad_scalar_regions(Padder& padder) {
    for (Region& region : padder.old.regions) {
      std::vector<Dims> parameters;
      for (const Value parameter : region.parameters) {
        if (!parameter.type().is_static()) padder.refuse("the size of its region's parameter");
        parameters.push_back(dims_of(parameter.shape()));
      }
      std::vector<Dims> results;
      region = pad_region(padder.old, region, parameters, results);
    }
  }

  static Paddeds keep(Padder& padder) {
    const Paddeds inputs = padder.operands(0, padder.old.operands.size());
    Node twin = padder.old;
    for (size_t i = 0; i < inputs.size(); ++i) twin.operands[i] = inputs[i].value;
    std::vector<Dims> results;
    for (const Type& type : check_node(twin)) {
      if (!type.is_static()) padder.refuse("the size of its result");
      results.push_back(dims_of(type.shape));
    }
    return padder.again(inputs, results);
  }

  // For the ops that hand on their operands.
  static Paddeds pass_through(Padder& padder) {
    const Paddeds inputs = padder.operands(0, padder.old.operands.size());
    std::vector<Dims> results;
    for (const Padded& x : inputs) results.push_back(x.dims);
    return padder.again(inputs, results);
  }

  static std::optional<Paddeds> pad_custom_call(Padder& padder) {
    const std::string target = padder.old.attributes.text("call_target_name");
    if (target == "stablehlo.dynamic_reduce_window") return pad_reduce_window(padder);
    if (target == "stablehlo.dynamic_top_k") return pad_top_k(padder);
    if (target == "Sharding" && padder.old.operands.size() == padder.old.types.size()) return pass_through(padder);
    if (target == "shape_assertion") {
      check_assertion(padder);
      return Paddeds();
    }
    if (target.starts_with("stablehlo.") || padder.old.attributes.find("indices_of_shape_operands") != nullptr) {
      padder.refuse(fmt::format("a size of a call to {}", target));
    }
    return std::nullopt;
  }

  Paddeds pad_node(Padder& padder) {
    using enum Op;
    const Node& node = padder.old;
    if (node.op == While) return pad_loop(padder);
    if (node.op == Case || node.op == If) return pad_branches(padder);
    pad_scalar_regions(padder);
    switch (node.op) {
      case GetDimensionSize: {
        const Dim dim = padder.operand(0).dims[node.attributes.integer("dimension")];
        return {{padder.value_of(dim.size()), {}}};
      }
      case DynamicIota: return {pad_iota(padder)};
      case BroadcastInDim:
      case DynamicBroadcastInDim: return {pad_broadcast(padder)};
      case DynamicReshape: return {pad_reshape(padder)};
      case RealDynamicSlice:
      case SetDimensionSize: return {pad_slice(padder)};
      case DynamicPad: return {pad_pad(padder)};
      case DynamicGather: return {pad_gather(padder)};
      case DynamicConv: return {pad_convolution(padder)};
      case CustomCall:
        if (std::optional<Paddeds> results = pad_custom_call(padder)) return *results;
        break;
      default: break;
    }
    const auto is_static = [&](Value operand) { return state_.padded.at(operand).is_static(); };
    const bool has_open_size = node.op == Reshape && !node.type().is_static();
    if (std::ranges::all_of(node.operands, is_static) && !has_open_size) return keep(padder);
    switch (node.op) {
      case Clamp:
      case Map:
      case ConstantLike: return {pad_elementwise(padder)};
      case Reshape: return {pad_reshape(padder)};
      case Transpose: return {pad_transpose(padder)};
      case Reverse: return {pad_reverse(padder)};
      case Slice: return {pad_slice(padder)};
      case Concatenate: return {pad_concatenate(padder)};
      case Pad: return {pad_pad(padder)};
      case DynamicSlice: return {pad_dynamic_slice(padder)};
      case DynamicUpdateSlice: return {pad_dynamic_update_slice(padder)};
      case Gather: return {pad_gather(padder)};
      case Scatter: return pad_scatter(padder);
      case Reduce: return pad_reduce(padder);
      case ReduceWindow: return pad_reduce_window(padder);
      case DotGeneral: return {pad_dot(padder)};
      case Convolution: return {pad_convolution(padder)};
      case Sort: return pad_sort(padder);
      case TopK: return pad_top_k(padder);
      case Cholesky:
      case Fft:
      case TriangularSolve: return pad_batched(padder);
      case OptimizationBarrier: return pass_through(padder);
      default: break;
    }
    if (info(node.op).kind != OpKind::Elementwise || node.op == Broadcasting) padder.refuse("the size of an operand");
    return {pad_elementwise(padder)};
  }

  Module& module_;
  State state_;
};

}  // namespace

Signature pad_to_bounds(Module& module, const std::vector<Argument>& arguments) { return Walk(module).run(arguments); }

}  // namespace canter::pad
