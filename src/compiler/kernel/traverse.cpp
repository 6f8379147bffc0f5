#include "compiler/kernel/traverse.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace canter::kernel {
namespace {

constexpr std::array kScalarNames = {"bool", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "index"};
// clang-format off
constexpr std::array kKindNames = {
    "const", "var", "lane", "placeholder", "sum", "floordiv", "floormod", "inrange", "toindex", "fromindex",
    "add", "sub", "mul", "div", "udiv", "rem", "urem", "min", "max", "umin", "umax", "and", "or", "xor", "shl", "shr",
    "sar", "widemul", "mulpairs", "mulquads", "mulmatrices", "sumquads", "pack",
    "neg", "abs", "sqrt", "floor", "ceil", "trunc", "roundeven",
    "popcnt", "clz", "muladd", "scale", "eq", "ne", "lt", "le", "ult", "ule", "select", "cast", "ucast", "bitcast",
    "math", "library", "load", "loadnibble", "reduce", "scan", "fold", "result", "table", "lookup", "shuffle"};
// clang-format on
static_assert(kKindNames.size() == static_cast<size_t>(Kind::Shuffle) + 1);

// What follows the kind's name.
std::string detail_of(Expr node) {
  if (node->imm == 0 && !is_load(node)) return "";
  if (node.is(Kind::Reduce) || node.is(Kind::Scan)) return fmt::format("<{}>", kKindNames[node->imm]);
  return fmt::format("<{}>", node->imm);
}

// How a node that needs no line of its own is written, or nothing.
std::string inline_form(Expr node, const std::vector<std::string>& args) {
  switch (node->kind) {
    case Kind::Const: return is_floating(node->type) ? fmt::format("{}f", node.real()) : std::to_string(node->imm);
    case Kind::Var: return fmt::format("i{}", node->imm);
    case Kind::Lane: return fmt::format("lane{}", node->imm);
    case Kind::Placeholder: return fmt::format("i{}.slot{}", node->ints[0], node->imm);
    case Kind::Sum: {
      std::string text;
      for (size_t i = 0; i < args.size(); ++i) text += fmt::format("{}*{} + ", node->ints[i], args[i]);
      return fmt::format("({}{})", text, node->imm);
    }
    default: return "";
  }
}

}  // namespace

Exprs post_order(const Exprs& roots, const std::function<bool(Expr)>& descend) {
  Exprs order;
  std::vector<bool> seen;
  std::vector<std::pair<Expr, size_t>> stack;
  auto enter = [&](Expr node) {
    if (!node) return;
    if (seen.empty()) seen.resize(node.pool().size());
    if (seen[node->id]) return;
    seen[node->id] = true;
    stack.emplace_back(node, !descend || descend(node) ? 0 : node->args.size());
  };
  for (Expr root : roots) {
    for (enter(root); !stack.empty();) {
      auto& [node, next] = stack.back();
      if (next < node->args.size()) {
        enter(node[next++]);
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

Exprs outermost_reductions(const Exprs& roots) {
  Exprs found = post_order(roots, [](Expr node) { return node->reduces && !node.is(Kind::Reduce); });
  std::erase_if(found, [](Expr node) { return !node.is(Kind::Reduce); });
  return found;
}

Expr largest_load(Expr root) {
  Expr largest;
  for (Expr node : post_order({root})) {
    if (is_load(node) && (!largest || LoadView(node).size > LoadView(largest).size)) largest = node;
  }
  return largest;
}

Expr with_arguments(Expr node, std::span<const Expr> args) {
  if (std::ranges::equal(args, node->args)) return node;
  return make(node->kind, node->type, args, node->imm, node->ints);
}

Expr Substitution::operator()(Expr expr) {
  if (!expr) return expr;
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  Exprs args(expr->args.size());
  for (size_t i = 0; i < args.size(); ++i) args[i] = (*this)(expr[i]);
  Expr rebuilt = rule_ ? rule_(expr, args) : Expr();
  if (!rebuilt) rebuilt = with_arguments(expr, args);
  return done_[expr] = rebuilt;
}

Expr import_leaf(Pool& pool, Expr node) {
  if (node.is(Kind::Var)) return pool.var(static_cast<int>(node->imm), node.extent());
  return pool.intern(node->kind, node->type, {}, node->imm, node->ints);
}

std::string ExprPrinter::print(Expr expr, std::string& text, const std::string& indent) {
  for (Expr node : post_order({expr}, [&](Expr other) { return !names_.contains(other); })) {
    if (names_.contains(node)) continue;
    std::vector<std::string> args;
    for (Expr arg : node->args) {
      const bool binds = arg.is(Kind::Var) && (node.is(Kind::Reduce) || node.is(Kind::Fold));
      args.push_back(binds ? fmt::format("{} < {}", names_[arg], arg.extent()) : names_[arg]);
    }
    std::string name = inline_form(node, args);
    if (name.empty()) {
      name = fmt::format("%{}", node->id);
      const std::string detail = detail_of(node);
      const std::string lanes = node->lanes > 1 ? fmt::format("x{}", node->lanes) : "";
      text += fmt::format("{}{}: {}{} = {}{}({})\n", indent, name, kScalarNames[static_cast<size_t>(node->type)], lanes,
                          kKindNames[static_cast<size_t>(node->kind)], detail, fmt::join(args, ", "));
    }
    names_[node] = name;
  }
  return names_[expr];
}

}  // namespace canter::kernel
