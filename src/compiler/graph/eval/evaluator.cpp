#include "compiler/graph/eval/evaluator.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/graph/eval/scalar.h"
#include "compiler/graph/eval/tensor.h"

namespace canter::eval {
namespace {

Tensor to_tensor(const Literal& literal) {
  const Type& type = literal.type();
  if (is_complex(type.dtype) || type.dtype == DType::Token) {
    fail(ErrorKind::Unsupported, "the evaluator works on real element types, not on {}", to_string(type));
  }
  Tensor tensor(type);
  for (int64_t i = 0; i < std::ssize(tensor.elements); ++i) tensor.elements[i] = truncate(type.dtype, literal.bits(i));
  return tensor;
}

Literal to_literal(const Tensor& tensor) {
  std::vector<std::byte> bytes;
  bytes.reserve(tensor.elements.size() * byte_width(tensor.dtype));
  for (const Bits bits : tensor.elements) append_element(bytes, tensor.dtype, bits);
  return {Type(tensor.dtype, tensor.shape), std::move(bytes)};
}

std::vector<Tensor> to_tensors(const std::vector<Literal>& literals) {
  std::vector<Tensor> tensors(literals.size());
  std::ranges::transform(literals, tensors.begin(), to_tensor);
  return tensors;
}

std::vector<Literal> to_literals(const std::vector<Tensor>& tensors) {
  std::vector<Literal> literals(tensors.size());
  std::ranges::transform(tensors, literals.begin(), to_literal);
  return literals;
}

std::vector<Tensor> copies(const Operands& operands) {
  std::vector<Tensor> tensors;
  for (const Tensor* operand : operands) tensors.push_back(*operand);
  return tensors;
}

Tensor elementwise(const Node& node, const Operands& operands) {
  if (node.op == Op::BitcastConvert && bit_width(operands[0]->dtype) != bit_width(node.type().dtype)) {
    fail_at(node, ErrorKind::Unsupported, "the evaluator knows only bitcasts that keep the width");
  }
  Tensor result(node.type());
  std::array<Bits, 3> arguments{};
  for (size_t at = 0; at < result.elements.size(); ++at) {
    for (size_t i = 0; i < operands.size(); ++i)
      arguments[i] = operands[i]->elements[operands[i]->shape.empty() ? 0 : at];
    result.elements[at] = apply_elementwise(node, arguments);
  }
  return result;
}

class Evaluator {
 public:
  explicit Evaluator(CustomCallHandler custom_call = {}) : custom_call_(std::move(custom_call)) {}

  std::vector<Tensor> run(const Region& region, std::vector<Tensor> arguments) {
    expect(arguments.size() == region.parameters.size(), "a region gets one argument for each parameter");
    for (size_t i = 0; i < arguments.size(); ++i) {
      std::vector<Tensor>& slot = values_[region.parameters[i].node];
      slot.resize(1);
      slot[0] = std::move(arguments[i]);
    }
    for (const Node* node : region.nodes) values_[node] = run(*node, look_up(node->operands));
    return copies(look_up(region.results));
  }

  std::vector<Tensor> run(const Node& node, const Operands& operands) {
    const ScalarCall call = [this](const Region& region, const std::vector<Bits>& arguments) {
      return run_on_scalars(region, arguments);
    };
    if (!is_core(node.op)) fail_at(node, ErrorKind::Unsupported, "the evaluator knows only the core ops");
    if (info(node.op).kind == OpKind::Elementwise) return {elementwise(node, operands)};
    switch (node.op) {
      case Op::Constant: return {to_tensor(node.attributes.literal("value"))};
      case Op::Undefined: return {Tensor(node.type())};
      case Op::Iota: {
        const int64_t dimension = node.attributes.integer("iota_dimension");
        return {generate(node.type(),
                         [&](const Ints& index) { return convert(DType::I64, node.type().dtype, index[dimension]); })};
      }
      case Op::Scatter: return evaluate_scatter(node, operands, call);
      case Op::Reduce:
      case Op::ReduceWindow:
      case Op::Scan:
      case Op::SelectAndScatter:
      case Op::DotGeneral:
      case Op::Scores:
      case Op::Attention:
      case Op::Convolution: return evaluate_reduction(node, operands, call);
      case Op::While: {
        std::vector<Tensor> state = copies(operands);
        while (run(node.regions[0], state)[0].elements[0] != 0) state = run(node.regions[1], std::move(state));
        return state;
      }
      case Op::Case: return run(node.regions[std::min<Bits>(operands[0]->elements[0], node.regions.size() - 1)], {});
      case Op::CustomCall:
        if (!custom_call_) fail_at(node, ErrorKind::Unsupported, "the evaluator was given no handler for this call");
        return to_tensors(custom_call_(node, to_literals(copies(operands))));
      default: return {evaluate_movement(node, operands)};
    }
  }

 private:
  Operands look_up(const Values& values) {
    Operands tensors;
    for (const Value value : values) {
      if (!values_.contains(value.node)) {
        expect(value.node->op == Op::Constant, "an evaluated region uses only constants from outside");
        values_[value.node] = run(*value.node, {});
      }
      tensors.push_back(&values_[value.node][value.index]);
    }
    return tensors;
  }

  std::vector<Bits> run_on_scalars(const Region& region, const std::vector<Bits>& arguments) {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < arguments.size(); ++i) tensors.emplace_back(region.parameters[i].type(), arguments[i]);
    std::vector<Bits> results;
    for (const Tensor& result : run(region, std::move(tensors))) results.push_back(result.elements[0]);
    return results;
  }

  CustomCallHandler custom_call_;
  std::unordered_map<const Node*, std::vector<Tensor>> values_;
};

}  // namespace
}  // namespace canter::eval

namespace canter {

std::vector<Literal> evaluate(const Node& node, const std::vector<Literal>& operands) {
  const std::vector<eval::Tensor> tensors = eval::to_tensors(operands);
  eval::Operands pointers;
  for (const eval::Tensor& tensor : tensors) pointers.push_back(&tensor);
  return eval::to_literals(eval::Evaluator().run(node, pointers));
}

std::vector<Literal> evaluate(const Function& function, const std::vector<Literal>& arguments,
                              const CustomCallHandler& custom_call) {
  return eval::to_literals(eval::Evaluator(custom_call).run(function.body, eval::to_tensors(arguments)));
}

}  // namespace canter
