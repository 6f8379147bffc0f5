#include "compiler/gpu/watchdog.h"

#include <algorithm>

#include "compiler/kernel/math.h"

namespace canter::gpu {
namespace {

constexpr int64_t kMostGroups = 65535;  // What Vulkan promises for one dispatch.

// In simple instructions, roughly as the expansions of kernel/portable_math.cpp and of Mesa come to.
constexpr int kPowerCost = 150;  // Also of a cube root and a remainder.
constexpr int kIntegerDivisionCost = 30;
constexpr int kWideDivisionCost = 400;
constexpr int kF64Slowdown = 16;  // AMD's rate. NVIDIA's is lower, but its cards are faster.

bool is_integer_division(Expr node) {
  const bool divides = node.is(Kind::Div) || node.is(Kind::UDiv) || node.is(Kind::Rem) || node.is(Kind::URem);
  return divides && !is_real(node->type) && !node[1].is(Kind::Const);
}

bool is_long_function(Expr node) {
  using enum kernel::MathFunction;
  const auto function = static_cast<kernel::MathFunction>(node->imm);
  return node.is(Kind::Math) && (function == Pow || function == Cbrt || function == Fmod);
}

}  // namespace

int gpu_cost_of(Expr node) {
  if (is_integer_division(node)) return node->type == Scalar::I64 ? kWideDivisionCost : kIntegerDivisionCost;
  const int cost = is_long_function(node) ? kPowerCost : cost_of(node);
  return node->type == Scalar::F64 && !is_load(node) ? cost * kF64Slowdown : cost;
}

double slowdown_of(const kernel::Kernel& kernel) {
  const Exprs nodes = kernel::post_order(roots_of(kernel.stores));
  Exprs vars;
  std::ranges::copy_if(nodes, std::back_inserter(vars), [](Expr node) { return node.is(Kind::Var); });
  double extra = 0;
  for (Expr node : nodes) {
    double operations = gpu_cost_of(node) - cost_of(node);
    if (operations == 0) continue;
    for (Expr var : vars) operations *= node.uses(var) ? static_cast<double>(var.extent()) : 1;
    extra += operations * (node.is(Kind::Reduce) ? static_cast<double>(kernel::Reduction(node).points()) : 1);
  }
  return extra == 0 ? 1 : 1 + extra / work_of(kernel).total();
}

double product_speedup_of(const Shader& shader, const GpuFeatures& features) {
  constexpr double kSlowCores = 4;
  constexpr double kFamilySpeedup = 2;  // Of the least member of any family that is described.
  constexpr double kMatrixSpeedup = 4;
  if (features.family.empty() || features.family == "software") return 1;
  const bool uses_matrices = std::ranges::count(shader.buffers, MemorySpace::Matrix, &Buffer::space) > 0;
  return std::max(static_cast<double>(features.cores) / kSlowCores, kFamilySpeedup) *
         (uses_matrices ? kMatrixSpeedup : 1);
}

int64_t operations_of(const Job::Launch& launch) {
  return static_cast<int64_t>(std::clamp(launch.operations, 1.0, 0x1p62));
}

int64_t groups_at_once(const Job::Launch& launch) {
  const double affordable =
      static_cast<double>(launch.groups) * kMostOperationsAtOnce / std::max(launch.operations, 1.0);
  return static_cast<int64_t>(std::clamp<double>(affordable, 1, kMostGroups));
}

}  // namespace canter::gpu
