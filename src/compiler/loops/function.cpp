#include "compiler/loops/function.h"

namespace canter::loops {

Block for_all(Expr var, Block body) {
  if (!var.is(Kind::Var)) return body;
  return {for_range(var, var.like(0), var.like_bits(var.extent()), std::move(body))};
}

Statement parallel_for(LoopKind kind, Expr var, Block body) {
  Statement loop = for_range(var, var.like(0), var.like_bits(var.extent()), std::move(body));
  loop.loop = kind;
  return loop;
}

Statement let(Expr var, Expr value, Block body) {
  body.insert(body.begin(), let(var, value));
  return {.form = Statement::Form::Group, .bodies = {std::move(body)}};
}

void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    for (const Block& body : statement.bodies) for_each_statement(body, visit);
  }
}

Exprs roots_of(const Block& block) {
  Exprs roots;
  for_each_statement(block, [&](const Statement& statement) {
    for (Expr root : kernel::roots_of(statement.stores)) roots.push_back(root);
    for (const Pointer& pointer : statement.pointers) roots.push_back(pointer.index);
    for (Expr part : {statement.value, statement.end}) {
      if (part) roots.push_back(part);
    }
  });
  return roots;
}

void substitute(Block& block, kernel::Substitution& substitution) {
  for (Statement& statement : block) {
    statement.stores = substitute(statement.stores, substitution);
    for (Pointer& pointer : statement.pointers) pointer.index = substitution(pointer.index);
    statement.value = substitution(statement.value);
    statement.end = substitution(statement.end);
    for (Block& body : statement.bodies) substitute(body, substitution);
  }
}

Function::Function(std::shared_ptr<kernel::Pool> owner, int arguments, Config config)
    : pool(std::move(owner)), argument_count(arguments), configs{std::move(config)} {
  for (int i = 0; i < arguments; ++i) buffers.push_back({.index = i});
}

int Function::add_buffer(Buffer buffer) {
  buffers.push_back(buffer);
  return static_cast<int>(buffers.size()) - 1;
}

}  // namespace canter::loops
