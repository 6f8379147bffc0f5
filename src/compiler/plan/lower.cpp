#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/graph/ir/lengths.h"
#include "compiler/kernel/bit_fields.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/define.h"
#include "compiler/plan/elementwise.h"
#include "compiler/plan/task.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Exprs;
using kernel::Kind;
using kernel::LoadView;
using kernel::Scalar;
using Placement = Fusion::Placement;
using Aliases = std::unordered_map<Value, Value, ValueHash>;

Value resolve(const Aliases& aliases, Value value) {
  const auto found = aliases.find(value);
  return found == aliases.end() ? value : found->second;
}

// In memory a bool is a byte.
Expr load_element(int buffer, const Type& type, Expr position, bool written) {
  if (type.dtype != DType::Bool) return load(buffer, scalar_of(type.dtype), type.size(), position, written);
  const Expr byte = load(buffer, Scalar::I8, type.size(), position, written);
  return unequal(byte, byte.like(0));
}

// Moves each buffer's start to the first element that the kernel touches, so that kernels that differ only in
// where they work are equal.
void rebase_buffers(Task& task) {
  struct Reach {
    int64_t lo = INT64_MAX;
    int64_t hi = 0;
    int bytes = 0;
  };
  kernel::Kernel& kernel = *task.kernel;
  std::vector<Reach> reaches(kernel.buffer_count);
  auto touch = [&](int64_t buffer, Expr index, Scalar type, bool movable) {
    Reach& reach = reaches[buffer];
    const bool mixed = reach.bytes != 0 && reach.bytes != bytes_of(type);
    reach = {movable && !mixed ? std::min(reach.lo, index->lo) : 0, std::max(reach.hi, index->hi), bytes_of(type)};
  };
  for (Expr node : post_order(roots_of(kernel.stores))) {
    if (node.is(Kind::LoadNibble)) touch(node->imm, node[0], node->type, false);
    if (node.is(Kind::Load)) touch(node->imm, node[0], node->type, node[0]->hi < LoadView(node).size);
  }
  for (const kernel::Store& store : kernel.stores) touch(store.buffer, store.index, store.value->type, true);
  auto moves = [](const Reach& reach) { return reach.lo > 0 && reach.lo != INT64_MAX; };
  if (std::ranges::none_of(reaches, moves)) return;

  kernel::Substitution rebase([&](Expr node, std::span<const Expr> args) -> Expr {
    if (!node.is(Kind::Load) || !moves(reaches[node->imm])) return {};
    const Reach& reach = reaches[node->imm];
    return load(static_cast<int>(node->imm), node->type, reach.hi - reach.lo + 1, args[0] - reach.lo,
                LoadView(node).is_written);
  });
  kernel.stores = substitute(kernel.stores, rebase);
  for (kernel::Store& store : kernel.stores) {
    if (moves(reaches[store.buffer])) store.index = store.index - reaches[store.buffer].lo;
  }
  for (size_t i = 0; i < reaches.size(); ++i) {
    if (moves(reaches[i])) task.bindings[i].offset = reaches[i].lo * reaches[i].bytes;
  }
}

Expr known_element(const Task& task, int buffer, int64_t position) {
  const Binding& binding = task.bindings[buffer];
  const Literal* literal = buffer < std::ssize(task.writes) ? nullptr : constant_of(binding.value);
  if (literal == nullptr) return {};
  return literal_element(*task.kernel->pool, *literal, binding.offset / byte_width(binding.value.dtype()) + position);
}

// The element of a constant that counts in equal steps, as a folded arange does, as arithmetic on its position; or
// null.
Expr counted_element(const Literal& literal, Expr position) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const Type& type = literal.type();
  if ((type.dtype != DType::I32 && type.dtype != DType::I64) || literal.is_splat()) return {};
  const auto is_small = [&](int64_t i) { return literal.integer(i) > -kLargest && literal.integer(i) < kLargest; };
  if (!is_small(0) || !is_small(1)) return {};
  const int64_t step = literal.integer(1) - literal.integer(0);
  for (int64_t i = 2; i < type.size(); ++i) {
    if (!is_small(i) || literal.integer(i) != literal.integer(i - 1) + step) return {};
  }
  return from_index(position * step + literal.integer(0), scalar_of(type.dtype));
}

