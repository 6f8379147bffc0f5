#include "compiler/cpu/gathers.h"

#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Linear;

constexpr int64_t kMostVectors = 4;

// Each lane takes its own column of one of a few rows.
Expr choose_row(Expr load) {
  for (const Linear::Term& term : Linear(load[0]).terms) {
    const Expr row = term.atom;
    const Expr columns = load[0] - row * term.factor;
    if (row->lanes == 1 || row->hi - row->lo >= kMostVectors || stride_of_lanes(columns) != 1) continue;
    Expr chosen = load_at(load, columns + row->lo * term.factor);
    for (int64_t next = row->lo + 1; next <= row->hi; ++next)
      chosen = select(in_range(row - next, 1), load_at(load, columns + next * term.factor), chosen);
    return chosen;
  }
  return {};
}

// All lanes take their elements from one short run, which is permuted in registers.
Expr look_up_in_run(Expr load, const Target& target) {
  const int bits = bits_of(load->type);
  const int lanes = load->lanes;
  const bool has_permute = target.cpu.has_avx512 ? bits >= 32 : target.cpu.has_avx2 && bits == 32;
  if (!has_permute || load->type == Scalar::Index || lanes * bits != target.cpu.vector_bytes * 8) return {};

  Linear common(load[0]);
  const Expr varying = common.extract([](const Linear::Term& term) { return term.atom->lanes > 1; }).build();
  const int64_t length = varying->hi - varying->lo + 1;
  if (length > kMostVectors * lanes) return {};

  const Expr start = common.build() + varying->lo + load.pool().lane(lanes);
  const Expr key = from_index(varying - varying->lo, kernel::integer_of(bits));
  const Scalar real = bits == 32 ? Scalar::F32 : Scalar::F64;
  Expr chosen;
  for (int64_t first = 0; first < length; first += lanes) {
    const Expr part = make(Kind::Lookup, real, {bitcast(load_at(load, start + first), real), key});
    chosen = chosen ? select(key < key.like_bits(first), chosen, part) : part;
  }
  return bitcast(chosen, load->type);
}

}  // namespace

Expr load_at(Expr load, Expr index) {
  Exprs args(load->args.begin(), load->args.end());
  args[0] = index;
  return with_arguments(load, args);
}

Expr without_gather(Expr load, const Target& target) {
  if (const Expr chosen = choose_row(load)) return chosen;
  if (const Expr found = look_up_in_run(load, target)) return found;
  return load;
}

}  // namespace canter::cpu
