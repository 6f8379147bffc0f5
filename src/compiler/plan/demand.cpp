// From the results back. What is demanded of a kernel's stores is a set of conditions on its variables, such as
// "row < length". They hold for all that those stores are computed from, a mask adds its own, and where one is a
// condition on a digit of a load's index, it limits what is demanded of that buffer in turn.
#include "compiler/plan/demand.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "compiler/graph/ir/lengths.h"
#include "compiler/kernel/index.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::Limit;
using kernel::Limits;

// `digit` is below the length at `entry`.
struct Condition {
  Expr digit;
  int64_t entry;
  bool operator==(const Condition&) const = default;
};
using Conditions = std::vector<Condition>;

// What has several readers is needed wherever any of them needs it.
template <typename Map, typename Item>
void add_reader(Map& demands, const typename Map::key_type& key, const std::vector<Item>& limits) {
  const auto [known, is_first] = demands.try_emplace(key, limits);
  std::erase_if(known->second, [&](const Item& limit) { return std::ranges::find(limits, limit) == limits.end(); });
}

class DemandFinder {
 public:
  DemandFinder(Value table, Ints extents) : table_(table), extents_(std::move(extents)) {}

  void add_result(Value value, const Attributes& attributes) {
    add_reader(demands_, value, stated_limits(value, attributes));
  }

  void add_list(TaskList& list) {
    for (Task& task : std::views::reverse(list.tasks)) {
      if (task.kernel) {
        add_kernel(task);
      } else if (task.node->op == Op::While) {
        add_loop(task);
      } else {
        add_other(task);
      }
    }
  }

  // Gives the table to each kernel that can skip something. Returns whether there is one.
  bool attach(TaskList& list) const {
    bool any = false;
    for (Task& task : list.tasks) {
      bool reads_table = task.kernel && !task.kernel->demand.is_whole();
      if (reads_table) {
        ++task.kernel->buffer_count;
        task.bindings.push_back({table_});
      }
      for (TaskList& body : task.bodies) reads_table = attach(body) || reads_table;
      if (reads_table && std::ranges::count(task.reads, table_) == 0) task.reads.push_back(table_);
      any = any || reads_table;
    }
    return any;
  }

