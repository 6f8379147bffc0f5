#include "compiler/kernel/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::kernel {
namespace {

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 29U);
}

template <typename T>
std::span<const T> keep(std::pmr::memory_resource& memory, std::span<const T> items) {
  if (items.empty()) return {};
  T* copy = static_cast<T*>(memory.allocate(items.size_bytes(), alignof(T)));
  std::uninitialized_copy(items.begin(), items.end(), copy);
  return {copy, items.size()};
}

void derive_range(ExprNode& node) {
  auto set = [&](int64_t lo, int64_t hi) { node.lo = lo, node.hi = hi; };
  switch (node.kind) {
    case Kind::Const: return set(node.imm, node.imm);
    case Kind::Var: return set(0, node.ints[0] - 1);
    case Kind::Lane: return set(0, node.imm - 1);
    case Kind::ToIndex: return set(node.ints[0], node.ints[1]);
    case Kind::FloorMod: return set(0, node.imm - 1);
    case Kind::FloorDiv: return set(floor_div(node.args[0]->lo, node.imm), floor_div(node.args[0]->hi, node.imm));
    case Kind::Min:
      return set(std::min(node.args[0]->lo, node.args[1]->lo), std::min(node.args[0]->hi, node.args[1]->hi));
    case Kind::Max:
      return set(std::max(node.args[0]->lo, node.args[1]->lo), std::max(node.args[0]->hi, node.args[1]->hi));
    case Kind::Sum:
      set(node.imm, node.imm);
      for (size_t i = 0; i < node.args.size(); ++i) {
        const int64_t a = node.ints[i] * node.args[i]->lo;
        const int64_t b = node.ints[i] * node.args[i]->hi;
        set(node.lo + std::min(a, b), node.hi + std::max(a, b));
      }
      return;
    default: expect(false, "an index is made of index ops");
  }
}

void derive(ExprNode& node) {
  for (Expr arg : node.args) {
    node.vars |= arg->vars;
    node.lanes = std::max(node.lanes, arg->lanes);
    node.pinned |= arg->pinned;
    node.reduces |= arg->reduces;
  }
  switch (node.kind) {
    case Kind::Var: node.vars.set(node.imm); break;
    case Kind::Lane: node.lanes = node.imm; break;
    case Kind::Placeholder:
      node.vars.set(node.ints[0]);
      node.lanes = node.ints[1];
      break;
    case Kind::Load:
    case Kind::LoadNibble: node.pinned |= node.ints[1] != 0; break;
    case Kind::Shuffle: node.lanes = node.ints.size(); break;
    case Kind::Fold: node.vars.reset(node.args[0]->imm); break;
    case Kind::Reduce:
      node.reduces = true;
      for (int64_t i = 0; i < node.ints[0]; ++i) node.vars.reset(node.args[i]->imm);
      break;
    case Kind::Result:
      if (node.args[0].is(Kind::Fold)) node.lanes = node.args[0]->imm;
      break;
    default: break;
  }
  if (node.type == Scalar::Index) derive_range(node);
}

}  // namespace

int bits_of(Scalar type) {
  constexpr std::array kBits = {1, 8, 16, 32, 64, 16, 16, 32, 64, 64};
  return kBits[static_cast<size_t>(type)];
}

Scalar integer_of(int bits) {
  if (bits == 1) return Scalar::Bool;
  if (bits <= 8) return Scalar::I8;
  if (bits == 16) return Scalar::I16;
  return bits == 32 ? Scalar::I32 : Scalar::I64;
}

double Expr::real() const {
  if (is_half(node_->type)) return decode_float(format_of(node_->type), static_cast<uint16_t>(node_->imm));
  if (node_->type == Scalar::F64) return std::bit_cast<double>(node_->imm);
  return std::bit_cast<float>(static_cast<int32_t>(node_->imm));
}

Expr Expr::like(double value) const {
  return is_floating(node_->type) ? pool().real(node_->type, value) : like_bits(static_cast<int64_t>(value));
}

Expr Expr::like_bits(int64_t value) const { return pool().constant(node_->type, value); }

Expr Pool::constant(Scalar type, int64_t bits) {
  const int unused = 64 - bits_of(type);
  const auto extended = static_cast<int64_t>(static_cast<uint64_t>(bits) << unused) >> unused;
  return intern(Kind::Const, type, {}, type == Scalar::Bool ? bits & 1 : extended);
}

Expr Pool::real(Scalar type, double value) {
  if (is_half(type)) return constant(type, static_cast<int64_t>(encode_float(format_of(type), value)));
  if (type == Scalar::F64) return constant(type, std::bit_cast<int64_t>(value));
  return constant(type, std::bit_cast<int32_t>(static_cast<float>(value)));
}

Expr Pool::var(int number, int64_t extent) {
  expect(number < kMaxVars, "a kernel has few loops");
  next_var_ = std::max(next_var_, number + 1);
  return intern(Kind::Var, Scalar::Index, {}, number, std::array{extent});
}

Expr Pool::lane(int lanes) { return lanes == 1 ? index(0) : intern(Kind::Lane, Scalar::Index, {}, lanes); }

