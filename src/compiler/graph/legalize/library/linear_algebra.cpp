// Factorisations and solves. Tiny ones are unrolled, so that they fuse with their neighbours and into native loops.
#include <algorithm>
#include <cmath>

#include "abi/routines.h"
#include "compiler/graph/legalize/expr.h"
#include "compiler/graph/legalize/library/lowerings.h"

namespace canter::library {
namespace {

using expr::Expr;

constexpr int64_t kLargestUnrolled = 8;

std::string number_kind(Value x) { return is_complex(x.dtype()) ? "complex" : "real"; }

Value widened(Builder& builder, Value x) { return bit_width(x.dtype()) < 32 ? builder.convert(x, DType::F32) : x; }

Value conjugate(Builder& builder, Value x) { return is_complex(x.dtype()) ? builder.unary(Op::Conj, x) : x; }

Ints matrix_dimensions(Value x) { return {x.type().rank() - 2, x.type().rank() - 1}; }

Value transposed(Builder& builder, Value x) {
  Ints order = sequence(x.type().rank());
  std::swap(order[order.size() - 2], order.back());
  return builder.transpose(x, order);
}

Value row(Builder& builder, Value x, int64_t i) { return builder.slice_along(x, x.type().rank() - 2, i, i + 1); }

Value element(Builder& builder, Value x, int64_t i, int64_t j) {
  return builder.slice_along(row(builder, x, i), x.type().rank() - 1, j, j + 1);
}

Value spread(Builder& builder, Value x, const Ints& shape) {
  return builder.broadcast(x, shape, sequence(std::ssize(shape)));
}

Value unrolled_cholesky(Builder& builder, Value a) {
  const int64_t order = a.shape().back();
  const Value zero = builder.splat(element(builder, a, 0, 0).type(), 0);
  std::vector<Values> factor(order, Values(order, zero));
  Value definite = builder.splat(Type(DType::Bool, zero.shape()), 1);
  Values rows;
  for (int64_t i = 0; i < order; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      Expr rest(builder, element(builder, a, i, j));
      for (int64_t k = 0; k < j; ++k) rest = rest - Expr(builder, factor[i][k]) * Expr(builder, factor[j][k]);
      if (j == i) definite = (Expr(builder, definite) & (rest > 0)).value();
      factor[i][j] = (j == i ? sqrt(rest) : rest / Expr(builder, factor[j][j])).value();
    }
    rows.push_back(builder.concatenate(factor[i], a.type().rank() - 1));
  }
  return builder.select(spread(builder, definite, a.shape()), builder.concatenate(rows, a.type().rank() - 2),
                        builder.splat(a.type(), NAN));
}

Value unrolled_lower_solve(Builder& builder, Value a, Value b, bool unit_diagonal) {
  Values rows;
  for (int64_t i = 0; i < a.shape().back(); ++i) {
    Expr rest(builder, row(builder, b, i));
    const auto weight = [&](int64_t j) {
      return Expr(builder, spread(builder, element(builder, a, i, j), rest.value().shape()));
    };
    for (int64_t j = 0; j < i; ++j) rest = rest - weight(j) * Expr(builder, rows[j]);
    rows.push_back((unit_diagonal ? rest : rest / weight(i)).value());
  }
  return builder.concatenate(rows, b.type().rank() - 2);
}

Value lower_solve(Builder& builder, Value a, Value b, bool unit_diagonal) {
  if (a.shape().back() <= kLargestUnrolled && !is_complex(a.dtype())) {
    return unrolled_lower_solve(builder, a, b, unit_diagonal);
  }
  if (unit_diagonal) {
    const Type places(DType::I32, a.shape());
    const Value diagonal =
        builder.compare("EQ", builder.iota(places, places.rank() - 2), builder.iota(places, places.rank() - 1));
    a = builder.select(diagonal, builder.splat(a.type(), 1), a);
  }
  return call_routine(builder, routine_name::kLowerSolve, number_kind(a), {a, b}, {b.type()})[0];
}

// Checks a custom call on a matrix and the scales of its reflectors, which the verifier knows nothing of.
void check_reflectors(const Node& node, const Type& matrix, const Type& scales, bool all) {
  const bool fits = matrix.rank() >= 2 && (is_float(matrix.dtype) || is_complex(matrix.dtype)) &&
                    scales.dtype == matrix.dtype && scales.rank() == matrix.rank() - 1 &&
                    std::equal(scales.shape.begin(), scales.shape.end() - 1, matrix.shape.begin());
  const int64_t most = fits ? std::min(matrix.shape[matrix.rank() - 2], matrix.shape.back()) : 0;
  if (!fits || node.type() != matrix || scales.shape.back() > most || (all && scales.shape.back() != most)) {
    fail_at(node, ErrorKind::Invalid,
            fmt::format("{} cannot scale the reflectors of {}", to_string(scales), to_string(matrix)));
  }
}

}  // namespace

