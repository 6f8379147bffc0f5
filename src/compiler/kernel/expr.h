// The expressions of the kernel IR. They are immutable, simplified as they are made, and interned: two expressions
// of one pool are equal exactly if their handles are.
#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

namespace canter::kernel {

// Integers have no sign; their ops do. Index is an integer that never overflows and whose range is known.
// F16 and BF16 are moved, cast to and from F32, and multiplied by WideMul. All other arithmetic on them is done in F32.
enum class Scalar : uint8_t { Bool, I8, I16, I32, I64, F16, BF16, F32, F64, Index };

int bits_of(Scalar type);
inline int bytes_of(Scalar type) { return (bits_of(type) + 7) / 8; }
inline bool is_real(Scalar type) { return type == Scalar::F32 || type == Scalar::F64; }
inline bool is_half(Scalar type) { return type == Scalar::F16 || type == Scalar::BF16; }
inline bool is_floating(Scalar type) { return is_real(type) || is_half(type); }
Scalar integer_of(int bits);

// clang-format off
enum class Kind : uint8_t {
  Const,        // imm: the integer, sign-extended (0 or 1 for Bool), or the float's bits.
  Var,          // imm: its number. It runs over [0, extent).
  Lane,         // The vector 0, 1, ... lanes - 1. Whatever depends on it is a vector.
  Placeholder,  // Slot imm of the Reduce or Fold that binds variable ints[0].

  Sum,          // imm + the sum of ints[i] * args[i].
  FloorDiv, FloorMod,  // args[0] by imm.
  InRange,      // 0 <= args[0] < imm.
  ToIndex,      // A signed integer that is known to lie in [ints[0], ints[1]].
  FromIndex,

  // Integer division by 0, or by -1 if signed, gives some value. Shifts are by less than the width. Float Min and
  // Max keep NaN.
  Add, Sub, Mul, Div, UDiv, Rem, URem, Min, Max, UMin, UMax, And, Or, Xor, Shl, Shr, Sar,
  // The product of two I8s or I16s as an I32, or of two halves as an F32. A subnormal BF16 may count as zero.
  // imm: the I8s that have no sign, as kUnsignedFirst and kUnsignedSecond.
  WideMul,
  // Of two I32s that each hold two 16-bit numbers, or four bytes: the sum of the WideMuls of those in the same places,
  // plus args[2] if there is one.
  MulPairs, MulQuads,
  // Of three vectors of four lanes, as 2 x 2 matrices: args[2] plus the product of args[0] and the transpose of args[1],
  // where words multiply as in MulPairs for an F32, and otherwise as in MulQuads.
  MulMatrices,
  // The sum over pairs of I32s, each of four bytes, of the bytes' products. The first's have no sign and imm bits;
  // the second's have a sign, and are not -128. On a GPU, imm may be 0: then all are any bytes with a sign.
  SumQuads,
  Pack,         // The I32 that holds two 16-bit or four 8-bit values, the first in its lowest bits. For GPUs.
  Neg, Abs, Sqrt, Floor, Ceil, Trunc, RoundEven, Popcnt, Clz,
  MulAdd,       // args[0] * args[1] + args[2], rounded once where the target can.
  Scale,        // args[0] * 2^args[1].
  Eq, Ne, Lt, Le, ULt, ULe, Select,
  Cast, UCast,  // Integers are read, or written, as signed and as unsigned. Floats must fit.
  Bitcast,
  Math,         // The MathFunction imm.
  Library,      // The same from the C library, of args[2...], where args[0] holds; elsewhere args[1].

  Load,         // See LoadView.
  LoadNibble,   // The same for 4-bit elements, zero-extended to I32.

  Reduce,       // See Reduction.
  Scan,         // args[0] combined with args[1] by the Kind imm, where args[0] is the previous iteration's result.
  Fold,         // A loop: its variable, its count, n first values, n next ones from placeholders of imm lanes.
  Result,       // Result imm of a Reduce or Fold.
  Table,        // Element args[0] of the constants `ints`.
  Lookup,       // The lanes of the vector args[0] that the low bits of args[1] name.
  Shuffle,      // Lanes `ints` of args[0] followed by args[1]. One lane makes a scalar.
};
// clang-format on

constexpr int kUnsignedFirst = 1, kUnsignedSecond = 2;

constexpr int kMaxVars = 256;
// For a loop that is made after scheduling, when the pool's next free variable is no longer known.
constexpr int kFunctionLoopVar = kMaxVars - 1;  // Within one elementary function.
using VarSet = std::bitset<kMaxVars>;

class Pool;
struct ExprNode;

class Expr {
 public:
  Expr() = default;
  explicit Expr(const ExprNode* node) : node_(node) {}