class KernelBuilder final : public Context {
 public:
  KernelBuilder(const Fusion& fusion, const Aliases& aliases, Task& task)
      : fusion_(fusion), aliases_(aliases), task_(task), kernel_(*(task.kernel = std::make_shared<kernel::Kernel>())) {}

  void build() {
    Node& node = *task_.node;
    for (size_t i = 0; i < node.types.size(); ++i) task_.writes.push_back(node.result(static_cast<int>(i)));
    const auto found = fusion_.side_outputs.find(&node);
    const auto sides = found == fusion_.side_outputs.end() ? std::span<const SideOutput>() : std::span(found->second);
    for (const SideOutput& side : sides) task_.writes.push_back(side.node->result());
    for (const Value& value : task_.writes) task_.bindings.push_back({value});

    RootDefinition root = root_axes(pool(), node);
    if (is_always_root(node.op)) {
      define_update(*this, node, root);
    } else {
      for (size_t i = 0; i < node.types.size(); ++i) add_store(root, i, root.indices);
    }
    kernel::Substitution import(
        [&](Expr leaf, std::span<const Expr> args) { return args.empty() ? import_leaf(pool(), leaf) : Expr(); });
    for (size_t i = 0; i < sides.size(); ++i) {
      Exprs indices;
      for (Expr index : sides[i].indices) indices.push_back(import(index));
      add_store(root, node.types.size() + i, indices);
    }
    for (kernel::Store& store : root.stores) {
      if (store.value->type == Scalar::Bool) store.value = unsigned_cast(store.value, Scalar::I8);
    }

    kernel_.axes = std::move(root.axes);
    kernel_.stores = std::move(root.stores);
    kernel_.buffer_count = static_cast<int>(task_.bindings.size());
    kernel_.in_place = node.op == Op::Scatter || node.op == Op::Scan;
    rebase_buffers(task_);
  }

  kernel::Pool& pool() override { return *kernel_.pool; }
  Expr new_var(int64_t extent) override { return pool().fresh_var(extent); }
  Expr current(int index, Expr position) override {
    return load_element(index, task_.node->types[index], position, true);
  }

  Expr nibble(Value bytes, Expr position) override {
    return make(Kind::LoadNibble, Scalar::I32, std::array{position}, buffer_of(bytes),
                std::array<int64_t, 2>{2 * bytes.type().size(), 0});
  }

  Expr element(Value value, const Exprs& indices) override {
    const Node& node = *value.node;
    if (value.type().size() == 0) return pool().constant(scalar_of(value.dtype()), 0);
    if (needs_no_kernel(node) || (node.op != Op::Constant && fusion_.placements[node.id] != Placement::Inline &&
                                  std::ranges::find(task_.writes, value) == task_.writes.end())) {
      return read(value, kernel::flatten(pool(), indices, value.shape()));
    }
    std::vector<uint32_t> key = {static_cast<uint32_t>(node.id)};
    for (Expr index : indices) key.push_back(index->id);
    Exprs& results = computed_[std::move(key)];
    attends_ |= node.op == Op::Attention;
    if (results.empty()) results = define(*this, node, indices);
    return results[value.index];
  }

 private:
  void add_store(RootDefinition& root, size_t output, const Exprs& indices) {
    const Value value = task_.writes[output];
    root.stores.push_back({static_cast<int>(output), kernel::flatten(pool(), indices, value.shape()),
                           element(value, indices), pool().boolean(true)});
  }

  Expr read(Value value, Expr position) {
    if (value.node->op == Op::Constant && position.is(Kind::Const) &&
        in_range(position, value.type().size()).is_constant(1)) {
      return literal_element(pool(), value.node->attributes.literal("value"), position->imm);
    }
    // Index arithmetic shows which tiles a mask hides.
    const Literal* literal = attends_ ? constant_of(value) : nullptr;
    if (const Expr counted = literal != nullptr ? counted_element(*literal, position) : Expr()) return counted;
    return load_element(buffer_of(value), value.type(), position, false);
  }