Value lower_cholesky(Builder& builder, const Node& node) {
  if (node.type().size() == 0) return node.operands[0];
  const auto oriented = [&](Value x) { return node.attributes.flag("lower") ? x : transposed(builder, x); };
  const Value a = oriented(widened(builder, node.operands[0]));
  const Value factor = a.shape().back() <= kLargestUnrolled && !is_complex(a.dtype())
                           ? unrolled_cholesky(builder, a)
                           : call_routine(builder, routine_name::kCholesky, number_kind(a), {a}, {a.type()})[0];
  return builder.convert(oriented(factor), node.type().dtype);
}

// Every form is L X = B once it has been transposed and reversed.
Value lower_triangular_solve(Builder& builder, const Node& node) {
  if (node.type().size() == 0) return node.operands[1];
  const std::string& transpose = node.attributes.text("transpose_a");
  const bool on_right = !node.attributes.flag("left_side");
  const bool flipped = (transpose != "NO_TRANSPOSE") != on_right;
  const bool upper = node.attributes.flag("lower") == flipped;
  Value a = widened(builder, node.operands[0]);
  Value b = widened(builder, node.operands[1]);
  const Ints rows = {matrix_dimensions(b)[0]};
  if (transpose == "ADJOINT") a = conjugate(builder, a);
  if (flipped) a = transposed(builder, a);
  if (on_right) b = transposed(builder, b);
  if (upper) {
    a = builder.reverse(a, matrix_dimensions(a));
    b = builder.reverse(b, rows);
  }
  Value x = lower_solve(builder, a, b, node.attributes.flag("unit_diagonal"));
  if (upper) x = builder.reverse(x, rows);
  return builder.convert(on_right ? transposed(builder, x) : x, node.type().dtype);
}

Values lower_qr(Builder& builder, const Node& node) {
  if (node.operands.size() != 1 || node.types.size() != 2) {
    fail_at(node, ErrorKind::Invalid, "Qr has one operand and two results");
  }
  check_reflectors(node, node.operands[0].type(), node.types[1], /*all=*/true);
  const Value a = widened(builder, node.operands[0]);
  Values results =
      call_routine(builder, routine_name::kQr, number_kind(a), {a}, {a.type(), Type(a.dtype(), node.types[1].shape)});
  for (Value& x : results) x = builder.convert(x, node.type().dtype);
  return results;
}

Value lower_reflector_product(Builder& builder, const Node& node) {
  if (node.operands.size() != 2 || node.types.size() != 1) {
    fail_at(node, ErrorKind::Invalid, "a product of reflectors has two operands and one result");
  }
  check_reflectors(node, node.operands[0].type(), node.operands[1].type(), /*all=*/false);
  const Value a = widened(builder, node.operands[0]);
  const Values operands = {a, widened(builder, node.operands[1])};
  return builder.convert(
      call_routine(builder, routine_name::kReflectorProduct, number_kind(a), operands, {a.type()})[0],
      node.type().dtype);
}

}  // namespace canter::library
