// Formulas over tensors, written with C++'s operators.
#pragma once

#include "compiler/graph/ir/builder.h"

namespace canter::expr {

// A value in a graph, or a number that takes the type of the value that it meets. Each operator appends a node.
class Expr {
 public:
  Expr(Builder& builder, Value value) : builder_(&builder), value_(value) {}
  Expr(double number) : number_(number) {}  // NOLINT(google-explicit-constructor): formulas mix the two freely.

  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }
  DType dtype() const { return value_.dtype(); }
  bool is_number() const { return builder_ == nullptr; }

  // `other` itself, or if it is a number, a constant of this value's type.
  Expr like(Expr other) const;
  // A constant of this value's type, from its encoding.
  Expr bits(uint64_t encoding) const;
  Expr to(DType dtype) const { return {*builder_, builder_->convert(value_, dtype)}; }
  Expr bitcast(DType dtype) const { return {*builder_, builder_->bitcast(value_, dtype)}; }

 private:
  Builder* builder_ = nullptr;
  Value value_;
  double number_ = 0;
};

Expr apply(Op op, Expr x);
// At least one operand of each of these must be a value.
Expr apply(Op op, Expr a, Expr b);
Expr compare(const char* direction, Expr a, Expr b);
Expr select(Expr condition, Expr a, Expr b);

inline Expr operator+(Expr a, Expr b) { return apply(Op::Add, a, b); }
inline Expr operator-(Expr a, Expr b) { return apply(Op::Subtract, a, b); }
inline Expr operator*(Expr a, Expr b) { return apply(Op::Multiply, a, b); }
inline Expr operator/(Expr a, Expr b) { return apply(Op::Divide, a, b); }
inline Expr operator&(Expr a, Expr b) { return apply(Op::And, a, b); }
inline Expr operator|(Expr a, Expr b) { return apply(Op::Or, a, b); }
inline Expr operator^(Expr a, Expr b) { return apply(Op::Xor, a, b); }
inline Expr operator<<(Expr a, Expr b) { return apply(Op::ShiftLeft, a, b); }
inline Expr operator>>(Expr a, Expr b) { return apply(Op::ShiftRightLogical, a, b); }
inline Expr operator-(Expr x) { return apply(Op::Negate, x); }
inline Expr operator~(Expr x) { return apply(Op::Not, x); }
inline Expr operator==(Expr a, Expr b) { return compare("EQ", a, b); }
inline Expr operator!=(Expr a, Expr b) { return compare("NE", a, b); }
inline Expr operator<(Expr a, Expr b) { return compare("LT", a, b); }
inline Expr operator<=(Expr a, Expr b) { return compare("LE", a, b); }
inline Expr operator>(Expr a, Expr b) { return compare("GT", a, b); }
inline Expr operator>=(Expr a, Expr b) { return compare("GE", a, b); }

inline Expr abs(Expr x) { return apply(Op::Abs, x); }
inline Expr cos(Expr x) { return apply(Op::Cosine, x); }
inline Expr exp(Expr x) { return apply(Op::Exponential, x); }
inline Expr expm1(Expr x) { return apply(Op::ExponentialMinusOne, x); }
inline Expr floor(Expr x) { return apply(Op::Floor, x); }
inline Expr log(Expr x) { return apply(Op::Log, x); }
inline Expr log1p(Expr x) { return apply(Op::LogPlusOne, x); }
inline Expr sin(Expr x) { return apply(Op::Sine, x); }
inline Expr sqrt(Expr x) { return apply(Op::Sqrt, x); }
inline Expr atan2(Expr y, Expr x) { return apply(Op::Atan2, y, x); }
inline Expr max(Expr a, Expr b) { return apply(Op::Maximum, a, b); }
inline Expr min(Expr a, Expr b) { return apply(Op::Minimum, a, b); }
inline Expr pow(Expr a, Expr b) { return apply(Op::Power, a, b); }

inline Expr is_finite(Expr x) { return apply(Op::IsFinite, x); }
inline Expr is_nan(Expr x) { return compare("NE", x, x); }
Expr is_inf(Expr x);
// Whether the sign bit of a float of 8 bits or more is set.
Expr is_negative(Expr x);
// `magnitude`, negated where `sign` is negative.
Expr with_sign(Expr magnitude, Expr sign);

}  // namespace canter::expr