 private:
  Limits stated_limits(Value value, const Attributes& attributes) const {
    Limits limits;
    const Ints pairs = attributes.find(kLengths) != nullptr ? attributes.ints(kLengths) : Ints();
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const int64_t extent = extents_[pairs[i + 1]];
      const int64_t bytes = value.type().bytes();
      if (bytes > 0 && bytes % (pairs[i] * extent) == 0)
        limits.push_back({bytes / pairs[i] / extent, extent, pairs[i + 1]});
    }
    return limits;
  }

  void add_kernel(Task& task) {
    kernel::Demand demand = {.table = task.kernel->buffer_count, .table_size = std::ssize(extents_)};
    const bool may_skip = task.kernel->is_parallel() && !task.kernel->in_place;
    for (size_t i = 0; i < task.writes.size(); ++i) {
      Limits limits = may_skip ? demands_[task.writes[i]] : Limits();
      for (const Limit& limit : stated_limits(task.writes[i], task.writes[i].node->attributes)) {
        if (may_skip && std::ranges::count(limits, limit) == 0) limits.push_back(limit);
      }
      demand.outputs.push_back(task.bindings[i].offset == 0 ? limits : Limits());
      if (i < task.updates.size() && task.updates[i]) add_reader(demands_, task.updates[i], limits);
    }
    add_loads(task, demand);
    task.kernel->demand = std::ranges::all_of(demand.outputs, &Limits::empty) ? kernel::Demand() : std::move(demand);
  }

  // A carry is needed where what follows the loop, its condition or its next trip needs it. Each round can only drop
  // limits, so they soon settle.
  void add_loop(Task& loop) {
    TaskList& condition = loop.bodies[0];
    TaskList& body = loop.bodies[1];
    add_reader(demands_, condition.results[0], Limits());
    add_list(condition);
    for (std::optional<std::vector<Limits>> before;; add_list(body)) {
      std::vector<Limits> carried;
      for (size_t i = 0; i < loop.writes.size(); ++i) {
        for (const Value read : {condition.parameters[i], body.parameters[i]}) {
          if (demands_.contains(read)) add_reader(demands_, loop.writes[i], Limits(demands_.at(read)));
        }
        carried.push_back(demands_[loop.writes[i]]);
        for (const Value source : {body.results[i], loop.operands[i]}) add_reader(demands_, source, carried.back());
      }
      for (const Value parameter : body.parameters) {
        if (demands_.contains(parameter)) carried.push_back(demands_.at(parameter));
      }
      if (std::exchange(before, carried) == carried) return;
    }
  }

  // A branch or a routine.
  void add_other(Task& task) {
    for (const Value value : task.operands) add_reader(demands_, value, Limits());
    for (TaskList& branch : task.bodies) {
      for (size_t i = 0; i < task.writes.size(); ++i) {
        add_reader(demands_, branch.results[i], Limits(demands_[task.writes[i]]));
      }
      add_list(branch);
    }
  }

  void add_loads(const Task& task, const kernel::Demand& demand) {
    kernel::ExprMap<Conditions> needs;
    for (const kernel::Store& store : task.kernel->stores) {
      Conditions conditions;
      for (const Limit& limit : demand.limits_of(store.buffer, store.value->type)) {
        conditions.push_back({limit.digit(store.index), limit.entry});
      }
      add_reader(needs, store.value, conditions);
      for (Expr root : {store.index, store.guard}) add_reader(needs, root, Conditions());
    }
    const kernel::Exprs nodes = post_order(roots_of(task.kernel->stores));
    for (Expr node : std::views::reverse(nodes)) {
      // A step of a scan or a fold also feeds the later ones.
      const Conditions conditions = node.is(Kind::Scan) || node.is(Kind::Fold) ? Conditions() : needs[node];
      if (is_load(node)) add_load(task, node, conditions);
      for (size_t i = 0; i < node->args.size(); ++i) {
        Conditions narrowed = conditions;
        if (node.is(Kind::Select) && i == 1) add_masks(task, node[0], narrowed);
        add_reader(needs, node[i], narrowed);
      }
    }
  }

  void add_masks(const Task& task, Expr mask, Conditions& conditions) const {
    if (mask.is(Kind::And)) {
      for (Expr part : mask->args) add_masks(task, part, conditions);
    }
    if (!mask.is(Kind::Lt) || !mask[1].is(Kind::Load) || !mask[1][0].is(Kind::Const)) return;
    const Binding& source = task.bindings[mask[1]->imm];
    const Expr digit = kernel::as_index(mask[0]);
    if (!digit || source.value != table_ || mask[1]->type != kernel::Scalar::I32) return;
    conditions.push_back({digit, source.offset / bytes_of(mask[1]->type) + mask[1][0]->imm});
  }

  void add_load(const Task& task, Expr load, const Conditions& conditions) {
    const Binding& source = task.bindings[load->imm];
    const int64_t bytes = bytes_of(load->type);
    Limits limits;
    for (const auto& [digit, entry] : load.is(Kind::Load) && source.offset % bytes == 0 ? conditions : Conditions()) {
      if (extents_[entry] == 0) continue;
      if (const auto stride = stride_of_digit(load[0] + source.offset / bytes, digit, extents_[entry])) {
        limits.push_back({*stride * bytes, extents_[entry], entry});
      }
    }
    std::ranges::sort(limits);
    limits.erase(std::ranges::unique(limits).begin(), limits.end());
    const bool is_output = load->imm < std::ssize(task.updates) && task.updates[load->imm];
    add_reader(demands_, is_output ? task.updates[load->imm] : source.value, limits);
  }

  Value table_;
  Ints extents_;
  std::unordered_map<Value, Limits, ValueHash> demands_;  // In bytes.
};

}  // namespace

Value length_table(const Function& function) {
  const std::vector<Attributes>& attributes = function.parameter_attributes;
  return !attributes.empty() && attributes.back().find(kLengthTable) != nullptr ? function.body.parameters.back()
                                                                                : Value();
}

bool is_length_mask(const Node& node, Value table) {
  if (!table || node.types.empty() || node.type().dtype != DType::Bool) return false;
  const auto compares = [&](const Node& test) { return test.op == Op::Compare && viewed(test.operands[1]) == table; };
  if (info(node.op).kind == OpKind::View) return is_length_mask(*viewed(node.operands[0]).node, table);
  if (node.op != Op::And) return compares(node);
  return std::ranges::all_of(node.operands, [&](Value part) { return compares(*viewed(part).node); });
}

void find_demand(const Function& function, TaskList& list) {
  const Value table = length_table(function);
  if (!table) return;
  const Ints& extents = function.parameter_attributes.back().ints(kLengthTable);
  if (table.type() != Type(DType::I32, {std::ssize(extents)})) return;
  DemandFinder finder(table, extents);
  for (size_t i = 0; i < list.results.size(); ++i) finder.add_result(list.results[i], function.result_attributes[i]);
  finder.add_list(list);
  finder.attach(list);
}

}  // namespace canter::plan
