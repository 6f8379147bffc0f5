// The Reduce that stands for attention, and how it is found again in a kernel.
#include "compiler/kernel/attention.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "compiler/kernel/math.h"

namespace canter::kernel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Of n. A schedule holds that many accumulators for each row; the optimiser asks for no more than Tuning's most_depth.
constexpr int64_t kMostColumns = 512;

// Which of the optional accumulators a reduction has. They come in the order maximum, sum, weighted sum.
struct Form {
  bool has_softmax;
  bool has_value;
  Scalar weight_type;

  int count() const { return 1 + (has_softmax ? 1 : 0) + (has_value ? 1 : 0); }
};

Exprs inits_of(Pool& pool, const Form& form) {
  Exprs inits(form.count(), pool.real(Scalar::F32, 0));
  if (form.has_softmax) inits[0] = pool.real(Scalar::F32, -kInfinity);
  return inits;
}

// Takes in one key. With softmax it is Milakov and Gimelshein's online form: the sums are kept relative to the maximum
// so far, and decay when that rises.
Exprs combiner_of(Expr owner, const Form& form) {
  const auto slot = [&](int number) { return owner.pool().placeholder(owner, number, Scalar::F32); };
  const int count = form.count();
  const Expr score = slot(count);
  Expr weight = score;
  Expr decay = score.like(1);
  Exprs next;
  if (form.has_softmax) {
    const Expr maximum = next.emplace_back(binary(Kind::Max, slot(0), score));
    const Expr shift = select(equal(maximum, score.like(-kInfinity)), score.like(0), maximum);
    weight = math(MathFunction::Exp, {score - shift});
    decay = math(MathFunction::Exp, {slot(0) - shift});
  }
  next.push_back(slot(form.has_softmax ? 1 : 0) * decay + weight);
  if (form.has_value) {
    const Expr rounded = cast(cast(weight, form.weight_type), Scalar::F32);
    next.push_back(slot(count - 1) * decay + rounded * slot(2 * count - 1));
  }
  return next;
}

std::optional<Form> form_of(const Reduction& reduction) {
  if (reduction.is_simple()) return std::nullopt;
  const Expr owner = reduction.vars[0];
  for (const bool has_softmax : {true, false}) {
    const bool has_value = std::ssize(reduction.inits) == (has_softmax ? 3 : 2);
    for (const Scalar weight_type : {Scalar::F32, Scalar::BF16, Scalar::F16}) {
      const Form form = {has_softmax, has_value, weight_type};
      if (std::ranges::equal(reduction.inits, inits_of(owner.pool(), form)) &&
          std::ranges::equal(reduction.combined, combiner_of(owner, form))) {
        return form;
      }
    }
  }
  return std::nullopt;
}

std::optional<Attention::Product> as_product(Expr reduce, const Exprs& keys) {
  const Reduction sum(reduce);
  const Expr term = sum.values[0];
  if (sum.op != Kind::Add || term->type != Scalar::F32 || term->reduces || sum.inits[0] != term.like(0))
    return std::nullopt;
  const auto uses_keys = [&](Expr x) { return std::ranges::any_of(keys, [&](Expr key) { return x.uses(key); }); };
  // A factor of 1, as in the gradient of a plain sum, has been simplified away.
  const bool has_factors =
      (term.is(Kind::Mul) || term.is(Kind::WideMul)) && !(uses_keys(term[0]) && uses_keys(term[1]));
  Attention::Product product = {.result = result(reduce, 0, Scalar::F32),
                                .lhs = has_factors ? term[0] : term,
                                .rhs = has_factors ? term[1] : term.like(1),
                                .depth = {sum.vars.begin(), sum.vars.end()}};
  if (uses_keys(product.lhs)) std::swap(product.lhs, product.rhs);
  return product;
}

void assign_axes(const Kernel& kernel, Attention& attention) {
  Exprs unused;  // By the score.
  for (const Axis& axis : kernel.axes) {
    if (attention.value && !attention.score.uses(axis.var)) unused.push_back(axis.var);
  }
  // Where the queries are constants, the score does not use their axis either.
  std::ranges::sort(unused, {},
                    [&](Expr var) { return std::tuple(!attention.value.uses(var), var.extent(), var->imm); });
  Exprs columns;
  int64_t column_count = 1;
  for (Expr var : unused) {
    if (column_count * var.extent() > kMostColumns) continue;
    column_count *= var.extent();
    columns.push_back(var);
  }

  for (const Axis& axis : kernel.axes) {
    const auto is_in_keys = [&](const Attention::Product& product) { return product.rhs.uses(axis.var); };
    const bool is_column = std::ranges::find(columns, axis.var) != columns.end();
    const bool is_batch =
        (attention.value && attention.value.uses(axis.var)) || std::ranges::any_of(attention.products, is_in_keys);
    Exprs& role = is_column ? attention.n : (is_batch ? attention.batch : attention.m);
    role.push_back(axis.var);
  }
}

}  // namespace

Exprs reduce_attention(const Exprs& k, Expr score, Expr value, bool has_softmax, Scalar weight_type) {
  const Form form = {has_softmax, static_cast<bool>(value), weight_type};
  Exprs values = {score};
  if (has_softmax) values.push_back(score.like(1));
  if (value) values.push_back(value);
  const Expr whole = reduce(Kind::Const, k, inits_of(score.pool(), form), values, combiner_of(k[0], form));
  Exprs results;
  for (int i = 0; i < form.count(); ++i) results.push_back(result(whole, i, Scalar::F32));
  return results;
}

std::optional<Attention> find_attention(const Kernel& kernel) {
  const Exprs roots = roots_of(kernel.stores);
  const Exprs reductions = outermost_reductions(roots);
  if (reductions.size() != 1 || !kernel.is_parallel()) return std::nullopt;
  const Reduction reduction(reductions[0]);
  const std::optional<Form> form = reduction.values[0]->reduces ? form_of(reduction) : std::nullopt;
  if (!form) return std::nullopt;

  Attention found = {.score = reduction.values[0], .has_softmax = form->has_softmax, .weight_type = form->weight_type};
  found.k.assign(reduction.vars.begin(), reduction.vars.end());
  std::ranges::sort(found.k, {}, [](Expr var) { return std::pair(var.extent(), var->imm); });
  for (Expr inner : outermost_reductions({found.score})) {
    const std::optional<Attention::Product> product = as_product(inner, found.k);
    if (!product || found.products.size() == 2) return std::nullopt;
    found.products.push_back(*product);
  }

  const auto total = [&](int number) { return result(reductions[0], number, Scalar::F32); };
  if (form->has_softmax) found.maximum = total(0);
  if (form->has_softmax || !form->has_value) found.sum = total(form->has_softmax ? 1 : 0);
  if (form->has_value) {
    found.value = reduction.values.back();
    found.weighted = total(form->count() - 1);
    const Exprs epilogue = post_order(roots, [](Expr node) { return !node.is(Kind::Reduce); });
    const bool reads_missing_sum = !found.sum && std::ranges::find(epilogue, total(0)) != epilogue.end();
    if (found.value->reduces || reads_missing_sum) return std::nullopt;
  }
  assign_axes(kernel, found);
  return found;
}

}  // namespace canter::kernel
