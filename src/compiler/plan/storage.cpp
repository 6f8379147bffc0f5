// assign_storage(): values get fresh storage as they are made. At the end of each region, a result's storage is
// merged into the place that the result must end up in, if that was free all along.
#include <algorithm>
#include <climits>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/ir/counter.h"
#include "compiler/plan/plan.h"
#include "compiler/plan/rotation.h"
#include "compiler/plan/task.h"

namespace canter::plan {
namespace {

constexpr int kAtEnd = INT_MAX;
constexpr int kLongestPeriod = 6;           // Of a rotation, in trips.
constexpr int64_t kMostRotatedSteps = 512;  // If they hold loops, whose own steps multiply at each level.

// Whether a loop's body may be written out once for each trip of a period.
bool may_unroll(std::vector<Step>& body, int period) {
  if (period > kLongestPeriod) return false;
  int64_t steps = 0;
  bool nested = false;
  for_each_step(body, [&](const Step& step) {
    ++steps;
    nested |= step.kind == Step::Kind::While;
  });
  return !nested || steps * period <= kMostRotatedSteps;
}

// Whether the step may write `written` in the very memory of `read`.
bool may_overwrite(const Step& step, int read, int written) {
  // A vectorised scan may read again the elements just before its last few.
  if (step.kind != Step::Kind::Kernel || step.node->op == Op::Scan) return false;
  const auto output = std::ranges::find(step.slots, written, &Slot::storage);
  if (output == step.slots.end()) return false;
  for (auto slot = step.slots.begin(); slot != step.slots.end(); ++slot) {
    if (slot->storage != read || slot == output) continue;
    const auto input = static_cast<int>(slot - step.slots.begin());
    const bool writes = std::ranges::count(step.kernel->stores, input, &kernel::Store::buffer) > 0;
    if (writes || slot->offset != output->offset ||
        !reads_only_what_it_writes(*step.kernel, input, static_cast<int>(output - step.slots.begin()))) {
      return false;
    }
  }
  return true;
}

// The value that a branch's result is made from by updates in place.
Value origin_of(const TaskList& body, Value value) {
  for (auto task = body.tasks.rbegin(); task != body.tasks.rend(); ++task) {
    const auto written = std::ranges::find(task->writes, value);
    if (written == task->writes.end()) continue;
    const auto index = static_cast<size_t>(written - task->writes.begin());
    if (task->node->op == Op::Case) {
      Value inner;
      for (const TaskList& branch : task->bodies) inner = inner ? inner : origin_of(branch, branch.results[index]);
      value = inner;
    } else {
      value = task->updates.empty() ? Value() : task->updates[index];
    }
  }
  return value;
}

class RegionPlanner {
 public:
  RegionPlanner(Plan& plan, const RegionPlanner* outer, TaskList& list)
      : plan_(plan), outer_(outer), list_(list), first_own_(static_cast<int>(plan.storages.size())) {
    for (int i = 0; i < std::ssize(list.tasks); ++i) {
      for (const Value& value : list.tasks[i].reads) last_read_[value] = i;
    }
    for (const Value& value : list.results) last_read_[value] = kAtEnd;
  }

  // `owned` lets this region overwrite the storage once it is done with the value.
  void bind(Value value, int storage, bool owned) { homes_[value] = {storage, owned}; }

  void plan_tasks() {
    for (position_ = 0; position_ < std::ssize(list_.tasks); ++position_) {
      Task& task = list_.tasks[position_];
      if (task.kernel) {
        plan_kernel(task);
      } else if (task.node->op == Op::While) {
        plan_while(task);
      } else if (task.node->op == Op::Case) {
        plan_case(task);
      } else {
        plan_routine(task);
      }
    }
  }

  // The region's steps, which leave result i in places[i].
  std::vector<Step> deliver(const std::vector<int>& places) {
    copy_all(settle_results(places), places);
    return std::move(steps_);
  }

 private:
  struct Home {
    int storage;
    bool owned;
  };

  // Has result i made in places[i] where that is possible, and returns where each is.
  std::vector<int> settle_results(const std::vector<int>& places) {
    std::vector<int> sources;
    for (const Value& result : list_.results) sources.push_back(storage_of(result));
    const std::unordered_map<int, int> merged = merge_results(sources, places);
    auto rename = [&](int& storage) {
      if (const auto found = merged.find(storage); found != merged.end()) storage = found->second;
    };
    for_each_slot(steps_, [&](Slot& slot) { rename(slot.storage); });
    std::ranges::for_each(sources, rename);
    return sources;
  }

  // Copies as if all at once: what is about to be overwritten is set aside first.
  void copy_all(std::vector<int> sources, const std::vector<int>& places) {
    std::unordered_set<int> overwritten;
    for (size_t i = 0; i < places.size(); ++i) {
      if (sources[i] == places[i]) continue;
      if (overwritten.contains(sources[i])) sources[i] = copy_of(sources[i]);
      overwritten.insert(places[i]);
    }
    for (size_t i = 0; i < places.size(); ++i) copy(sources[i], places[i]);
  }