Expr Pool::placeholder(Expr owner, int slot, Scalar type, int lanes) {
  return intern(Kind::Placeholder, type, {}, slot, std::array<int64_t, 2>{owner->imm, lanes});
}

Expr Pool::intern(Kind kind, Scalar type, std::span<const Expr> args, int64_t imm, std::span<const int64_t> ints) {
  uint64_t hash = mix(mix(1, static_cast<uint64_t>(kind) * 16 + static_cast<uint64_t>(type)), imm);
  for (Expr arg : args) hash = mix(hash, arg->hash);
  for (int64_t value : ints) hash = mix(hash, value);

  size_t slot = hash & (table_.size() - 1);
  for (; table_[slot] != nullptr; slot = (slot + 1) & (table_.size() - 1)) {
    const ExprNode& old = *table_[slot];
    if (old.hash == hash && old.kind == kind && old.type == type && old.imm == imm &&
        std::ranges::equal(old.args, args) && std::ranges::equal(old.ints, ints)) {
      return Expr(&old);
    }
  }
  auto* node = new (memory_.allocate(sizeof(ExprNode), alignof(ExprNode))) ExprNode{.kind = kind,
                                                                                    .type = type,
                                                                                    .id = count_++,
                                                                                    .imm = imm,
                                                                                    .args = keep(memory_, args),
                                                                                    .ints = keep(memory_, ints),
                                                                                    .hash = hash,
                                                                                    .pool = this};
  derive(*node);
  table_[slot] = node;
  if (count_ > table_.size() / 2) grow();
  return Expr(node);
}

void Pool::grow() {
  std::vector<const ExprNode*> larger(table_.size() * 4);
  for (const ExprNode* node : table_) {
    if (node == nullptr) continue;
    size_t slot = node->hash & (larger.size() - 1);
    while (larger[slot] != nullptr) slot = (slot + 1) & (larger.size() - 1);
    larger[slot] = node;
  }
  table_ = std::move(larger);
}

Expr load(int buffer, Scalar type, int64_t size, Expr index, bool written) {
  return make(Kind::Load, type, std::array{index}, buffer, std::array<int64_t, 2>{size, written ? 1 : 0});
}

Expr permute(Expr a, Expr b, const std::vector<int64_t>& lanes) {
  return make(Kind::Shuffle, a->type, std::array{a, b}, 0, lanes);
}

Expr with_prefetched_byte(Expr load, int buffer, Expr byte) {
  const LoadView view(load);
  return make(load->kind, load->type, std::array{view.index, byte}, view.buffer,
              std::array<int64_t, 3>{view.size, view.is_written ? 1 : 0, buffer});
}

Reduction::Reduction(Expr reduce) : op(static_cast<Kind>(reduce->imm)) {
  const auto var_count = static_cast<size_t>(reduce->ints[0]);
  const auto count = static_cast<size_t>(reduce->ints[1]);
  vars = reduce->args.first(var_count);
  inits = reduce->args.subspan(var_count, count);
  values = reduce->args.subspan(var_count + count, count);
  combined = reduce->args.subspan(var_count + 2 * count);
}

int64_t Reduction::points() const {
  int64_t count = 1;
  for (Expr var : vars) count *= var.extent();
  return count;
}

Expr reduce(Kind op, const Exprs& vars, const Exprs& inits, const Exprs& values, const Exprs& combined) {
  Exprs args;
  for (const Exprs* part : {&vars, &inits, &values, &combined}) args.insert(args.end(), part->begin(), part->end());
  const std::array counts = {static_cast<int64_t>(vars.size()), static_cast<int64_t>(inits.size())};
  return make(Kind::Reduce, inits[0]->type, args, static_cast<int64_t>(op), counts);
}

Exprs fold_results(Expr var, Expr count, int lanes, const Exprs& inits, const Exprs& nexts) {
  Exprs args = {var, count};
  for (const Exprs* part : {&inits, &nexts}) args.insert(args.end(), part->begin(), part->end());
  const Expr loop = make(Kind::Fold, inits[0]->type, args, lanes);
  Exprs results;
  for (size_t i = 0; i < inits.size(); ++i) results.push_back(result(loop, static_cast<int>(i), inits[i]->type));
  return results;
}

Expr identity_of(Kind op, Pool& pool, Scalar type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto lowest = static_cast<int64_t>(~uint64_t{0} << (bits_of(type) - 1));
  const bool real = is_real(type);
  switch (op) {
    case Kind::Add: return real ? pool.real(type, -0.0) : pool.constant(type, 0);
    case Kind::Mul: return real ? pool.real(type, 1) : pool.constant(type, 1);
    case Kind::Max: return real ? pool.real(type, -kInfinity) : pool.constant(type, lowest);
    case Kind::Min: return real ? pool.real(type, kInfinity) : pool.constant(type, ~lowest);
    case Kind::And:
    case Kind::UMin: return pool.constant(type, -1);
    default: return pool.constant(type, 0);
  }
}

}  // namespace canter::kernel
