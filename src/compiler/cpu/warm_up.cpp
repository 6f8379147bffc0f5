#include "compiler/cpu/warm_up.h"

#include <algorithm>

#include "compiler/cpu/code_batch.h"
#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/schedule.h"
#include "compiler/emit/x86/generate.h"
#include "compiler/kernel/math.h"

namespace canter::cpu {
namespace {

// A kernel with loops, a reduction, shuffles and masks.
Procedure sample_procedure(const Target& target) {
  constexpr int64_t kSide = 35;
  kernel::Kernel kernel{.buffer_count = 2};
  const Expr row = kernel.pool->fresh_var(kSide);
  const Expr column = kernel.pool->fresh_var(kSide);
  const Expr step = kernel.pool->fresh_var(kSide);
  auto element = [&](Expr at) { return load(1, Scalar::F32, kSide * kSide, row * kSide + at); };
  const Expr sum = result(kernel::reduce(Kind::Add, {step}, {element(step).like(0)}, {element(step)}), 0, Scalar::F32);
  kernel.axes = {{row}, {column}};
  kernel.stores = {
      {0, row * kSide + column, math(kernel::MathFunction::Exp, {element(column)}) / sum, kernel.pool->boolean(true)}};
  return schedule(kernel, target);
}

}  // namespace

void warm_up(const Target& target) {
  if (x86::generates_for(target)) return;
  constexpr int kMostGenerators = 2;  // Each takes memory; a program with work for more can afford to make them.
  const Procedure sample = sample_procedure(target);
  for (Effort effort : {Effort::Quick, Effort::Full})
    prepare_generators(sample, target, effort, std::min(target.threads, kMostGenerators));
  Dump silent;
  CodeBatch batch(target, silent);
  batch.request(Microkernel{Microkernel::Job::MultiplyTiles, Scalar::F32, most_panel_vectors(target)});
  batch.compile();
}

}  // namespace canter::cpu
