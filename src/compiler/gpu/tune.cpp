#include "compiler/gpu/tune.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/emit/spirv/emit.h"
#include "compiler/gpu/gemm_tiling.h"
#include "compiler/gpu/schedule.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/kernel/index.h"
#include "compiler/target/stopwatch.h"

namespace canter::gpu {
namespace {

constexpr double kLeastOperations = 2e7;  // Below this, a launch takes about as long whatever its tiles.
constexpr size_t kMostCandidates = 5;
constexpr int64_t kMostBytes = int64_t{1} << 30;  // Of a trial's buffers.

Target with_tiles(Target target, const TileShape& shape) {
  target.overrides["gemm.rows"] = shape.rows;
  target.overrides["gemm.columns"] = shape.columns;
  return target;
}

// How far the kernel reaches into each buffer, with room to misalign it.
std::vector<int64_t> bytes_of_buffers(const kernel::Kernel& kernel) {
  std::vector<int64_t> sizes(kernel.buffer_count);
  const auto reach = [&](int64_t buffer, int64_t bytes) {
    sizes[buffer] = std::max(sizes[buffer], bytes + kWidestAccess);
  };
  for (const kernel::Store& store : kernel.stores)
    reach(store.buffer, (store.index->hi + 1) * bytes_of(store.value->type));
  for (Expr node : kernel::post_order(roots_of(kernel.stores))) {
    if (node.is(Kind::Load)) reach(node->imm, LoadView(node).size * bytes_of(node->type));
    if (node.is(Kind::LoadNibble)) reach(node->imm, kernel::ceil_div(LoadView(node).size, 2));
  }
  return sizes;
}

// The kernel alone, on whatever the arena holds. Indices that it reads from there are clamped like any others.
Program trial(const kernel::Kernel& kernel, const std::vector<int>& misalignments, const Target& target) {
  Job job{.buffer_count = kernel.buffer_count, .misalignments = misalignments};
  schedule(import_kernel(kernel, std::make_shared<kernel::Pool>()), target, job);
  std::vector<int64_t> sizes = bytes_of_buffers(kernel);
  sizes.insert(sizes.end(), job.scratch_bytes.begin(), job.scratch_bytes.end());
  job.misalignments.resize(sizes.size());

  Program program{.name = "trial", .target = "vulkan"};
  std::vector<Address> buffers;
  for (const int64_t bytes : sizes) {
    buffers.push_back({Space::Arena, 0, program.arena_bytes + job.misalignments[buffers.size()]});
    program.arena_bytes += kernel::round_up(bytes, 64);
  }
  for (const Job::Launch& launch : job.launches) {
    DispatchStep dispatch = {.code = static_cast<uint32_t>(program.code.size()),
                             .workgroups = launch.groups,
                             .most_at_once = groups_at_once(launch),
                             .parameters = launch.parameters,
                             .operations = operations_of(launch)};
    std::vector<int> own;
    for (const int buffer : launch.buffers) {
      dispatch.buffers.push_back(buffers[buffer]);
      own.push_back(job.misalignments[buffer]);
    }
    Bytes image = emit_spirv(job.shaders[launch.shader], target, std::move(own)).image;
    program.code.push_back(std::make_shared<MachineCode>(MachineCode{"trial", std::move(image), 0, 4}));
    program.steps.push_back({.action = std::move(dispatch), .name = "trial"});
  }
  return program;
}

}  // namespace

Target tune(const kernel::Kernel& kernel, const std::vector<int>& misalignments, Target target) {
  const std::optional<kernel::Contraction> sum = target.stopwatch ? find_contraction(kernel) : std::nullopt;
  if (!sum || !sum->is_gemm() || work_of(kernel).operations < kLeastOperations) return target;
  int64_t bytes = 0;
  for (const int64_t size : bytes_of_buffers(kernel)) bytes += size;
  if (bytes > kMostBytes) return target;

  // The first candidate is the estimate's own choice.
  std::vector<Target> candidates = {target};
  for (const TileShape& shape : runners_up(with_columns_last(*sum, kernel), target, kMostCandidates - 1))
    candidates.push_back(with_tiles(target, shape));
  const kernel::Fingerprint print = fingerprint(kernel);
  const std::string name = fmt::format("{:x} {:x} {} {}", print.low, print.high, misalignments, to_string(target.gpu));
  const auto make = [&](size_t number) { return trial(kernel, misalignments, candidates[number]); };
  return candidates[target.stopwatch->fastest(name, candidates.size(), make)];
}

}  // namespace canter::gpu
