#include "runtime/device/routine.h"

#include "abi/routines.h"
#include "support/error.h"

namespace canter {
namespace {

template <typename Work>
auto at_source(const std::string& source, const Work& work) try {
  return work();
} catch (const Error& error) {
  if (source.empty()) throw;
  fail(error.kind(), "{}: {}", source, error.what());
}

}  // namespace

Routine resolve_routine(const Step& step, const RoutineResolver& resolver) {
  Routine routine = at_source(step.source, [&] { return resolver(std::get<RoutineStep>(step.action)); });
  if (step.name == routine_name::kFail) return routine;  // Each of its messages names a place of its own.
  return [routine = std::move(routine), source = step.source](void* const* buffers) {
    at_source(source, [&] { routine(buffers); });
  };
}

}  // namespace canter
