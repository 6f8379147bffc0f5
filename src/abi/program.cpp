#include "abi/program.h"

namespace canter {
namespace {

// `List` is Steps, const or not.
template <typename List, typename Visit>
void walk(List& steps, const Visit& visit) {
  for (auto& step : steps) {
    visit(step);
    if (auto* loop = std::get_if<WhileStep>(&step.action)) {
      walk(loop->test, visit);
      walk(loop->body, visit);
    } else if (auto* repeat = std::get_if<RepeatStep>(&step.action)) {
      walk(repeat->body, visit);
    } else if (auto* choice = std::get_if<CaseStep>(&step.action)) {
      for (auto& branch : choice->branches) walk(branch, visit);
    }
  }
}

}  // namespace

std::vector<Address> addresses_of(const Step& step) {
  if (const auto* kernel = std::get_if<KernelStep>(&step.action)) return kernel->arguments;
  if (const auto* copy = std::get_if<CopyStep>(&step.action)) return {copy->from, copy->to};
  if (const auto* dispatch = std::get_if<DispatchStep>(&step.action)) return dispatch->buffers;
  if (const auto* routine = std::get_if<RoutineStep>(&step.action)) return routine->buffers;
  if (const auto* loop = std::get_if<WhileStep>(&step.action)) return {loop->condition};
  if (const auto* choice = std::get_if<CaseStep>(&step.action)) return {choice->index};
  return {};
}

void for_each_step(const Steps& steps, const std::function<void(const Step&)>& visit) { walk(steps, visit); }

void for_each_step(Steps& steps, const std::function<void(Step&)>& visit) { walk(steps, visit); }

}  // namespace canter
