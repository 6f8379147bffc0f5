// Walking and rewriting expressions.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "compiler/kernel/expr.h"

namespace canter::kernel {

struct ExprHash {
  size_t operator()(Expr expr) const { return expr->hash; }
};

template <typename T>
using ExprMap = std::unordered_map<Expr, T, ExprHash>;

// Every node under `roots`, once, arguments first. The arguments of a node that `descend` refuses are left out.
Exprs post_order(const Exprs& roots, const std::function<bool(Expr)>& descend = {});

// The Reduce nodes under `roots` that are not inside another.
Exprs outermost_reductions(const Exprs& roots);

// The load under `root` whose buffer has the most elements, or null.
Expr largest_load(Expr root);

// The node with other arguments, simplified.
Expr with_arguments(Expr node, std::span<const Expr> args);

// Rebuilds expressions from the leaves up, with some nodes replaced.
class Substitution {
 public:
  // Gets each node with its rebuilt arguments, and returns its replacement, or nothing to rebuild it as it is.
  using Rule = std::function<Expr(Expr node, std::span<const Expr> args)>;

  Substitution() = default;
  explicit Substitution(Rule rule) : rule_(std::move(rule)) {}
  Substitution(Expr from, Expr to) { set(from, to); }

  void set(Expr from, Expr to) { done_[from] = to; }
  Expr operator()(Expr expr);  // A null expression stays null.

 private:
  Rule rule_;
  ExprMap<Expr> done_;
};

// The leaf `node` of another pool, in `pool`.
Expr import_leaf(Pool& pool, Expr node);

// Prints expressions as numbered lines, each node once.
class ExprPrinter {
 public:
  // Appends the lines that `expr` still needs to `text`, and returns how to refer to it.
  std::string print(Expr expr, std::string& text, const std::string& indent);

 private:
  ExprMap<std::string> names_;
};

}  // namespace canter::kernel