  // The steps of the body of `loop`. Large carries stay where a trip leaves them, and the next trip is written out
  // again to find them there.
  std::vector<Step> deliver_trips(const Step& loop, const std::vector<int>& carries) {
    const std::vector<int> sources = settle_results(carries);
    Rotation rotation(plan_, carries, sources, first_own_);
    // The condition is tested again after a rotated loop leaves.
    const auto has_effects = [](const Node* node) { return has_side_effects(*node); };
    if (std::ranges::any_of(loop.node->regions[0].nodes, has_effects) || !may_unroll(steps_, rotation.period()))
      rotation = {};
    const auto places_after = [&](int trips) {
      std::vector<int> places;
      for (const int carry : carries) places.push_back(rotation.after(carry, trips));
      return places;
    };
    copy_all(sources, places_after(1));
    const std::vector<Step> first_trip = std::exchange(steps_, {});
    std::vector<Phase> phases;
    for (int trip = 0; trip < rotation.period(); ++trip) {
      copy_all(places_after(trip + 1), carries);
      phases.push_back({rotation.after(first_trip, trip), std::exchange(steps_, {})});
    }
    return nest_phases(loop, rotation, std::move(phases));
  }

  std::unordered_map<int, int> merge_results(const std::vector<int>& sources, const std::vector<int>& places) {
    std::unordered_map<int, std::pair<int, int>> spans;  // The first and last step that touches each storage.
    for (int i = 0; i < std::ssize(steps_); ++i) {
      auto touch = [&](Slot& slot) { spans.try_emplace(slot.storage, i, i).first->second.second = i; };
      std::ranges::for_each(steps_[i].slots, touch);
      for (std::vector<Step>& body : steps_[i].bodies) for_each_slot(body, touch);
    }
    for (int source : sources) spans.try_emplace(source, 0, 0).first->second.second = kAtEnd;

    std::unordered_map<int, int> merged;
    for (size_t i = 0; i < places.size(); ++i) {
      const int source = sources[i];
      const bool own = source >= first_own_ && plan_.storages[source].kind == Storage::Kind::Temporary;
      if (!own || merged.contains(source)) continue;
      const int first = spans[source].first;
      const int last = spans.contains(places[i]) ? spans[places[i]].second : -1;
      if (last > first || (last == first && !may_overwrite(steps_[first], places[i], source))) continue;
      if (last == first) steps_[first].kernel->in_place = true;
      merged[source] = places[i];
    }
    return merged;
  }

  int add_storage(Storage storage) {
    plan_.storages.push_back(std::move(storage));
    return static_cast<int>(plan_.storages.size()) - 1;
  }

  int new_temporary(int64_t bytes) { return add_storage({.bytes = bytes}); }

  int storage_of(Value value) {
    for (const RegionPlanner* planner = this; planner != nullptr; planner = planner->outer_) {
      if (const auto found = planner->homes_.find(value); found != planner->homes_.end()) return found->second.storage;
    }
    if (value.node->op == Op::Undefined) return new_temporary(value.type().bytes());
    expect(value.node->op == Op::Constant, "a value is made before it is read");
    const int storage = add_storage({.kind = Storage::Kind::Constant,
                                     .bytes = value.type().bytes(),
                                     .constant = value.node->attributes.literal("value")});
    bind(value, storage, false);
    return storage;
  }

  void copy(int from, int to) {
    const int64_t bytes = plan_.storages[to].bytes;
    if (from != to && bytes > 0) steps_.push_back({.kind = Step::Kind::Copy, .slots = {{from}, {to}}, .bytes = bytes});
  }

  int copy_of(int storage) {
    const int fresh = new_temporary(plan_.storages[storage].bytes);
    copy(storage, fresh);
    return fresh;
  }

  bool dies_here(Value value) const {
    const auto found = homes_.find(value);
    return found != homes_.end() && found->second.owned && last_read_.at(value) == position_;
  }

  // Storage that holds `value` and may be overwritten: its own, if `may_share` and nothing needs it later.
  int take(Value value, bool may_share) {
    if (value.node->op == Op::Undefined) return new_temporary(value.type().bytes());
    if (!may_share || !dies_here(value)) return copy_of(storage_of(value));
    homes_[value].owned = false;
    return homes_[value].storage;
  }

  // Gives each of the task's results storage. `may_share` is asked about those that update a value.
  std::vector<int> place_writes(const Task& task, const std::function<bool(size_t)>& may_share) {
    std::vector<int> places;
    for (size_t i = 0; i < task.writes.size(); ++i) {
      const bool updates = i < task.updates.size() && task.updates[i];
      places.push_back(updates ? take(task.updates[i], may_share(i)) : new_temporary(task.writes[i].type().bytes()));
    }
    for (size_t i = 0; i < places.size(); ++i) bind(task.writes[i], places[i], true);
    return places;
  }

