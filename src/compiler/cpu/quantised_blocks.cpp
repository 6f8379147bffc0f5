// schedule_blocks(): a GEMM of int8 activations with block-quantised weights.
//
//   parallel for each block of M, panel of N:
//     pack the panel's codes, scales and offsets
//     for each slab of rows:
//       microkernel: for each block of weights, held in registers:     // It also prefetches the next panel's.
//         for each few rows:  accumulators[row] += scales * dot(activations, codes)
//       run the epilogue on the slab
#include <algorithm>

#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/panel.h"
#include "compiler/cpu/quantised.h"
#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;
using kernel::Substitution;

constexpr int64_t kPitch = 32;      // Columns in a panel.
constexpr int64_t kSlabRows = 128;  // Their accumulators stay in the first-level cache.

enum BlockArgument : uint8_t { kCodes, kScales, kOffsets, kBlockTotals, kRecords, kSizes, kNextCodes, kBlockArguments };
enum SizeField : uint8_t { kBlockCount, kRowCount, kPrefetchStep, kSizeFields };

// Across the weights that the microkernel holds in registers.
int block_vectors(const Target& target) { return target.cpu.registers / 16; }

// With VNNI, each row and vector of a step is one chain of dot instructions, and the chains hide each other's latency.
bool chains_dots(const Target& target) { return target.cpu.is_x86() && target.has(kDotU8); }

// That the microkernel takes in one step.
int block_rows(const Microkernel& multiplier, const Target& target) {
  if (!chains_dots(target)) return 1;
  return multiplier.is_short ? kMostRowsInStep / 2 : kMostRowsInStep;
}

class BlockBuilder {
 public:
  BlockBuilder(const kernel::Kernel& kernel, const kernel::QuantisedProduct& found, const Target& target)
      : kernel_(kernel),
        product_(found),
        target_(target),
        pool_(*kernel.pool),
        procedure_(kernel.pool, kernel.buffer_count, {"int8-gemm"}),
        lanes_(target.lanes(Scalar::F32)),
        column_(*std::ranges::max_element(found.columns, {}, &Expr::extent)),
        width_(std::min(kPitch, column_.extent())),
        rows_(product(extents_of(found.rows))) {}

  Procedure build(const BlockWeights& weights) && {
    const Record record(weights.block_steps);
    const Expr task = cut_tasks(weights.block.extent() * record.size * 4);
    Block body;
    const Lookahead ahead = look_ahead(weights);
    const bool has_offsets = !weights.zero_point();
    // Codes of six bits are widened to bytes, so each word makes two rows.
    const Expr parity = loop_var(pool_, weights.upper ? 2 : 1);
    const Expr words = bitcast(weights.upper ? weights.bytes_of_nibbles(parity) : weights.codes, Scalar::F32);
    const int codes = pack(words, weights.word, /*prefetches=*/ahead.step == 0, body, parity);
    const int scales = pack(weights.scale, weights.block, /*prefetches=*/true, body);
    const int offsets = has_offsets ? pack(weights.offset, weights.block, /*prefetches=*/true, body) : scales;
    const int sizes = procedure_.add_scratch(kSizeFields * int64_t{8});
    auto size = [&](SizeField field, int64_t value) {
      return kernel::Store{sizes, pool_.index(field), pool_.constant(Scalar::I64, value), pool_.boolean(true)};
    };
    body.push_back({.stores = {size(kBlockCount, weights.block.extent()), size(kRowCount, rows_),
                               size(kPrefetchStep, ahead.step)}});

    const int accumulators = procedure_.add_scratch(kernel::round_up(slab_rows_, kMostRowsInStep) * kPitch * 4);
    const Expr slab = loop_var(pool_, ceil_div(task_rows_, slab_rows_));
    const Expr first = first_row_ + slab * slab_rows_;
    const Expr count =
        kernel::clamp_index(kernel::min_index(-first_row_ + rows_, task_rows_) - slab * slab_rows_, 0, slab_rows_);
    const Expr batch = localize({}, {})(kernel::flatten(pool_, product_.batches, extents_of(product_.batches)));
    const Expr zero = pool_.index(0);
    const Microkernel multiplier = {
        .job = weights.all_bits() == 4 ? Microkernel::Job::MultiplyNibbleBlocks : Microkernel::Job::MultiplyByteBlocks,
        .type = Scalar::F32,
        .vectors = static_cast<int>(kPitch / lanes_),
        .words = static_cast<int>(record.quads),
        .is_short = rows_ < 4 * kMostRowsInStep && (rows_ + 1) / 2 % 2 == 1,
        .has_offsets = has_offsets};
    const int in_step = block_rows(multiplier, target_);
    Block each_slab = {{.form = Statement::Form::Call,
                        .end = floor_div(count + (in_step - 1), in_step),
                        .callee = procedure_.add_microkernel(multiplier),
                        .pointers = {{codes, Scalar::I32, zero},
                                     {scales, Scalar::F32, zero},
                                     {offsets, Scalar::F32, zero},
                                     {accumulators, Scalar::F32, zero},
                                     {kernel_.buffer_count - 1, Scalar::I32,
                                      (batch * (weights.block.extent() * rows_) + first) * record.size},
                                     {sizes, Scalar::I64, zero},
                                     ahead.start}}};
    each_slab.push_back(finish(accumulators, first, slab_rows_, count));
    append(body, for_all(slab, std::move(each_slab)));
    procedure_.body = {procedure_.for_tasks(task, std::move(body))};
    procedure_.grain = grain_for(procedure_.tasks, static_cast<double>(kernel_.points() * product_.steps) / 8);
    return std::move(procedure_);
  }