  const ExprNode* operator->() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

  Expr operator[](size_t argument) const;
  bool is(Kind kind) const;
  bool is_constant(int64_t value) const;  // For integers and bools.
  bool uses(Expr var) const;
  int64_t extent() const;  // Of a variable.
  double real() const;     // Of a float constant.
  Pool& pool() const;
  Expr like(double value) const;  // A constant of this type.
  Expr like_bits(int64_t value) const;

 private:
  const ExprNode* node_ = nullptr;
};
using Exprs = std::vector<Expr>;

struct ExprNode {
  Kind kind = Kind::Const;
  Scalar type = Scalar::Index;
  uint8_t lanes = 1;
  bool pinned = false;   // It reads memory that the kernel writes, so it holds for one statement only.
  bool reduces = false;  // It holds a Reduce.
  uint32_t id = 0;       // Dense in its pool.
  int64_t imm = 0;
  int64_t lo = 0;  // The range of an index, inclusive.
  int64_t hi = 0;
  std::span<const Expr> args;
  std::span<const int64_t> ints;
  uint64_t hash = 0;  // Of the structure alone, so the same in every pool.
  VarSet vars;        // The free variables.
  Pool* pool = nullptr;
};

inline Expr Expr::operator[](size_t argument) const { return node_->args[argument]; }
inline bool Expr::is(Kind kind) const { return node_->kind == kind; }
inline bool Expr::is_constant(int64_t value) const {
  return is(Kind::Const) && !is_floating(node_->type) && node_->imm == value;
}
inline bool Expr::uses(Expr var) const { return node_->vars[static_cast<size_t>(var->imm)]; }
inline int64_t Expr::extent() const { return node_->hi + 1; }
inline Pool& Expr::pool() const { return *node_->pool; }

// Owns expressions. One thread uses it at a time.
class Pool {
 public:
  Pool() : table_(64) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() = default;

  Expr constant(Scalar type, int64_t bits);
  Expr index(int64_t value) { return constant(Scalar::Index, value); }
  Expr boolean(bool value) { return constant(Scalar::Bool, value ? 1 : 0); }
  Expr real(Scalar type, double value);
  Expr var(int number, int64_t extent);
  Expr fresh_var(int64_t extent) { return var(next_var_, extent); }
  // Lets fresh variables take the numbers from `first` again, for expressions that never meet the earlier ones.
  void reuse_vars(int first) { next_var_ = first; }
  int var_count() const { return next_var_; }
  Expr lane(int lanes);
  Expr placeholder(Expr owner, int slot, Scalar type, int lanes = 1);

  // The node as given, not simplified. Leaves keep their lanes and ints; the rest is derived.
  Expr intern(Kind kind, Scalar type, std::span<const Expr> args, int64_t imm = 0, std::span<const int64_t> ints = {});
  uint32_t size() const { return count_; }

 private:
  void grow();

