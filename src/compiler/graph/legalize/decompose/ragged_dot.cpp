// A ragged product as a grouped GEMM, in which a row meets only its own group's matrix. A row is a place along the
// ragged dimension.
//
//   for each group, of each list of group sizes:
//     for each tile of the group's rows:   // None if it is empty. The last is masked, since a tile's size is static.
//       result[rows] = lhs[rows] . rhs[group]     // Or, if the ragged dimension is contracted:
//       result[group] += lhs[rows] . rhs[rows]
#include <cmath>

#include "compiler/graph/legalize/decompose/contractions.h"
#include "compiler/graph/legalize/decompose/decompose.h"
#include "compiler/graph/legalize/expr.h"

namespace canter {
namespace {

using expr::Expr;

constexpr int64_t kMostSteps = int64_t{1} << 30;  // Of rows or groups, so that the sum of two indices is an i32.

// A tile costs its rows and one pass over a group's matrix, and a group wastes half a tile on average. The square root
// is the size at which the sum of the two is least.
int64_t tile_rows(int64_t rows, int64_t groups) {
  constexpr double kPassInRows = 32;  // That pass takes as long as multiplying this many rows; measured on a Zen 3.
  constexpr int64_t kMultiple = 8;
  const double group_rows = static_cast<double>(rows) / static_cast<double>(groups);
  if (group_rows <= kMultiple) return static_cast<int64_t>(std::ceil(group_rows));
  const double best = std::min(std::sqrt(2 * kPassInRows * group_rows), group_rows);
  return std::min(std::lround(best / kMultiple) * kMultiple, rows);
}

// A part of a tensor at a place that is known only when the program runs. It starts as the whole.
class Block {
 public:
  Block(Builder& builder, Value whole)
      : builder_(builder),
        whole_(whole),
        corner_(whole.shape().size(), builder.splat(Type(DType::I32, {}), 0)),
        shape_(whole.shape()) {}

  void narrow(int64_t dimension, Expr start, int64_t size) {
    corner_[dimension] = start.value();
    shape_[dimension] = size;
  }
  Value read() const { return builder_.dynamic_slice(whole_, corner_, shape_); }
  Value write(Value part) const { return builder_.dynamic_update_slice(whole_, part, corner_); }

 private:
  Builder& builder_;
  Value whole_;
  Values corner_;
  Ints shape_;
};

// Runs `body(builder, row, carry)` for row = begin, begin + step... below `end`, and returns the last carry.
Value strided_loop(Builder& builder, Expr begin, Expr end, int64_t step, Value carry,
                   const std::function<Value(Builder&, Expr, Value)>& body) {
  const Values operands = {begin.value(), carry};
  const std::vector<Type> types = types_of(operands);
  std::vector<Region> regions;
  regions.push_back(builder.region(
      types, [&](Builder& inner, const Values& state) { return Values{inner.compare("LT", state[0], end.value())}; }));
  regions.push_back(builder.region(types, [&](Builder& inner, const Values& state) {
    const Expr row(inner, state[0]);
    return Values{(row + static_cast<double>(step)).value(), body(inner, row, state[1])};
  }));
  return builder.node(Op::While, operands, types, {}, std::move(regions))->results()[1];
}

class RaggedDot {
 public:
  explicit RaggedDot(const Node& node)
      : node_(node),
        lhs_{node.operands[0], ints("lhs_batching_dimensions"), ints("lhs_contracting_dimensions")},
        rhs_{node.operands[1], ints("rhs_batching_dimensions"), ints("rhs_contracting_dimensions")},
        sizes_(node.operands[2]),
        ragged_(ints("lhs_ragged_dimensions")[0]),
        contracts_(contains(lhs_.contracting, ragged_)),
        rows_(lhs_.value.shape()[ragged_]),
        groups_(sizes_.shape().back()) {}

  Value build(Builder& builder) const {
    const DType dtype = node_.type().dtype;
    if (contains(lhs_.batching, ragged_)) return dot(builder, lhs_, rhs_, dtype);
    const int64_t trips = sizes_.type().size();
    if (trips == 0 || lhs_.value.type().size() == 0 || node_.type().size() == 0) return builder.splat(node_.type(), 0);
    if (std::max(trips, rows_) >= kMostSteps) {
      fail_at(node_, ErrorKind::Exhausted,
              fmt::format("it has {} rows in {} groups, and each must be under {}", rows_, trips, kMostSteps));
    }

    const bool sums_narrow_floats = contracts_ && is_float(dtype) && byte_width(dtype) < 4;
    const Value zeros = builder.splat(Type(sums_narrow_floats ? DType::F32 : dtype, node_.type().shape), 0);
    const Value sizes = builder.reshape(clamped_sizes(builder), {trips});
    const Value first_row = builder.splat(Type(DType::I32, {}), 0);
    const Values last =
        builder.for_loop(trips, {first_row, zeros}, [&](Builder& body, Value trip, const Values& state) {
          const Expr size(body, body.reshape(body.dynamic_slice(sizes, {trip}, {1}), {}));
          const Expr group = expr::apply(Op::Remainder, Expr(body, trip), static_cast<double>(groups_));
          const Expr begin = select(group == 0, 0, Expr(body, state[0]));
          const Expr end = min(begin + size, static_cast<double>(rows_));
          const Value result = strided_loop(body, begin, end, tile_rows(rows_, groups_), state[1],
                                            [&](Builder& inner, Expr row, Value so_far) {
                                              return add_tile(inner, {inner, trip}, row, end.value(), so_far);
                                            });
          return Values{end.value(), result};
        });
    return builder.convert(last[1], dtype);
  }