 private:
  // A task has as many rows as leave their records room in the second-level cache.
  Expr cut_tasks(int64_t row_bytes) {
    Exprs outer = product_.batches;
    std::ranges::copy_if(product_.columns, std::back_inserter(outer), [&](Expr var) { return var != column_; });
    task_rows_ = ceil_div(rows_, ceil_div(rows_, std::max(target_.cpu.l2_bytes / 2 / row_bytes, kSlabRows)));
    slab_rows_ = ceil_div(task_rows_, ceil_div(task_rows_, kSlabRows));
    Ints counts = extents_of(outer);
    counts.insert(counts.end(), {ceil_div(rows_, task_rows_), ceil_div(column_.extent(), width_)});
    const Expr task = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(task, counts);
    for (size_t i = 0; i < outer.size(); ++i) bindings_.set(outer[i], digits[i]);
    first_row_ = digits[outer.size()] * task_rows_;
    columns_.emplace(column_, width_, digits.back());
    return task;
  }

  // Puts the kernel's variables in terms of this task's. `row` and `column` may be null.
  Substitution localize(Expr row, Expr column) const {
    Substitution substitution = bindings_;
    if (column) substitution.set(column_, columns_->start + column);
    const Exprs digits = row ? kernel::unflatten(row, extents_of(product_.rows)) : Exprs();
    for (size_t i = 0; i < digits.size(); ++i) substitution.set(product_.rows[i], digits[i]);
    return substitution;
  }

  // What the microkernel prefetches: the bytes from `start` on, one `step` further for each vector of codes.
  struct Lookahead {
    Pointer start;
    int64_t step = 0;
  };

  // The next panel's codes, if they lie in one run. Spread over the arithmetic, they arrive with no wait.
  Lookahead look_ahead(const BlockWeights& weights) const {
    const LoadView codes(product_.code);
    const int64_t per_byte = 8 / weights.bits;
    if (stride_of(codes.index, column_) != product_.steps) return {{codes.buffer, Scalar::I8, pool_.index(0)}};
    const Expr first = localize({}, pool_.index(0))(product_.at_step(pool_.index(0))(codes.index));
    const int64_t bytes = width_ * product_.steps / per_byte;
    return {{codes.buffer, Scalar::I8, floor_div(first, per_byte) + bytes},
            target_.cpu.vector_bytes / (weights.upper ? 2 : 1)};
  }

