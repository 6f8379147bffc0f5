// verify(): what schedules may take for granted about a kernel.
#include "compiler/kernel/kernel.h"
#include "support/error.h"

namespace canter::kernel {
namespace {

bool is_arithmetic(Expr node) {
  const bool computes = node->kind >= Kind::Add && node->kind <= Kind::ULe && !node.is(Kind::WideMul);
  return computes || node.is(Kind::UCast) || node.is(Kind::Math);
}

}  // namespace

void verify(const Kernel& kernel) {
  VarSet bound = kernel.tile ? kernel.tile->vars : VarSet();
  for (const Axis& axis : kernel.axes) {
    expect(axis.var.is(Kind::Var) && (bound & axis.var->vars).none(), "each axis is a variable of its own");
    bound |= axis.var->vars;
  }
  const auto is_buffer = [&](int number) { return number >= 0 && number < kernel.buffer_count; };
  for (const Store& store : kernel.stores) {
    expect(is_buffer(store.buffer), "a store names one of the kernel's buffers");
    expect(store.index->type == Scalar::Index && store.guard->type == Scalar::Bool, "a store has an index and a guard");
    expect(store.value->type != Scalar::Index && store.value->type != Scalar::Bool, "a stored value has a size");
  }
  const Exprs roots = roots_of(kernel.stores);
  for (Expr root : roots) expect((root->vars & ~bound).none(), "a kernel's variables are all bound");
  for (Expr node : post_order(roots)) {
    expect(&node.pool() == kernel.pool.get(), "a kernel's expressions are in its pool");
    expect(node->lanes == 1, "a kernel has no vectors before it is scheduled");
    if (is_arithmetic(node)) expect(!is_half(node->type) && !is_half(node[0]->type), "halves are computed on in f32");
    if (is_load(node)) expect(is_buffer(LoadView(node).buffer), "a load names one of the kernel's buffers");
  }
}

}  // namespace canter::kernel
