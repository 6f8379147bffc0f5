#include "runtime/model/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "abi/routines.h"
#include "runtime/model/check.h"
#include "runtime/model/host_cpu.h"
#include "runtime/model/index.h"
#include "runtime/model/probe.h"
#include "runtime/model/weights.h"
#include "support/error.h"
#include "support/os/files.h"
#include "support/os/system.h"

namespace canter::bundle {
namespace {

[[noreturn]] void refuse_index(const Error& error) {
  fail(ErrorKind::Invalid, "the file's index is damaged: {}", error.what());
}

// A save replaces the program before the weights. So if the program is still in place afterwards, they are a pair.
Bundle read_with_weights(const std::string& path) {
  constexpr int kMostAttempts = 100;
  bool looked_twice = false;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const Blob contents = map_file(path);
    Bundle bundle = read_bundle(contents);
    const auto is_inside = [](const Variable& variable) { return variable.weights_file.empty(); };
    if (std::ranges::all_of(bundle.variables, is_inside)) return bundle;
    try {
      map_weights(bundle, os::to_path(path).parent_path());
    } catch (const Error&) {
      // Step 3 of a save (see weights.cpp) can also take a pending file away, between two looks at it.
      if (contents.file->was_replaced(path) || (bundle.handover && !std::exchange(looked_twice, true))) continue;
      throw;
    }
    if (!contents.file->was_replaced(path)) return bundle;
  }
  fail(ErrorKind::Invalid, "it was replaced each of the {} times that it was read", kMostAttempts);
}

// A CPU takes the variant that uses the most features. A GPU takes its family's, or else another's for the sake of its
// matrices, or else the portable one.
size_t merit(const Variant& variant, const runtime::DeviceInfo& device) {
  if (!device.gpu) return variant.needs.size();
  if (variant.name == device.gpu->family) return 3;
  if (uses_matrices(variant)) return 2;
  return variant.name == kVulkan ? 1 : 0;
}

bool passes(const Code& probe, runtime::Device& device) {
  runtime::ExternalConstants constants;
  for (const Blob& blob : probe.constants) constants.push_back(blob.bytes);
  return passes_probe(device, schema::to_program(probe.program), constants);
}

bool may_fail(const std::vector<schema::Step>& steps) {
  return std::ranges::any_of(steps, [](const schema::Step& step) {
    return (step.kind == schema::Step::Kind::Routine && step.name == routine_name::kFail) ||
           std::ranges::any_of(step.bodies, may_fail, &schema::Body::steps);
  });
}

uint32_t version_of(const Bundle& bundle) {
  bool is_newer = std::ranges::any_of(bundle.entries, [](const Entry& it) { return it.lengths.has_value(); });
  for (const Variant& variant : bundle.variants) {
    for (const Code& code : variant.code)
      is_newer = is_newer || may_fail(code.program.steps) || !code.program.preparations.empty();
  }
  return is_newer ? kFormatVersion : kFirstFormatVersion;
}

}  // namespace

bool uses_matrices(const Variant& variant) {
  return std::ranges::any_of(variant.needs,
                             [](const std::string& need) { return need.starts_with("cooperativeMatrix"); });
}

bool uses_tiles(const Variant& variant) { return std::ranges::count(variant.needs, kAmx) > 0; }

Bundle read_bundle(const Blob& contents) {
  const Container container = read_container(contents);
  try {
    Bundle bundle = read_index(container.index, container.data);
    bundle.format_version = container.version;
    check_interface(bundle);
    return bundle;
  } catch (const Error& error) {
    refuse_index(error);
  }
}

std::vector<std::string> systems_of(const Variant& variant) {
  if (!variant.systems.empty()) return variant.systems;
  return variant.target == kArm ? std::vector{std::string(os::kLinux)} : every_system();
}

std::vector<std::string> every_system() {
  return {std::string(os::kLinux), std::string(os::kMacOs), std::string(os::kWindows)};
}

std::string obstacle(const Variant& variant, const runtime::DeviceInfo& device) {
  const std::string_view here = device.gpu ? kVulkan : kHostTarget;
  if (variant.target != here) return fmt::format("it is for {}, and this is {}", variant.target, here);
  if (device.gpu) {
    const std::string missing = first_missing(fmt::format("{}", fmt::join(variant.needs, " ")), *device.gpu);
    return missing.empty() ? "" : fmt::format("{} lacks {}", device.model, missing);
  }
  if (std::ranges::count(systems_of(variant), os::kSystem) == 0) {
    return fmt::format("its code is only for {}{}", fmt::join(systems_of(variant), ", "),
                       variant.systems.empty() ? ", since it may use the register x18" : "");
  }
  std::vector<std::string_view> missing;
  for (const std::string& feature : variant.needs) {
    if (std::ranges::count(host_features(), feature) == 0) missing.push_back(feature);
  }
  return missing.empty() ? "" : fmt::format("this CPU lacks {}", fmt::join(missing, ", "));
}

size_t choose_variant(const Bundle& bundle, std::string_view name, const runtime::DeviceInfo& device) {
  const Variant* best = nullptr;
  std::string reasons;
  for (const Variant& variant : bundle.variants) {
    const std::string reason =
        name.empty() || variant.name == name ? obstacle(variant, device) : "it was not asked for";
    if (!reason.empty()) reasons += fmt::format("\n  {}: {}", variant.name, reason);
    if (reason.empty() && (best == nullptr || merit(variant, device) > merit(*best, device))) best = &variant;
  }
  if (best == nullptr) {
    const std::string_view cpu = !name.empty() ? name : kHostTarget == kX86 ? "x86-64-v2" : kArm;
    fail(ErrorKind::Unsupported, "it has no code that can run here; compile it with {}. Its variants are:{}",
         device.gpu ? "--target vulkan" : fmt::format("--cpu {}", cpu), reasons);
  }
  try {
    check_variant(bundle, *best);
  } catch (const Error& error) {
    refuse_index(error);
  }
  return best - bundle.variants.data();
}

std::shared_ptr<const Model> load_model(const std::string& path, std::string_view variant,
                                        const RoutineResolver& resolver, runtime::Device& device) try {
  Bundle bundle = read_with_weights(path);
  size_t chosen = choose_variant(bundle, variant, device.info());
  const std::optional<Code>& probe = bundle.variants[chosen].probe;
  if (probe && device.info().gpu && !passes(*probe, device)) {
    runtime::DeviceInfo without_matrices = device.info();
    without_matrices.gpu->drop_matrices();
    chosen = choose_variant(bundle, variant, without_matrices);
  } else if (uses_tiles(bundle.variants[chosen]) && !(may_use_tiles() && probe && passes(*probe, device))) {
    std::erase_if(bundle.variants, uses_tiles);
    chosen = choose_variant(bundle, variant, device.info());
  }
  return std::make_shared<const Model>(std::move(bundle), chosen, resolver, device);
} catch (const Error& error) {
  fail(error.kind(), "{}: {}", path, error.what());
}

void write_bundle(const Bundle& bundle, const std::string& path) {
  OutputFile file(path);
  write_bundle(bundle, file);
  file.commit(OutputFile::Durability::Disk);
}

void write_bundle(const Bundle& bundle, OutputFile& file) {
  DataLayout data;
  const std::string index = write_index(bundle, data);
  write_container(index, data, [&](std::string_view bytes) { file.write(bytes); }, version_of(bundle));
}

}  // namespace canter::bundle