  int buffer_of(Value value) {
    value = resolve(aliases_, value);
    const auto found = std::ranges::find(task_.bindings, value, &Binding::value);
    if (found != task_.bindings.end()) return static_cast<int>(found - task_.bindings.begin());
    task_.bindings.push_back({value});
    task_.reads.push_back(value);
    return static_cast<int>(task_.bindings.size()) - 1;
  }

  const Fusion& fusion_;
  const Aliases& aliases_;
  Task& task_;
  kernel::Kernel& kernel_;
  std::map<std::vector<uint32_t>, Exprs> computed_;
  bool attends_ = false;
};

class Lowering {
 public:
  explicit Lowering(const Fusion& fusion) : fusion_(fusion) {}

  TaskList lower_region(const Region& region) {
    TaskList list{.parameters = region.parameters};
    for (Node* node : region.nodes) {
      if (fusion_.placements[node->id] != Placement::Root) continue;
      if (const Value same = same_bytes(*node)) {
        aliases_[node->result()] = resolve(aliases_, same);
      } else {
        list.tasks.push_back(is_opaque(node->op) ? opaque_task(*node) : kernel_task(*node));
      }
    }
    for (const Value& result : region.results) list.results.push_back(resolve(aliases_, result));
    return list;
  }

 private:
  // The value in memory that has the node's bytes already, if any.
  Value same_bytes(const Node& node) const {
    const bool keeps_bytes =
        only_reshapes(node) || (node.op == Op::BitcastConvert && bit_width(node.type().dtype) >= 8);
    const bool limits_demand = node.attributes.find(kLengths) != nullptr;  // Only a kernel can.
    if (!keeps_bytes || limits_demand || fusion_.side_outputs.contains(&node)) return {};
    const Node& source = *node.operands[0].node;
    const bool stored =
        needs_no_kernel(source) || (source.op != Op::Constant && fusion_.placements[source.id] != Placement::Inline);
    return stored ? node.operands[0] : same_bytes(source);
  }

  Task kernel_task(Node& node) const {
    Task task{.node = &node};
    KernelBuilder(fusion_, aliases_, task).build();
    normalize_axes(*task.kernel);
    const auto known = [&](int buffer, int64_t position) { return known_element(task, buffer, position); };
    if (find_nibbles(*task.kernel, known)) normalize_axes(*task.kernel);
    if (updated_operands(node) > 0) task.updates.resize(task.writes.size());
    for (size_t i = 0; i < updated_operands(node); ++i) {
      task.updates[i] = resolve(aliases_, node.operands[i]);
      task.reads.push_back(task.updates[i]);
    }
    return task;
  }

  Task opaque_task(Node& node) {
    Task task{.node = &node};
    for (const Value& operand : node.operands) task.operands.push_back(resolve(aliases_, operand));
    for (size_t i = 0; i < node.types.size(); ++i) task.writes.push_back(node.result(static_cast<int>(i)));
    task.reads = task.operands;
    if (node.op == Op::While) task.updates = task.operands;
    if (node.attributes.find("output_aliases") != nullptr) {
      for (int64_t alias : node.attributes.ints("output_aliases")) {
        task.updates.push_back(alias < 0 ? Value() : task.operands[alias]);
      }
    }
    if (node.op == Op::CustomCall) return task;

    for (const Region& region : node.regions) {
      const TaskList& body = task.bodies.emplace_back(lower_region(region));
      std::unordered_set<Value, ValueHash> known(body.parameters.begin(), body.parameters.end());
      auto capture = [&](const Values& values) {
        std::ranges::copy_if(values, std::back_inserter(task.reads), [&](Value v) { return known.insert(v).second; });
      };
      for (const Task& inner : body.tasks) known.insert(inner.writes.begin(), inner.writes.end());
      for (const Task& inner : body.tasks) capture(inner.reads);
      capture(body.results);
    }
    return task;
  }

  const Fusion& fusion_;
  Aliases aliases_;
};

}  // namespace

TaskList lower(const Region& body, const Fusion& fusion) { return Lowering(fusion).lower_region(body); }

}  // namespace canter::plan
