#include "api/export/variants.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "abi/routines.h"
#include "api/probe/probe.h"
#include "runtime/model/file.h"
#include "runtime/model/host_cpu.h"
#include "runtime/routines/registry.h"

namespace canter::bundler {
namespace {

constexpr size_t kWorthSharing = 64 << 10;

bundle::Blob shared_blob(const bundle::Bundle& bundle, const Bytes& bytes) {
  for (size_t i = 0; bytes.size() >= kWorthSharing && i < bundle.variants.size(); ++i) {
    for (const bundle::Code& code : bundle.variants[i].code) {
      const auto same = [&](const bundle::Blob& blob) { return std::ranges::equal(blob.bytes, bytes); };
      if (const auto found = std::ranges::find_if(code.constants, same); found != code.constants.end()) return *found;
    }
  }
  return bundle::copy_blob(bytes);
}

bundle::Code to_code(const bundle::Bundle& bundle, Program program) {
  bundle::Code code;
  for (auto& bytes : std::exchange(program.constants, {})) {
    code.constants.push_back(shared_blob(bundle, *std::exchange(bytes, nullptr)));
  }
  code.program = schema::from_program(program);
  return code;
}

void add_needs(bundle::Variant& variant, const Program& program) {
  std::istringstream needs(program.target);
  for (std::string need; needs >> need;) {
    if (std::ranges::count(variant.needs, need) == 0) variant.needs.push_back(need);
  }
}

}  // namespace

std::vector<std::string> portable_cpus() {
  if (bundle::kHostTarget == bundle::kArm) return {"aarch64"};
  return {"x86-64-v2", "x86-64-v3", "x86-64-v4"};
}

bundle::Variant empty_variant(const std::string& cpu) {
  CpuDescription description = describe_cpu(cpu.empty() ? options_from_environment().cpu : cpu);
  const std::string_view target = description.is_x86 ? bundle::kX86 : bundle::kArm;
  std::erase_if(description.features, [&](const std::string& name) { return !bundle::is_used_by_code(target, name); });
  return {.target = std::string(target),
          .name = cpu.empty() || cpu == "native" ? description.name : cpu,
          .needs = std::move(description.features),
          .systems = bundle::every_system()};
}

void add_code(bundle::Bundle& bundle, bundle::Variant& variant, Program program) {
  if (variant.target != bundle::kVulkan) program.target.clear();
  add_needs(variant, program);
  variant.code.push_back(to_code(bundle, std::move(program)));
}

void add_probe(bundle::Bundle& bundle, bundle::Variant& variant, const CompileOptions& options) {
  if (bundle::uses_tiles(variant) && !variant.probe) {
    Program probe = compile_probe(options.cpu);
    probe.target.clear();
    variant.probe = to_code(bundle, std::move(probe));
  }
  const std::optional<GpuFeatures>& features = options.gpu;
  if (!features || !bundle::uses_matrices(variant)) return;
  // A device may have only the matrices that the variant needs.
  GpuFeatures needed = *features;
  for (const auto shape : {&GpuFeatures::f16_matrices, &GpuFeatures::bf16_matrices, &GpuFeatures::i8_matrices}) {
    GpuFeatures without = *features;
    without.*shape = {};
    if (first_missing(fmt::format("{}", fmt::join(variant.needs, " ")), without).empty()) needed.*shape = {};
  }
  Program probe = compile_probe(needed);
  add_needs(variant, probe);
  variant.probe = to_code(bundle, std::move(probe));
}

void refuse_host_calls(const std::vector<Step>& steps) {
  for_each_step(steps, [](const Step& step) {
    if (!std::holds_alternative<RoutineStep>(step.action) || needs_no_host(step.name)) return;
    const bool is_callback = step.name == routine_name::kCallback || step.name.find("python") != std::string::npos;
    fail(ErrorKind::Unsupported, "{}{}{}, which a compiled file cannot hold", step.source,
         step.source.empty() ? "" : ": ",
         is_callback ? "the program has a Python callback (such as jax.debug.print or jax.pure_callback)"
                     : fmt::format("the program calls the foreign function '{}'", step.name));
  });
}

}  // namespace canter::bundler