 private:
  const Ints& ints(std::string_view name) const { return node_.attributes.ints(name); }

  // As i32, from 0 to the number of rows.
  Value clamped_sizes(Builder& builder) const {
    Expr sizes(builder, sizes_);
    if (byte_width(sizes.dtype()) < 4) sizes = sizes.to(DType::I32);
    return min(max(sizes, 0), static_cast<double>(rows_)).to(DType::I32).value();
  }

  // Adds the share of the rows from `row` on, as far as a tile or `end`, to the result.
  Value add_tile(Builder& builder, Expr trip, Expr row, Value end, Value result) const {
    Block lhs(builder, lhs_.value);
    Block rhs(builder, rhs_.value);
    Block target(builder, result);
    // Narrows a dimension of lhs, and those of rhs and the result that go with it.
    const auto narrow = [&](int64_t dimension, Expr start, int64_t size) {
      lhs.narrow(dimension, start, size);
      if (const auto paired = rhs_dimension(dimension)) rhs.narrow(*paired, start, size);
      if (!contains(lhs_.contracting, dimension)) target.narrow(result_dimension(dimension), start, size);
    };

    // The leading dimensions of the group sizes stand for those of lhs that come before the ragged one.
    const Ints outer = concatenated(lhs_.batching, contracts_ ? lhs_.contracting : lhs_.free());
    Expr rest = trip;
    for (int64_t i = sizes_.type().rank() - 1; i >= 0; --i) {
      const auto size = static_cast<double>(sizes_.shape()[i]);
      const Expr index = expr::apply(Op::Remainder, rest, size);
      rest = rest / size;
      if (i < sizes_.type().rank() - 1) {
        narrow(outer[i], index, 1);
      } else if (contracts_) {
        target.narrow(0, index, 1);
      } else {
        rhs.narrow(ints("rhs_group_dimensions")[0], index, 1);
      }
    }

    const int64_t tile = tile_rows(rows_, groups_);
    const Expr start = min(row, static_cast<double>(rows_ - tile));
    narrow(ragged_, start, tile);
    const auto spread = [&](Value scalar) { return Expr(builder, builder.broadcast(scalar, {tile}, {})); };
    const Expr places = Expr(builder, builder.iota(Type(DType::I32, {tile}), 0)) + spread(start.value());
    const Value is_own = ((places >= spread(row.value())) & (places < spread(end))).value();
    const auto own_rows = [&](Value x, int64_t dimension, Value otherwise) {
      return builder.select(builder.broadcast(is_own, x.shape(), {dimension}), x, otherwise);
    };

    Factor left = {lhs.read(), lhs_.batching, lhs_.contracting};
    Factor right = {rhs.read(), rhs_.batching, rhs_.contracting};
    if (contracts_) {  // Both are masked, or another group's infinity would meet a zero.
      left.value = own_rows(left.value, ragged_, builder.splat(left.value.type(), 0));
      right.value = own_rows(right.value, rhs_dimension(ragged_).value_or(0), builder.splat(right.value.type(), 0));
    }
    const Value before = target.read();
    const Value product = builder.reshape(dot(builder, left, right, result.dtype()), before.shape());
    return target.write(contracts_ ? builder.binary(Op::Add, before, product)
                                   : own_rows(product, result_dimension(ragged_), before));
  }

  std::optional<int64_t> rhs_dimension(int64_t of_lhs) const {
    const Ints paired = concatenated(lhs_.batching, lhs_.contracting);
    if (!contains(paired, of_lhs)) return std::nullopt;
    return concatenated(rhs_.batching, rhs_.contracting)[position(paired, of_lhs)];
  }

  int64_t result_dimension(int64_t of_lhs) const {
    return position(concatenated(lhs_.batching, lhs_.free()), of_lhs) + (contracts_ ? 1 : 0);
  }

  const Node& node_;
  Factor lhs_, rhs_;
  Value sizes_;
  int64_t ragged_;
  bool contracts_;
  int64_t rows_, groups_;
};

}  // namespace

Value decompose_ragged_dot(Builder& builder, const Node& node) { return RaggedDot(node).build(builder); }

}  // namespace canter
