// Statements, and the expressions that loop or call.
#include <algorithm>

#include "compiler/emit/machine/expand.h"
#include "compiler/emit/x86/select/selector.h"
#include "compiler/kernel/math.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

using Form = Statement::Form;

constexpr RegisterSet kCallerSaved = (kAllocatable[0] | kAllocatable[1] | kAllocatable[2]) & ~kCalleeSaved;
constexpr Convention kKernelCall = {kParameters, kNoRegister, kCallerSaved};
constexpr Convention kMathCall = {{kXmm0, kXmm0 + 1}, kXmm0, kCallerSaved};

}  // namespace

Selector::Range Selector::range(Expr begin, Expr end) {
  const Register first = value(begin);
  return {first, comparison_with(end), begin->hi >= end->lo};
}

// Fills a new frame. Returns the block in which the present frame then stands, for the caller to end; the builder is
// left where the new frame ended.
int Selector::in_frame(Placement::Frame frame, const std::function<void()>& fill) {
  placement_.open(frame);
  fill();
  placement_.close();
  return placement_.current().code;
}

// Runs `step` for `var` in `steps`, handing it the state, and returns the last state.
Registers Selector::loop(Expr var, Range steps, const Registers& inits,
                         const std::function<Registers(const Registers&)>& step) {
  const Register counter = code_.variable(Bank::General, 8);
  steps.comparison.inputs[0] = counter;
  Registers variables;
  for (Register init : inits) variables.push_back(code_.variable_like(init));
  const auto read_state = [&] {
    Registers state;
    for (Register variable : variables) state.push_back(code_.read(variable));
    return state;
  };

  const int header = code_.new_block();
  const int before = in_frame({.code = header}, [&] {
    const Register now = code_.read(counter);
    placement_.bind(var, now);
    const Registers nexts = step(read_state());
    for (size_t i = 0; i < nexts.size(); ++i) code_.assign(variables[i], nexts[i]);
    code_.assign(counter, alu(general::Alu::Add, 8, now, 1));
  });
  code_.add(steps.comparison);
  code_.jump(Condition::Less, header);
  const int after = code_.new_block();

  code_.move_to(before);
  for (size_t i = 0; i < inits.size(); ++i) code_.assign(variables[i], inits[i]);
  code_.assign(counter, steps.first);
  if (steps.may_be_empty) {
    code_.add(steps.comparison);
    code_.jump(!Condition::Less, after);
  }
  code_.move_to(after);
  return read_state();
}

// `body` may emit no expressions.
void Selector::only_if(const Test& test, const std::function<void()>& body, bool is_rare) {
  const int after = code_.new_block();
  code_.add(test.comparison);
  code_.jump(!test.holds, after);
  code_.move_to(code_.new_block(is_rare));
  body();
  code_.move_to(after);
}

Register Selector::fold(Expr node) {
  const size_t count = node->args.size() / 2 - 1;
  const int lanes = static_cast<int>(node->imm);
  const Registers inits = values(node->args.subspan(2, count), lanes);
  folds_[node->id] = loop(node[0], range(pool_.index(0), node[1]), inits, [&](const Registers& state) {
    for (size_t i = 0; i < count; ++i)
      placement_.bind(pool_.placeholder(node[0], static_cast<int>(i), node[2 + i]->type, lanes), state[i]);
    values(accumulations_of(node), 1);
    return values(node->args.subspan(2 + count), lanes);
  });
  return folds_[node->id][0];
}

Register Selector::library_call(Expr node) {
  const std::string name = kernel::library_name(node);
  if (std::ranges::find(imports_, name) == imports_.end()) imports_.push_back(name);
  const Address callee = argument(procedure_.argument_count + std::ssize(procedure_.microkernels) +
                                  (procedure_.polls ? 1 : 0) + (std::ranges::find(imports_, name) - imports_.begin()));
  const auto call = [&](const Registers& scalars) {
    return code_.add({.opcode = general::kCall.giving(Bank::Vector),
                      .width = 16,
                      .inputs = {scalars[0], scalars.size() > 1 ? scalars[1] : kNoRegister},
                      .address = callee,
                      .convention = &kMathCall});
  };
  const int size = bytes_of(node->type);
  const int width = width_for(size * node->lanes);
  const Registers args = values(node->args.subspan(2), node->lanes);
  const auto call_for_all = [&] {
    if (node->lanes == 1) return call(args);
    std::vector<Address> slots;
    for (Register arg : args) store_bytes(slots.emplace_back(code_.reserve(width)), Bank::Vector, width, arg);
    for (int byte = 0; byte < size * node->lanes; byte += size) {
      Registers scalars;
      for (const Address& slot : slots) scalars.push_back(load_bytes(slot + byte, Bank::Vector, size));
      store_bytes(slots[0] + byte, Bank::Vector, size, call(scalars));
    }
    return load_bytes(slots[0], Bank::Vector, width);
  };
  if (node[0].is_constant(1)) return call_for_all();

  const Register usual = value(node[1], node->lanes);
  const Register wanted = node->lanes > 1 ? value(node[0], node->lanes) : first_lane_mask(node[0]);
  const Register result = code_.variable_from(usual);
  const auto mend = [&] {
    const Register called = call_for_all();
    code_.assign(result, code_.add({vector::blend(size), width, {code_.read(result), called}, {}, wanted}));
  };
  only_if(any_of(wanted, node->lanes), mend, /*is_rare=*/true);
  return code_.read(result);
}