  // Adds to `body` what fills a new panel with `element` for all of `var`, and returns the panel. If `part` is a
  // variable, each step has a row for each of its values.
  int pack(Expr element, Expr var, bool prefetches, Block& body, Expr part = {}) {
    const bool has_parts = part && part.is(Kind::Var);
    const int64_t pitch = has_parts ? part.extent() * kPitch : kPitch;
    const int buffer = procedure_.add_scratch((var.extent() + lanes_) * pitch * 4);
    const Pieces pieces(var, ceil_div(var.extent(), ceil_div(var.extent(), kMostBlockK)));
    const Expr step = pool_.fresh_var(pieces.size);
    const Panel panel{
        buffer,      Scalar::F32,         static_cast<int>(pitch / lanes_), has_parts ? pitch : width_, {{step}}, step,
        pieces.size, pieces.start * pitch};
    const bool transposes = packing_cost(element, var, lanes_) + kTransposing < packing_cost(element, column_, lanes_);
    if (transposes && prefetches) element = with_prefetch(element, column_, kPitch);
    auto at = [&](Expr column) {
      Substitution substitution =
          localize({}, has_parts ? kernel::min_index(floor_mod(column, kPitch), width_ - 1) : column);
      substitution.set(var, pieces.start + step);
      if (has_parts) substitution.set(part, floor_div(column, kPitch));
      return substitution(element);
    };
    append(body, for_all(pieces.number,
                         transposes ? pack_by_k(procedure_, target_, panel, at) : pack_by_columns(target_, panel, at)));
    return buffer;
  }

  // The rest of the kernel, for `count` rows from `first`.
  Statement finish(int accumulators, Expr first, int64_t most, Expr count) {
    const Expr row = pool_.fresh_var(most);
    const Expr column = pool_.fresh_var(width_);
    Substitution substitution = localize(kernel::min_index(first + row, rows_ - 1), column);
    Expr total = load(accumulators, Scalar::F32, most * kPitch, row * kPitch + column, true);
    const Expr init = kernel::Reduction(product_.reduce).inits[0];
    if (init != init.like(0)) total = substitution(init) + total;
    substitution.set(result(product_.reduce, 0, Scalar::F32), total);
    kernel::Stores stores = substitute(kernel_.stores, substitution);
    for (kernel::Store& each : stores)
      each.guard = kernel_.in_place ? each.guard & columns_->is_fresh(column) : each.guard;
    const Loop across{column, lanes_within(target_, lanes_, width_)};
    return for_range(row, pool_.index(0), count,
                     build_nest(target_, {across}, stores, {.once = kernel_.in_place}).loops());
  }

  const kernel::Kernel& kernel_;
  const kernel::QuantisedProduct& product_;
  const Target& target_;
  kernel::Pool& pool_;
  Procedure procedure_;
  int lanes_;
  Expr column_;
  int64_t width_;
  int64_t rows_;

  Substitution bindings_;
  int64_t task_rows_ = 0, slab_rows_ = 0;
  Expr first_row_;
  std::optional<Pieces> columns_;
};

// A SumQuads. Where the target's instruction would saturate on bytes, it takes them a nibble at a time.
Expr sum_quads(const Exprs& factors, int bits, const Target& target) {
  if (bits <= target.dot_code_bits()) return make(Kind::SumQuads, Scalar::I32, factors, bits);
  const auto of_nibbles = [&](int shift) {
    Exprs nibbles = factors;
    for (size_t i = 0; i < factors.size(); i += 2) nibbles[i] = (factors[i] >> shift) & kLowNibbles;
    return make(Kind::SumQuads, Scalar::I32, nibbles, 4);
  };
  return (of_nibbles(4) << 4) + of_nibbles(0);
}

}  // namespace

Procedure schedule_blocks(const kernel::Kernel& kernel, const kernel::QuantisedProduct& product,
                          const BlockWeights& weights, const Target& target) {
  return BlockBuilder(kernel, product, target).build(weights);
}

