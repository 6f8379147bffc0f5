// The Profiler extension, through which jax.profiler.trace gets the steps that ran.
#include <cstdio>
#include <utility>

#include "api/pjrt/table.h"
#include "api/pjrt/xspace.h"

namespace canter::pjrt {
namespace {

constexpr int kProfilerType = 1;

// A host makes one for each platform that it loaded this library as. The first to start gets all the steps.
struct Profiler {
  void start() { is_tracing = is_tracing || start_trace(); }

  void stop() {
    if (!std::exchange(is_tracing, false)) return;
    const Trace trace = stop_trace();
    xspace = to_xspace(trace);
    if (trace.steps > trace.events.size()) {
      std::fprintf(stderr, "canter: the trace holds the first %zu of %zu steps\n", trace.events.size(), trace.steps);
    }
  }

  bool is_tracing = false;
  std::string xspace;
};

// Unlike PJRT's own, these arguments have no extension, and hosts leave their sizes unset.
struct CreateArgs {
  size_t struct_size;
  Text options;
  Profiler* profiler;
};

struct ProfilerArgs {
  size_t struct_size;
  Profiler* profiler;
};

struct CollectArgs : ProfilerArgs {
  char* buffer;
  size_t size;
};

// XLA passes no buffer and reads ours. The interface also lets a host come back with its own.
void collect(CollectArgs& args) {
  std::string& xspace = args.profiler->xspace;
  if (args.buffer == nullptr) {
    args.buffer = xspace.data();
  } else if (args.buffer != xspace.data()) {
    xspace.copy(args.buffer, xspace.size());
  }
  args.size = xspace.size();
}

}  // namespace

const Extension* profiler_extension(const Api& api, const Extension* next) {
  const auto slot = [&](Slot name) { return api.slots[static_cast<size_t>(name)]; };
  static const struct {
    Header header;
    void *destroy_error, *error_message, *error_code, *create, *destroy, *start, *stop, *collect;
  } functions = {
      {sizeof functions, nullptr},
      // Its errors have the layouts of PJRT's.
      slot(Slot::ErrorDestroy),
      slot(Slot::ErrorMessage),
      slot(Slot::ErrorGetCode),
      entry_point([](CreateArgs& args) { args.profiler = new Profiler; }),
      entry_point([](ProfilerArgs& args) {
        if (args.profiler->is_tracing) stop_trace();
        delete args.profiler;
      }),
      entry_point([](ProfilerArgs& args) { args.profiler->start(); }),
      entry_point([](ProfilerArgs& args) { args.profiler->stop(); }),
      entry_point([](CollectArgs& args) { collect(args); }),
  };
  static const struct {
    Extension base;
    const void* functions;
    int64_t context_id;
  } extension = {{sizeof extension, kProfilerType, next}, &functions, 0};
  return &extension.base;
}

}  // namespace canter::pjrt