  void plan_kernel(Task& task) {
    place_writes(task, [&](size_t output) {
      const auto input = std::ranges::find(task.bindings, task.updates[output], &Binding::value);
      if (input == task.bindings.end()) return true;
      const bool safe = task.node->op == Op::DynamicUpdateSlice && input->offset == task.bindings[output].offset &&
                        reads_only_what_it_writes(*task.kernel, static_cast<int>(input - task.bindings.begin()),
                                                  static_cast<int>(output));
      task.kernel->in_place |= safe;
      return safe;
    });
    Step step{.kind = Step::Kind::Kernel, .node = task.node, .kernel = task.kernel};
    for (const Binding& binding : task.bindings) step.slots.push_back({storage_of(binding.value), binding.offset});
    steps_.push_back(std::move(step));
  }

  // Updates in place the values that the task reads in no other way.
  std::vector<int> place_opaque_writes(const Task& task) {
    std::unordered_map<Value, int, ValueHash> counts;
    for (const Value& value : task.reads) ++counts[value];
    return place_writes(task, [&](size_t i) { return counts[task.updates[i]] == 1; });
  }

  void plan_routine(const Task& task) {
    Step step{.kind = Step::Kind::Routine, .node = task.node};
    for (const Value& operand : task.operands) step.slots.push_back({storage_of(operand)});
    for (int place : place_opaque_writes(task)) step.slots.push_back({place});
    steps_.push_back(std::move(step));
  }

  void plan_while(Task& task) {
    const std::vector<int> carries = place_opaque_writes(task);
    const int condition = new_temporary(1);
    Step step{.kind = Step::Kind::While, .node = task.node, .slots = {{condition}}};
    if (const std::optional<Counter> counter = counter_of(*task.node)) step.trips = counter->trips;
    for (int carry : carries) step.slots.push_back({carry});
    for (TaskList& body : task.bodies) {
      const bool decides = &body == task.bodies.data();
      RegionPlanner inner(plan_, this, body);
      for (size_t i = 0; i < carries.size(); ++i) inner.bind(body.parameters[i], carries[i], !decides);
      inner.plan_tasks();
      step.bodies.push_back(decides ? inner.deliver({condition}) : inner.deliver_trips(step, carries));
    }
    steps_.push_back(std::move(step));
  }

  // A result takes over the storage of a value that some branch updates into it, or passes on.
  void plan_case(Task& task) {
    Values taken(task.writes.size());
    std::vector<int> places;
    for (size_t i = 0; i < task.writes.size(); ++i) {
      for (const TaskList& body : task.bodies) {
        const Value origin = origin_of(body, body.results[i]);
        if (!taken[i] && origin && origin != task.operands[0] && dies_here(origin)) taken[i] = origin;
      }
      places.push_back(taken[i] ? take(taken[i], true) : new_temporary(task.writes[i].type().bytes()));
    }
    Step step{.kind = Step::Kind::Case, .node = task.node, .slots = {{storage_of(task.operands[0])}}};
    for (TaskList& body : task.bodies) {
      RegionPlanner inner(plan_, this, body);
      for (size_t i = 0; i < places.size(); ++i) {
        if (taken[i]) inner.bind(taken[i], places[i], true);
      }
      inner.plan_tasks();
      step.bodies.push_back(inner.deliver(places));
    }
    for (size_t i = 0; i < places.size(); ++i) bind(task.writes[i], places[i], true);
    steps_.push_back(std::move(step));
  }

  Plan& plan_;
  const RegionPlanner* outer_;
  TaskList& list_;
  int first_own_;  // Storage from this one on was made for this region.
  int position_ = 0;
  std::unordered_map<Value, Home, ValueHash> homes_;
  std::unordered_map<Value, int, ValueHash> last_read_;
  std::vector<Step> steps_;
};

}  // namespace

Plan assign_storage(TaskList& list, const std::vector<int>& result_aliases) {
  Plan plan;
  std::vector<int> places;
  auto add = [&](Storage::Kind kind, const Values& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      plan.storages.push_back({.kind = kind, .bytes = values[i].type().bytes(), .index = static_cast<int>(i)});
    }
  };
  add(Storage::Kind::Argument, list.parameters);
  add(Storage::Kind::Result, list.results);

  RegionPlanner planner(plan, nullptr, list);
  for (size_t i = 0; i < list.parameters.size(); ++i) planner.bind(list.parameters[i], static_cast<int>(i), false);
  for (size_t i = 0; i < list.results.size(); ++i) {
    places.push_back(static_cast<int>(list.parameters.size() + i));
    if (result_aliases[i] >= 0) planner.bind(list.parameters[result_aliases[i]], places[i], true);
  }
  planner.plan_tasks();
  plan.steps = planner.deliver(places);
  return plan;
}

}  // namespace canter::plan
