#include "compiler/graph/legalize/decompose/decompose.h"
#include "compiler/graph/legalize/expr.h"

namespace canter {

using expr::Expr;

Values decompose_batch_norm(Builder& builder, const Node& node) {
  const Type& type = node.operands[0].type();
  const int64_t feature = node.attributes.integer("feature_index");
  Ints others = sequence(type.rank());
  std::erase(others, feature);
  double count = 1;
  for (int64_t dimension : others) count *= static_cast<double>(type.shape[dimension]);

  // Sums over a batch would overflow the narrow floats.
  const DType work = type.dtype == DType::F64 ? DType::F64 : DType::F32;
  const auto operand = [&](int i) { return Expr(builder, node.operands[i]).to(work); };
  const auto result = [&](Expr x) { return x.to(type.dtype).value(); };
  const auto spread = [&](Expr x) { return Expr(builder, builder.broadcast(x.value(), type.shape, {feature})); };
  const auto sum = [&](Expr x) {
    return Expr(builder, builder.reduce(Op::Add, x.value(), builder.splat(Type(work, {}), 0), others));
  };
  const auto deviation = [&](Expr variance) { return sqrt(variance + node.attributes.real("epsilon")); };
  const auto normalized = [&](Expr centered, Expr variance) {
    return result(centered / spread(deviation(variance)) * spread(operand(1)) + spread(operand(2)));
  };

  const Expr x = operand(0);
  if (node.op == Op::BatchNormInference) return {normalized(x - spread(operand(3)), operand(4))};
  if (node.op == Op::BatchNormTraining) {
    const Expr mean = sum(x) / count;
    const Expr centered = x - spread(mean);
    const Expr variance = sum(centered * centered) / count;
    return {normalized(centered, variance), result(mean), result(variance)};
  }
  const Expr sigma = deviation(operand(3));
  const Expr standard = (x - spread(operand(2))) / spread(sigma);
  const Expr gradient = operand(4);
  const Expr by_offset = sum(gradient);
  const Expr by_scale = sum(gradient * standard);
  const Expr by_x =
      spread(operand(1) / sigma) * (gradient - spread(by_offset / count) - standard * spread(by_scale / count));
  return {result(by_x), result(by_scale), result(by_offset)};
}

}  // namespace canter
