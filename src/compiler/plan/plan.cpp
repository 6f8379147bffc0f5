#include "compiler/plan/plan.h"

#include <algorithm>
#include <array>

#include "compiler/plan/demand.h"
#include "compiler/plan/fuse.h"
#include "compiler/plan/task.h"

namespace canter::plan {
namespace {

std::string to_string(const Plan& plan, Slot slot) {
  const Storage& storage = plan.storages[slot.storage];
  constexpr std::array kNames = {"argument", "result", "constant", "temporary", "tile", "prepared"};
  const bool numbered = storage.kind == Storage::Kind::Argument || storage.kind == Storage::Kind::Result;
  const std::string name =
      kNames[static_cast<size_t>(storage.kind)] + std::to_string(numbered ? storage.index : slot.storage);
  return slot.offset == 0 ? name : fmt::format("{}+{}", name, slot.offset);
}

void print(const Plan& plan, const std::vector<Step>& steps, const std::string& indent, std::string& text) {
  constexpr std::array kNames = {"kernel", "copy", "routine", "while", "case", "chain"};
  for (const Step& step : steps) {
    if (step.joins_wave) text += indent + "and beside that\n";
    text += indent + kNames[static_cast<size_t>(step.kind)];
    if (step.kind == Step::Kind::Copy) text += fmt::format(" of {} bytes", step.bytes);
    for (const Slot& slot : step.slots) text += " " + to_string(plan, slot);
    if (step.node != nullptr)
      text += fmt::format("  // {} at {}", info(step.node->op).name, to_string(step.node->location));
    if (step.kernel) {
      const kernel::Work work = work_of(*step.kernel);
      text += fmt::format(", {:.0f} operations, {:.0f} bytes", work.operations, work.bytes);
    }
    text += "\n";
    if (step.kernel) text += kernel::to_string(*step.kernel);
    for (const std::vector<Step>& body : step.bodies) {
      text += indent + "{\n";
      print(plan, body, indent + "  ", text);
      text += indent + "}\n";
    }
  }
}

}  // namespace

void for_each_step(std::vector<Step>& steps, const std::function<void(Step&)>& visit) {
  for (Step& step : steps) {
    visit(step);
    for (std::vector<Step>& body : step.bodies) for_each_step(body, visit);
  }
}

void for_each_slot(std::vector<Step>& steps, const std::function<void(Slot&)>& visit) {
  for_each_step(steps, [&](Step& step) { std::ranges::for_each(step.slots, visit); });
}

Plan make_plan(const Module& module, const std::vector<int>& result_aliases, const Target& target, Dump& dump) {
  const Region& body = module.functions[0].body;
  Values targets;
  for (int alias : result_aliases) targets.push_back(alias < 0 ? Value() : body.parameters[alias]);
  Fusion fusion;
  TaskList tasks;
  Plan plan;
  dump.stage("fuse", [&] { fusion = fuse(module, body, target); });
  dump.stage("write-kernels", [&] { tasks = lower(body, fusion); });
  dump.stage("find-demand", [&] { find_demand(module.functions[0], tasks); });
  dump.stage("order-kernels", [&] { order_tasks(tasks, targets); });
  const Dump::Output checked = {.verify = [&] { verify(plan, /*has_arena=*/false); }};
  dump.stage("assign-storage", [&] { plan = assign_storage(tasks, result_aliases); }, checked);
  const std::vector<Attributes>& attributes = module.functions[0].parameter_attributes;
  for (Storage& storage : plan.storages) {
    const bool is_described = storage.kind == Storage::Kind::Argument && storage.index < std::ssize(attributes);
    storage.is_frozen =
        is_described ? attributes[storage.index].flag(kFrozen) : storage.kind == Storage::Kind::Constant;
  }
  dump.stage("find-preparations", [&] { find_preparations(plan, target.tuning); }, checked);
  dump.stage("tile-chains", [&] { tile_chains(plan, target.tuning); }, checked);
  dump.stage("form-waves", [&] { form_waves(plan, target.tuning, target.threads); }, checked);
  const Dump::Output finished = {.print = [&] { return to_string(plan); },
                                 .verify = [&] { verify(plan, /*has_arena=*/true); }};
  dump.stage("lay-out-arena", [&] { lay_out_arena(plan); }, finished);
  return plan;
}

std::string to_string(const Plan& plan) {
  std::string text = fmt::format("arena of {} bytes\n", plan.arena_bytes);
  print(plan, plan.steps, "", text);
  if (!plan.preparations.empty()) text += "and once, before the first run\n";
  print(plan, plan.preparations, "", text);
  return text;
}

}  // namespace canter::plan
