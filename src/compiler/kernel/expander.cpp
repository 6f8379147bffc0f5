#include "compiler/kernel/expander.h"

#include <algorithm>

namespace canter::kernel {

Expr accumulate(Kind op, Expr total, Expr x) {
  if (x.is(Kind::Select) && x[2] == identity_of(op, x.pool(), x->type)) {
    return select(x[0], accumulate(op, total, x[1]), total);
  }
  return op == Kind::Add && is_real(x->type) && x.is(Kind::Mul) ? mul_add(x[0], x[1], total) : binary(op, total, x);
}

Exprs fold(std::span<const Expr> counters, int lanes, const Exprs& inits,
           const std::function<Exprs(const Exprs&)>& step) {
  if (counters.empty()) return step(inits);
  const Expr counter = counters[0];
  if (!counter.is(Kind::Var)) return fold(counters.subspan(1), lanes, inits, step);
  Exprs state;
  for (size_t i = 0; i < inits.size(); ++i) {
    state.push_back(counter.pool().placeholder(counter, static_cast<int>(i), inits[i]->type, lanes));
  }
  return fold_results(counter, counter.like_bits(counter.extent()), lanes, inits,
                      fold(counters.subspan(1), lanes, state, step));
}

// The part of a copy that a reduction sees, and a name for the two.
std::pair<Expander::Key, Copy> Expander::restrict(Expr reduce, const Copy& copy) {
  std::pair<Key, Copy> part = {{reduce->id}, {{}, reduce.pool().boolean(true)}};
  for (const auto& [var, value] : copy.values) {
    if (!reduce.uses(var)) continue;
    part.first.push_back(value->id);
    part.second.values.emplace_back(var, value);
  }
  return part;
}

void Expander::lower_missing(Expr reduce, const Copies& copies) {
  std::vector<Key> keys;
  Copies missing;
  for (const Copy& copy : copies) {
    auto [key, part] = restrict(reduce, copy);
    if (lowered_.contains(key) || std::ranges::find(keys, key) != keys.end()) continue;
    keys.push_back(std::move(key));
    missing.push_back(std::move(part));
  }
  if (missing.empty()) return;
  std::vector<Exprs> results = lower(reduce, missing);
  for (size_t i = 0; i < keys.size(); ++i) lowered_[keys[i]] = std::move(results[i]);
}

std::vector<Exprs> Expander::expand(const Exprs& roots, const Copies& copies) {
  for (Expr reduce : outermost_reductions(roots)) lower_missing(reduce, copies);
  const Exprs nodes = post_order(roots, [](Expr node) { return node->reduces && !node.is(Kind::Result); });
  std::vector<Exprs> results;
  for (const Copy& copy : copies) {
    Substitution substitution([](Expr node, std::span<const Expr> args) {
      return node.is(Kind::Scan) ? binary(static_cast<Kind>(node->imm), args[0], args[1]) : Expr();
    });
    for (const auto& [var, value] : copy.values) substitution.set(var, value);
    for (Expr node : nodes) {
      if (node.is(Kind::Result) && node->reduces)
        substitution.set(node, lowered_[restrict(node[0], copy).first][node->imm]);
    }
    std::ranges::transform(roots, std::back_inserter(results.emplace_back()), std::ref(substitution));
  }
  return results;
}

std::vector<Exprs> Expander::fold_in_order(const Reduction& reduction, const Copies& copies, const Copies& terms,
                                           const Exprs& counters, int lanes) {
  const size_t count = reduction.values.size();
  Exprs inits;
  for (const Exprs& each : expand(Exprs(reduction.inits.begin(), reduction.inits.end()), copies)) {
    inits.insert(inits.end(), each.begin(), each.end());
  }
  const std::vector<Exprs> values = expand(Exprs(reduction.values.begin(), reduction.values.end()), terms);
  const Exprs last = fold(counters, lanes, inits, [&](Exprs state) {
    for (size_t term = 0; term < terms.size(); ++term) {
      const size_t copy = term / (terms.size() / copies.size());
      const std::span<Expr> own = std::span(state).subspan(copy * count, count);
      std::ranges::copy(combine(reduction, copies[copy], own, values[term]), own.begin());
    }
    return state;
  });
  std::vector<Exprs> results;
  for (auto first = last.begin(); first != last.end(); first += std::ssize(reduction.values)) {
    results.emplace_back(first, first + std::ssize(reduction.values));
  }
  return results;
}

Exprs Expander::combine(const Reduction& reduction, const Copy& copy, std::span<const Expr> state,
                        std::span<const Expr> values) {
  if (reduction.is_simple()) return {accumulate(reduction.op, state[0], values[0])};
  Exprs combined = expand(Exprs(reduction.combined.begin(), reduction.combined.end()), {copy})[0];
  Substitution fill;
  const int count = static_cast<int>(values.size());
  for (int i = 0; i < count; ++i) {
    fill.set(values[i].pool().placeholder(reduction.vars[0], i, values[i]->type), state[i]);
    fill.set(values[i].pool().placeholder(reduction.vars[0], count + i, values[i]->type), values[i]);
  }
  for (Expr& value : combined) value = fill(value);
  return combined;
}

}  // namespace canter::kernel
