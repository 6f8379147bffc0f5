#include "compiler/cpu/native_loop.h"

#include <algorithm>
#include <array>

#include "compiler/cpu/schedule.h"

namespace canter::cpu {
namespace {

using Form = Statement::Form;
using StepKind = plan::Step::Kind;

constexpr int64_t kStackedBytes = 256;  // Larger arrays stay where they are.
constexpr int64_t kLargestCopy = 1024;
constexpr double kLargestKernel = 50000;  // In operations; a larger one may want threads or tiles.
constexpr double kAverageKernel = 600;
constexpr double kLargestLoop = 12000;  // In nodes of code.

// Whether the kernel is best as straight-line scalar code, which leaves its elements in registers. Elementary functions
// are so long that a few of them pay for packing a vector.
bool is_scalar(const kernel::Kernel& kernel) {
  if (kernel.points() > 12 || work_of(kernel).operations > 600) return false;
  const auto is_function = [](Expr node) { return node.is(Kind::Math) && node->vars.any(); };
  return kernel.points() < 3 || kernel.axes.size() > 1 ||
         std::ranges::none_of(kernel::post_order(roots_of(kernel.stores)), is_function);
}

struct LoopSize {
  double kernels = 0;
  double operations = 0;
  double code = 0;
  bool fits = true;

  void add(const plan::Step& step) {
    // A rotated loop leaves only once, so it may copy any amount then.
    const bool may_leave = step.kind == StepKind::Case && step.node->op == Op::While;
    fits &= step.kind != StepKind::Routine && step.kind != StepKind::Chain &&
            (step.kind != StepKind::Copy || step.bytes <= kLargestCopy);
    if (step.kernel) {
      const double work = work_of(*step.kernel).operations;
      fits &= work <= kLargestKernel;
      kernels += 1;
      operations += work;
      code += is_scalar(*step.kernel) ? work : 2.0 * step.kernel->pool->size();
    }
    for (const auto& body : std::span(step.bodies).subspan(may_leave ? 1 : 0)) {
      for (const plan::Step& inner : body) {
        if (fits) add(inner);
      }
    }
  }
};

Statement copy(kernel::Pool& pool, int from, int to, int64_t bytes) {
  return {.form = Form::Copy,
          .end = pool.index(bytes),
          .pointers = {{from, Scalar::I8, pool.index(0)}, {to, Scalar::I8, pool.index(0)}}};
}

Statement large_copy(kernel::Pool& pool, int from, int to, int64_t bytes, const Target& target) {
  pool.reuse_vars(0);
  const Expr byte = pool.fresh_var(bytes);
  const kernel::Store store = {to, byte, load(from, Scalar::I8, bytes, byte), pool.boolean(true)};
  return scope(build_nest(target, {{byte, target.lanes(Scalar::I8)}}, {store}).loops());
}

}  // namespace

bool is_small_loop(const plan::Step& loop) {
  LoopSize size;
  size.add(loop);
  return size.fits && size.operations <= kAverageKernel * size.kernels && size.code <= kLargestLoop;
}

NativeLoop::NativeLoop(const plan::Plan& plan, const plan::Step& loop) : plan_(plan), loop_(loop) {
  survey(loop);
  for (size_t i = 1; i < loop.slots.size(); ++i) homes_[loop.slots[i].storage].carried = true;
  int stack_slots = 0;
  for (int storage : storages_) {
    Home& home = homes_[storage];
    const int64_t bytes = plan.storages[storage].bytes;
    if (bytes <= kStackedBytes) home.stack_slot = stack_slots++;
    if (home.stack_slot < 0 || home.carried || !home.written) {
      home.argument = static_cast<int>(arguments_.size());
      arguments_.push_back(storage);
    }
    words_.push_back(std::min(bytes, kStackedBytes + 1));
  }
}

void NativeLoop::survey(const plan::Step& step) {
  words_.insert(words_.end(),
                {static_cast<int64_t>(step.kind), step.bytes, std::ssize(step.slots), std::ssize(step.bodies)});
  for (const plan::Slot& slot : step.slots) {
    const auto [home, is_new] = homes_.try_emplace(slot.storage, Home{.number = static_cast<int>(storages_.size())});
    if (is_new) storages_.push_back(slot.storage);
    words_.insert(words_.end(), {home->second.number, slot.offset});
  }
  if (step.kind == StepKind::Copy) homes_[step.slots[1].storage].written = true;
  if (step.kernel) {
    for (const kernel::Store& store : step.kernel->stores) homes_[step.slots[store.buffer].storage].written = true;
    const kernel::Fingerprint print = kernel::fingerprint(*step.kernel);
    words_.insert(words_.end(), {static_cast<int64_t>(print.low), static_cast<int64_t>(print.high)});
  }
  for (const auto& body : step.bodies) {
    words_.push_back(std::ssize(body));
    for (const plan::Step& inner : body) survey(inner);
  }
}

int NativeLoop::buffer_for(const plan::Slot& slot, Procedure& procedure) const {
  const Home& home = homes_.at(slot.storage);
  const bool stacked = home.stack_slot >= 0;
  procedure.buffers.push_back(
      {stacked ? MemorySpace::Stack : MemorySpace::Argument, stacked ? home.stack_slot : home.argument, slot.offset});
  return static_cast<int>(procedure.buffers.size()) - 1;
}

Statement NativeLoop::translate(const plan::Step& step, const Target& target, Procedure& procedure) const {
  kernel::Pool& pool = *procedure.pool;
  std::vector<int> buffers;
  for (const plan::Slot& slot : step.slots) buffers.push_back(buffer_for(slot, procedure));
  if (step.kind == StepKind::Copy) {
    return step.bytes <= kLargestCopy ? copy(pool, buffers[0], buffers[1], step.bytes)
                                      : large_copy(pool, buffers[0], buffers[1], step.bytes, target);
  }
  if (step.kernel) {
    pool.reuse_vars(0);
    const kernel::Kernel kernel = import_kernel(*step.kernel, procedure.pool, buffers);
    return scope(schedule_inline(kernel, target, is_scalar(*step.kernel), procedure));
  }

  const bool loops = step.kind == StepKind::While;
  const Expr value = load(buffers[0], loops || step.bytes == 1 ? Scalar::I8 : Scalar::I32, 1, pool.index(0), true);
  Statement statement{.form = loops ? Form::While : Form::Case,
                      .value = loops ? unequal(value, value.like(0)) : unsigned_cast(value, Scalar::I32)};
  for (const auto& body : step.bodies) {
    Block& block = statement.bodies.emplace_back();
    for (const plan::Step& inner : body) block.push_back(translate(inner, target, procedure));
  }
  return statement;
}

Procedure NativeLoop::build(const Target& target) const {
  Procedure procedure(std::make_shared<kernel::Pool>(), static_cast<int>(arguments_.size()), {"native-loop"});
  procedure.polls = true;
  Block after;
  for (int storage : storages_) {
    const Home& home = homes_.at(storage);
    if (home.stack_slot < 0) continue;
    const int64_t bytes = plan_.storages[storage].bytes;
    procedure.stack_slots.push_back(bytes);
    if (home.argument < 0) continue;
    const int stacked = buffer_for({storage}, procedure);
    procedure.body.push_back(copy(*procedure.pool, home.argument, stacked, bytes));
    if (home.carried) after.push_back(copy(*procedure.pool, stacked, home.argument, bytes));
  }
  procedure.body.push_back(translate(loop_, target, procedure));
  append(procedure.body, std::move(after));
  return procedure;
}

}  // namespace canter::cpu
