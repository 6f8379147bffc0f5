// The part of the C API that needs the compiler.
#include "api/c/handles.h"
#include "api/export/bundler.h"
#include "runtime/routines/registry.h"

using namespace canter;
using namespace canter::capi;

canter_error* canter_compile(const void* source, size_t size, const canter_option* options, size_t option_count,
                             canter_program** program) {
  return guarded([&] {
    *required(program, "program") = nullptr;
    bundler::Options settings = {.cpus = {""}};
    for (const auto& [key, value] : read_options(options, option_count)) settings.set(key, value);
    const auto text = list(static_cast<const char*>(source), size, "source");
    bundle::Bundle bundle = bundler::bundle_module({text.data(), text.size()}, "<program>", settings);
    *program = new canter_program{
        std::make_shared<const bundle::Model>(std::move(bundle), 0, prepare_routine, *settings.device)};
  });
}