  std::pmr::monotonic_buffer_resource memory_;
  std::vector<const ExprNode*> table_;
  uint32_t count_ = 0;
  int next_var_ = 0;
};

// A variable for a loop of `count` steps, or the constant 0 if that is 1.
inline Expr loop_var(Pool& pool, int64_t count) { return count == 1 ? pool.index(0) : pool.fresh_var(count); }

// Makes any node that has arguments, simplified.
Expr make(Kind kind, Scalar type, std::span<const Expr> args, int64_t imm = 0, std::span<const int64_t> ints = {});
inline Expr make(Kind kind, Scalar type, std::initializer_list<Expr> args, int64_t imm = 0) {
  return make(kind, type, std::span(args.begin(), args.size()), imm);
}

inline Expr unary(Kind kind, Expr x) { return make(kind, x->type, {x}); }
inline Expr binary(Kind kind, Expr a, Expr b) { return make(kind, a->type, {a, b}); }
inline Expr compare(Kind kind, Expr a, Expr b) { return make(kind, Scalar::Bool, {a, b}); }
inline Expr select(Expr condition, Expr a, Expr b) { return make(Kind::Select, a->type, {condition, a, b}); }
inline Expr mul_add(Expr a, Expr b, Expr c) { return make(Kind::MulAdd, a->type, {a, b, c}); }
inline Expr cast(Expr x, Scalar type) { return make(Kind::Cast, type, {x}); }
inline Expr unsigned_cast(Expr x, Scalar type) { return make(Kind::UCast, type, {x}); }
inline Expr bitcast(Expr x, Scalar type) { return make(Kind::Bitcast, type, {x}); }
inline Expr bits(Expr x) { return bitcast(x, integer_of(bits_of(x->type))); }
inline Expr result(Expr loop, int index, Scalar type) { return make(Kind::Result, type, {loop}, index); }
Expr load(int buffer, Scalar type, int64_t size, Expr index, bool written = false);
inline bool is_load(Expr node) { return node.is(Kind::Load) || node.is(Kind::LoadNibble); }
Expr permute(Expr a, Expr b, const std::vector<int64_t>& lanes);

inline Expr operator+(Expr a, Expr b) { return binary(Kind::Add, a, b); }
inline Expr operator-(Expr a, Expr b) { return binary(Kind::Sub, a, b); }
inline Expr operator*(Expr a, Expr b) { return binary(Kind::Mul, a, b); }
inline Expr operator/(Expr a, Expr b) { return binary(Kind::Div, a, b); }
inline Expr operator&(Expr a, Expr b) { return binary(Kind::And, a, b); }
inline Expr operator|(Expr a, Expr b) { return binary(Kind::Or, a, b); }
inline Expr operator^(Expr a, Expr b) { return binary(Kind::Xor, a, b); }
inline Expr operator<(Expr a, Expr b) { return compare(Kind::Lt, a, b); }
inline Expr operator<=(Expr a, Expr b) { return compare(Kind::Le, a, b); }
inline Expr operator>(Expr a, Expr b) { return b < a; }
inline Expr operator>=(Expr a, Expr b) { return b <= a; }
inline Expr operator-(Expr x) { return unary(Kind::Neg, x); }
inline Expr operator~(Expr x) { return x ^ x.like_bits(-1); }
inline Expr equal(Expr a, Expr b) { return compare(Kind::Eq, a, b); }
inline Expr unequal(Expr a, Expr b) { return compare(Kind::Ne, a, b); }
inline Expr is_nan(Expr x) { return unequal(x, x); }

// With an integer on the right, for integers and indices.
inline Expr operator+(Expr a, int64_t b) { return a + a.like_bits(b); }
inline Expr operator-(Expr a, int64_t b) { return a - a.like_bits(b); }
inline Expr operator*(Expr a, int64_t b) { return a * a.like_bits(b); }
inline Expr operator&(Expr a, int64_t b) { return a & a.like_bits(b); }
inline Expr operator|(Expr a, int64_t b) { return a | a.like_bits(b); }
inline Expr operator<<(Expr a, int64_t b) { return binary(Kind::Shl, a, a.like_bits(b)); }
inline Expr operator>>(Expr a, int64_t b) { return binary(Kind::Shr, a, a.like_bits(b)); }
inline Expr signed_shift(Expr a, int64_t b) { return binary(Kind::Sar, a, a.like_bits(b)); }

// A view of a Load or a LoadNibble. Outside of the buffer the result is some value, and no memory is touched.
struct LoadView {
  explicit LoadView(Expr load)
      : buffer(static_cast<int>(load->imm)),
        size(load->ints[0]),
        is_written(load->ints[1] != 0),
        index(load[0]),
        prefetch(load->args.size() > 1 ? load[1] : Expr()),
        prefetch_buffer(load->ints.size() > 2 ? std::optional(static_cast<int>(load->ints[2])) : std::nullopt) {}

  int buffer;
  int64_t size;     // Of the buffer, in elements.
  bool is_written;  // The kernel also writes the buffer.
  Expr index;
  Expr prefetch;                       // An element to prefetch, or null.
  std::optional<int> prefetch_buffer;  // If there is one, `prefetch` is a byte of this other buffer.
};
// The load, which now also prefetches a byte of `buffer`.
Expr with_prefetched_byte(Expr load, int buffer, Expr byte);

// A view of a Reduce node: `inits` combined with `values` at every point of `vars`.
struct Reduction {
  explicit Reduction(Expr reduce);

  // If the combiner is one associative and commutative op on one value, its Kind; else Kind::Const, and `combined`
  // gives the next accumulators from placeholders of vars[0]: the n accumulators, then the n values.
  Kind op;
  std::span<const Expr> vars, inits, values, combined;

  bool is_simple() const { return op != Kind::Const; }
  int64_t points() const;
};
Expr reduce(Kind op, const Exprs& vars, const Exprs& inits, const Exprs& values, const Exprs& combined = {});
// The results of a Fold.
Exprs fold_results(Expr var, Expr count, int lanes, const Exprs& inits, const Exprs& nexts);
Expr identity_of(Kind op, Pool& pool, Scalar type);

}  // namespace canter::kernel
