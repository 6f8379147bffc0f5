#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "api/cli/commands.h"
#include "runtime/device/routine.h"
#include "runtime/model/file.h"

namespace canter::cli {
namespace {

std::string size_text(uint64_t bytes) {
  if (bytes < 10'000) return fmt::format("{} bytes", bytes);
  const bool is_small = bytes < 10'000'000;
  return fmt::format("{:.0f} {}", static_cast<double>(bytes) / (is_small ? 1e3 : 1e6), is_small ? "kB" : "MB");
}

void print_functions(const bundle::Bundle& bundle) {
  fmt::print("functions:\n");
  const auto variables = [](const std::vector<bundle::Port>& ports) {
    return std::ranges::count_if(ports, [](const bundle::Port& port) { return port.variable != bundle::kFromCaller; });
  };
  for (const bundle::Entry& entry : bundle.entries) {
    if (entry.is_later_bucket()) continue;
    fmt::print("  {}\n", to_string(entry));
    if (const auto used = variables(entry.parameters); used > 0) {
      fmt::print("    uses {} variable{}, and writes {}\n", used, used == 1 ? "" : "s", variables(entry.results));
    }
  }
}

void print_variables(const bundle::Bundle& bundle) {
  uint64_t total = 0;
  for (const bundle::Variable& variable : bundle.variables) total += buffer_bytes(variable.spec);
  if (!bundle.variables.empty()) fmt::print("variables ({}):\n", size_text(total));
  for (const bundle::Variable& it : bundle.variables) {
    const std::string start = !it.weights_file.empty() ? "from " + it.weights_file : it.initial ? "stored" : "zeros";
    fmt::print("  {}: {}, {}, {}\n", it.name, bundle::to_string(it.spec), it.is_mutable ? "mutable" : "constant",
               start);
  }
  if (bundle.handover) {
    fmt::print("its save was cut short: the weights are in {}, until another file replaces {}\n",
               bundle.handover->pending_file, bundle.handover->weights_file);
  }
}

void collect_routines(const std::vector<schema::Step>& steps, std::set<std::string>& names) {
  for (const schema::Step& step : steps) {
    if (step.kind == schema::Step::Kind::Routine) names.insert(step.name);
    for (const schema::Body& body : step.bodies) collect_routines(body.steps, names);
  }
}

const runtime::DeviceInfo& host() { return runtime::cpu_device().info(); }

void print_variant(const bundle::Variant& variant, bool is_chosen) {
  uint64_t code_bytes = 0;
  uint64_t arena_bytes = 0;
  std::set<std::string> routines;
  for (const bundle::Code& code : variant.code) {
    for (const auto& piece : code.program.pieces) code_bytes += piece.image.size();
    arena_bytes = std::max(arena_bytes, code.program.arena_bytes);
    collect_routines(code.program.steps, routines);
  }
  const std::string reason = variant.target == bundle::kVulkan ? fmt::format("needs {}", fmt::join(variant.needs, " "))
                                                               : obstacle(variant, host());
  fmt::print("  {}: {}\n", variant.name, is_chosen ? "chosen here" : reason.empty() ? "can run here" : reason);
  fmt::print("    {} of code, up to {} of temporaries\n", size_text(code_bytes), size_text(arena_bytes));
  if (!routines.empty()) fmt::print("    calls {}\n", fmt::join(routines, ", "));
}

}  // namespace

int inspect(const std::string& path) try {
  const bundle::Blob contents = bundle::map_file(path);
  const bundle::Bundle bundle = bundle::read_bundle(contents);
  const bool runs = std::ranges::any_of(bundle.variants, [](const auto& it) { return obstacle(it, host()).empty(); });
  const bundle::Variant* chosen = runs ? &bundle.variants[choose_variant(bundle, "", host())] : nullptr;
  fmt::print("{}: format {}, {}, made by {}\n", path, bundle.format_version, size_text(contents.bytes.size()),
             bundle.producer);
  print_functions(bundle);
  print_variables(bundle);
  fmt::print("variants:\n");
  for (const bundle::Variant& variant : bundle.variants) print_variant(variant, &variant == chosen);
  return 0;
} catch (const Error& error) {
  fail(error.kind(), "{}: {}", path, error.what());
}

}  // namespace canter::cli
