// A store is demanded only if each of its limited digits is below its length. So a step is needless if, for each of
// its stores, the least value that one of those digits takes in that step is not.
#include "compiler/loops/skip.h"

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::loops {
namespace {

using Form = Statement::Form;

// Bounds on an index within one step, in terms of the variables that are fixed there.
struct Span {
  Expr least, most;
};
using Spans = kernel::ExprMap<Span>;  // Of the variables that move.

Span span_of(Expr index, const Spans& moving) {
  kernel::Pool& pool = index.pool();
  const Span whole = {pool.index(index->lo), pool.index(index->hi)};
  switch (index->kind) {
    case Kind::Var: return moving.contains(index) ? moving.at(index) : Span{index, index};
    case Kind::Sum: {
      Span sum = {pool.index(index->imm), pool.index(index->imm)};
      for (size_t i = 0; i < index->args.size(); ++i) {
        Span term = span_of(index[i], moving);
        if (index->ints[i] < 0) std::swap(term.least, term.most);
        sum = {sum.least + term.least * index->ints[i], sum.most + term.most * index->ints[i]};
      }
      return sum;
    }
    case Kind::FloorDiv: {
      const auto [least, most] = span_of(index[0], moving);
      return {floor_div(least, index->imm), floor_div(most, index->imm)};
    }
    case Kind::FloorMod: {
      // If it wraps round within the step, these come to 0 and the modulus less 1.
      const auto [least, most] = span_of(index[0], moving);
      if (least == most) return {floor_mod(least, index->imm), floor_mod(least, index->imm)};
      return {kernel::max_index(least - floor_div(most, index->imm) * index->imm, whole.least),
              kernel::min_index(most - floor_div(least, index->imm) * index->imm, whole.most)};
    }
    case Kind::Min:
    case Kind::Max: {
      const Span a = span_of(index[0], moving);
      const Span b = span_of(index[1], moving);
      if (index.is(Kind::Max)) return {kernel::max_index(a.least, b.least), kernel::max_index(a.most, b.most)};
      return {kernel::min_index(a.least, b.least), kernel::min_index(a.most, b.most)};
    }
    default: return whole;
  }
}

class Skipper {
 public:
  Skipper(const Function& function, const kernel::Demand& demand)
      : function_(function), demand_(demand), pool_(*function.pool) {}

  void visit(Block& block) const {
    for (Statement& statement : block) {
      if (statement.form == Form::For && statement.loop == LoopKind::Workgroups) {
        // The whole workgroup skips, so that its barriers stay uniform.
        const Expr needed = is_needed(statement.bodies[0], statement.var, {});
        Block& each_invocation = statement.bodies[0].at(0).bodies.at(0);
        if (!needed.is_constant(1)) each_invocation = {if_then(needed, {scope(std::move(each_invocation))})};
        continue;
      }
      const bool may_skip = statement.form == Form::For &&
                            (statement.loop == LoopKind::Tasks || writes_only_outputs(statement.bodies[0]));
      const Expr needed = may_skip ? is_needed(statement.bodies[0], statement.var, {}) : Expr();
      for (Block& body : statement.bodies) visit(body);
      if (!may_skip || needed.is_constant(1)) continue;
      // Binding the variable again keeps the step's work from being hoisted out of the branch.
      statement.bodies[0] = {if_then(needed, {let(statement.var, statement.var, std::move(statement.bodies[0]))})};
    }
  }

 private:
  bool is_argument(int buffer) const { return function_.buffers[buffer].space == MemorySpace::Argument; }

  // If not, a step may leave something in scratch for a later one.
  bool writes_only_outputs(const Block& block) const {
    bool only = true;
    for_each_statement(block, [&](const Statement& statement) {
      only = only && statement.pointers.empty() &&
             std::ranges::all_of(statement.stores, [&](const kernel::Store& it) { return is_argument(it.buffer); });
    });
    return only;
  }

  // Only the limits that `step` has a say in are tested. The loops around it test the others.
  Expr is_needed(const kernel::Store& store, Expr step, const Spans& moving) const {
    Expr needed = pool_.boolean(true);
    for (const kernel::Limit& limit : demand_.limits_of(store.buffer, store.value->type)) {
      const Expr least = span_of(limit.digit(store.index), moving).least;
      if (least.uses(step))
        needed = needed & kernel::in_range(demand_.length(pool_, limit) - least - 1,
                                           limit.extent - std::min<int64_t>(least->lo, 0));
    }
    return needed;
  }

  Expr is_needed(const Block& block, Expr step, Spans moving) const {
    Expr needed = pool_.boolean(false);
    Exprs reasons;
    const auto add = [&](Expr reason) {
      if (std::ranges::count(reasons, reason) == 0) needed = needed | reasons.emplace_back(reason);
    };
    for (const Statement& statement : block) {
      for (const kernel::Store& store : statement.stores) {
        if (is_argument(store.buffer)) add(is_needed(store, step, moving));
      }
      for (const Pointer& pointer : statement.pointers) {
        if (pointer.buffer < std::ssize(demand_.outputs)) add(pool_.boolean(true));
      }
      if (statement.form == Form::Let) moving[statement.var] = span_of(statement.value, moving);
      for (const Block& body : statement.bodies) {
        Spans inner = moving;
        if (statement.form == Form::For) {
          const bool is_serial = statement.loop == LoopKind::Serial;
          inner[statement.var] = {is_serial ? span_of(statement.value, moving).least : pool_.index(0),
                                  is_serial ? span_of(statement.end, moving).most - 1 : pool_.index(statement.var->hi)};
        }
        add(is_needed(body, step, std::move(inner)));
      }
    }
    return needed;
  }

  const Function& function_;
  const kernel::Demand& demand_;
  kernel::Pool& pool_;
};

}  // namespace

void skip_padding(Function& function, const kernel::Demand& demand) {
  if (!demand.is_whole()) Skipper(function, demand).visit(function.body);
}

}  // namespace canter::loops
