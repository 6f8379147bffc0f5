#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/plan/task.h"

namespace canter::plan {
namespace {

// A task waits for those that it needs, and if it can, for those that it would like to follow.
struct Waits {
  std::vector<int> needed_by;
  std::vector<int> wanted_by;
  int needs = 0;
  int wants = 0;
};

std::vector<Waits> find_waits(const TaskList& list, const Values& targets) {
  const int count = static_cast<int>(list.tasks.size());
  std::unordered_map<Value, int, ValueHash> writer;
  std::unordered_map<Value, std::vector<int>, ValueHash> readers;
  std::vector<Waits> waits(count);
  auto need = [&](int first, int then) {
    waits[first].needed_by.push_back(then);
    ++waits[then].needs;
  };
  int last_effect = -1;
  for (int i = 0; i < count; ++i) {
    const Task& task = list.tasks[i];
    for (const Value& value : task.reads) {
      readers[value].push_back(i);
      if (const auto found = writer.find(value); found != writer.end()) need(found->second, i);
    }
    for (const Value& value : task.writes) writer[value] = i;
    if (!task.kernel && has_side_effects(*task.node)) {
      if (last_effect >= 0) need(last_effect, i);
      last_effect = i;
    }
  }

  auto overwrite = [&](Value value, int task) {
    const auto found = readers.find(value);
    if (found == readers.end()) return;
    for (int reader : found->second) {
      if (reader == task) continue;
      waits[reader].wanted_by.push_back(task);
      ++waits[task].wants;
    }
    readers.erase(found);  // Only one task can have its memory.
  };
  for (int i = count - 1; i >= 0; --i) {
    for (const Value& value : list.tasks[i].updates) overwrite(value, i);
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (const auto found = writer.find(list.results[i]); found != writer.end()) overwrite(targets[i], found->second);
  }
  return waits;
}

}  // namespace

void order_tasks(TaskList& list, const Values& targets) {
  std::vector<Waits> waits = find_waits(list, targets);
  std::set<std::pair<bool, int>> ready;  // Those that still want to wait come last.
  for (int i = 0; i < std::ssize(waits); ++i) {
    if (waits[i].needs == 0) ready.emplace(waits[i].wants > 0, i);
  }
  std::vector<Task> ordered;
  while (!ready.empty()) {
    const int next = ready.extract(ready.begin()).value().second;
    ordered.push_back(std::move(list.tasks[next]));
    for (int other : waits[next].wanted_by) {
      if (--waits[other].wants == 0 && ready.erase({true, other}) > 0) ready.emplace(false, other);
    }
    for (int other : waits[next].needed_by) {
      if (--waits[other].needs == 0) ready.emplace(waits[other].wants > 0, other);
    }
  }
  list.tasks = std::move(ordered);

  for (Task& task : list.tasks) {
    for (TaskList& body : task.bodies) {
      const bool loops = task.node->op == Op::While && &body == &task.bodies[1];
      order_tasks(body, loops ? body.parameters : Values());
    }
  }
}

}  // namespace canter::plan
