#include "compiler/emit/machine/addressing.h"

#include <bit>

namespace canter::cpu {
namespace {

constexpr int64_t kNearElements = 64;  // Past the ends of a buffer. Few loads are that close to one.

}  // namespace

// The factor is too large by at most 1 / 2^shift, and x times that is less than 1 / divisor.
Reciprocal::Reciprocal(int64_t divisor, int64_t most)
    : shift(std::bit_width(static_cast<uint64_t>(most * divisor))), factor((int64_t{1} << shift) / divisor + 1) {}

Expr nested_sum(kernel::Linear outer, kernel::Linear inner) {
  inner.constant = std::exchange(outer.constant, 0);
  inner.terms.push_back({outer.build(), 1});
  Exprs atoms;
  std::vector<int64_t> factors;
  for (const auto [atom, factor] : inner.terms) {
    atoms.push_back(atom);
    factors.push_back(factor);
  }
  return inner.pool->intern(Kind::Sum, Scalar::Index, atoms, inner.constant, factors);
}

Access::Access(Expr load) {
  const LoadView view(load);
  const int lanes = load->lanes;
  if (stride_of_lanes(view.index) != 1) {
    index = kernel::clamp_index(view.index, 0, view.size - 1);
    form = index->lanes > 1 ? Form::Gather : Form::Element;
    return;
  }
  index = view.index - load.pool().lane(lanes);
  inside = in_range(view.index, view.size);
  if (inside.is_constant(1)) return;
  if (inside->lanes == 1 && view.size >= lanes) {  // The lanes are inside or outside together.
    index = kernel::clamp_index(index, 0, view.size - lanes);
    return;
  }
  form = Form::Masked;
  if (index->lo < -kNearElements || index->hi > view.size + kNearElements)
    is_near = in_range(index + (lanes - 1), view.size + lanes - 1);
}

}  // namespace canter::cpu