void Selector::microkernel_call(const Statement& call) {
  const Address array = code_.reserve(8 * std::ssize(call.pointers));
  for (int64_t i = 0; i < std::ssize(call.pointers); ++i) {
    const Pointer& pointer = call.pointers[i];
    store_bytes(array + 8 * i, Bank::General, 8, pointer_to(address(pointer.buffer, pointer.type, pointer.index)));
  }
  const Register end = value(call.end);
  code_.add({.opcode = general::kCall,
             .inputs = {pointer_to(array), code_.general_constant(0), end, code_.parameter(3)},
             .address = argument(procedure_.argument_count + call.callee),
             .convention = &kKernelCall});
}

void Selector::scope(const Block& body) {
  in_frame({.code = code_.block(), .is_boundary = true}, [&] { emit(body); });
}

void Selector::if_then(const Statement& statement) {
  const Test condition = test(statement.value);
  const int before = in_frame({.code = code_.new_block()}, [&] { emit(statement.bodies[0]); });
  const int after = code_.new_block();
  code_.move_to(before);
  code_.add(condition.comparison);
  code_.jump(!condition.holds, after);
  code_.move_to(after);
}

void Selector::for_loop(const Statement& statement) {
  expect(statement.loop == LoopKind::Serial || statement.loop == LoopKind::Tasks, "a CPU has no workgroups");
  const Range of_call = {
      code_.parameter(1), {general::kCmp, 8, {kNoRegister, code_.parameter(2)}}, /*may_be_empty=*/true};
  const Range steps = statement.loop == LoopKind::Tasks ? of_call : range(statement.value, statement.end);
  loop(statement.var, steps, {}, [&](const Registers&) {
    emit(statement.bodies[0]);
    return Registers();
  });
}

void Selector::while_loop(const Statement& statement) {
  const Register flag =
      load_bytes(argument(procedure_.argument_count + std::ssize(procedure_.microkernels)), Bank::General, 8);
  const int header = code_.new_block();
  code_.move_to(header);
  scope(statement.bodies[0]);
  const Test goes_on = test(statement.value);
  placement_.end_statement();
  const int after = code_.new_block();
  code_.add(goes_on.comparison);
  code_.jump(!goes_on.holds, after);

  code_.move_to(code_.new_block());
  scope(statement.bodies[1]);
  code_.add(general::kCmpImmediate, 4, {load_bytes({flag}, Bank::General, 1)}, 0);
  code_.jump(Condition::Equal, header);
  code_.move_to(after);
}

void Selector::cases(const Statement& statement) {
  const Register chosen = value(statement.value);
  placement_.end_statement();
  const int after = code_.new_block();
  for (int64_t i = 0; i + 1 < std::ssize(statement.bodies); ++i) {
    const int next = code_.new_block();
    code_.add(general::kCmpImmediate, 4, {chosen}, i);
    code_.jump(Condition::NotEqual, next);
    code_.move_to(code_.new_block());
    scope(statement.bodies[i]);
    code_.jump(Condition::Always, after);
    code_.move_to(next);
  }
  scope(statement.bodies.back());
  code_.move_to(after);
}

void Selector::emit(const Block& block) {
  for (const Statement& statement : block) {
    switch (statement.form) {
      case Form::Write: write(statement.stores); break;
      case Form::Call: microkernel_call(statement); break;
      case Form::If: if_then(statement); break;
      case Form::While: while_loop(statement); break;
      case Form::Case: cases(statement); break;
      case Form::Scope: scope(statement.bodies[0]); break;
      // It starts a block of its own, so that what is hoisted out of it can still be added to the one before.
      case Form::Group: in_frame({.code = code_.new_block()}, [&] { emit(statement.bodies[0]); }); break;
      case Form::Let: placement_.bind(statement.var, value(statement.value)); continue;
      case Form::Copy: copy(statement); break;
      case Form::For: for_loop(statement); break;
      case Form::Matrix:
      case Form::WriteShuffled:
      case Form::WriteAtomic:
      case Form::Barrier: fail(ErrorKind::Internal, "a CPU has no workgroups");
    }
    placement_.end_statement();
  }
}

}  // namespace canter::cpu::x86