Procedure multiply_blocks(const Microkernel& microkernel, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), kBlockArguments, {"int8-microkernel"});
  kernel::Pool& pool = *procedure.pool;
  const int bits = microkernel.job == Microkernel::Job::MultiplyNibbleBlocks ? 4 : 8;
  const int lanes = target.lanes(Scalar::F32);
  const int vectors = block_vectors(target);
  const Expr strip = loop_var(pool, microkernel.vectors / vectors);
  const Expr block = pool.fresh_var(kAnyCount);
  const int rows = block_rows(microkernel, target);
  const Expr step = pool.fresh_var(kSlabRows);
  // An index times a size that is known only at run time.
  auto times = [&](Expr index, SizeField field) {
    const Expr size = load(kSizes, Scalar::I64, kSizeFields, pool.index(field));
    return known_index(from_index(index, Scalar::I64) * size, kAnySize / 1024);
  };
  const Record record(int64_t{4} * microkernel.words);
  const int64_t words = record.quads * bits / 8;
  const auto column = [&](int vector) { return (strip * vectors + vector) * lanes + pool.lane(lanes); };
  const auto packed = [&](int buffer, Scalar type, Expr step, int vector) {
    return load(buffer, type, kAnySize, step * kPitch + column(vector));
  };
  const auto codes = [&](int64_t quad, int vector) {
    const Expr loads_before = ((times(strip, kBlockCount) + block) * words + quad % words) * vectors + vector;
    const Expr word = with_prefetched_byte(packed(kCodes, Scalar::I32, block * words + quad % words, vector),
                                           kNextCodes, times(loads_before, kPrefetchStep));
    return bits == 8 ? word : (word >> (4 * (quad / words))) & kLowNibbles;
  };
  const auto recorded = [&](Scalar type, Expr row, int64_t word) {
    return load(kRecords, type, kAnySize, (times(block, kRowCount) + row) * record.size + word);
  };

  const auto row_of = [&](int sum) { return step * rows + sum / vectors; };

  Exprs sums;
  for (int i = 0; i < rows * vectors; ++i)
    sums.push_back(microkernel.has_offsets ? pool.constant(Scalar::I32, 0)
                                           : recorded(Scalar::I32, row_of(i), record.sum));
  Block each;
  if (chains_dots(target)) {
    const Expr latest = pool.fresh_var(2);  // Naming each sum in turn interleaves the chains.
    for (int64_t quad = 0; quad < record.quads; ++quad) {
      for (int i = 0; i < rows * vectors; ++i) {
        const Expr activations = recorded(Scalar::I32, row_of(i), quad);
        sums[i] =
            make(Kind::MulQuads, Scalar::I32, {codes(quad, i % vectors), activations, sums[i]}, kernel::kUnsignedFirst);
        each.push_back(let(latest, sums[i]));
      }
    }
  } else {
    for (int i = 0; i < rows * vectors; ++i) {
      Exprs factors;
      for (int64_t quad = 0; quad < record.quads; ++quad)
        factors.insert(factors.end(), {codes(quad, i % vectors), recorded(Scalar::I32, row_of(i), quad)});
      sums[i] = sum_quads(factors, bits, target) + sums[i];
    }
  }

  Statement clear;
  for (int i = 0; i < rows * vectors; ++i) {
    const int vector = i % vectors;
    const Expr row = row_of(i);
    const Expr place = row * kPitch + column(vector);
    Expr total = load(kBlockTotals, Scalar::F32, kAnySize, place, true);
    if (microkernel.has_offsets)
      total = mul_add(packed(kOffsets, Scalar::F32, block, vector), recorded(Scalar::F32, row, record.sum), total);
    const Expr scale = packed(kScales, Scalar::F32, block, vector) * recorded(Scalar::F32, row, record.scale);
    total = mul_add(cast(sums[i], Scalar::F32), scale, total);
    clear.stores.push_back({kBlockTotals, place, total.like(0), pool.boolean(true)});
    each.push_back({.stores = {{kBlockTotals, place, total, pool.boolean(true)}}});
  }
  Statement clearing = procedure.for_tasks(step, {clear});
  Statement adding = clearing;
  adding.bodies = {std::move(each)};
  const Expr blocks = load_index(kSizes, pool.index(kBlockCount), kAnyCount);
  procedure.body = for_all(strip, {clearing, for_range(block, pool.index(0), blocks, {adding})});
  return procedure;
}

}  // namespace canter::cpu
