// multiply_amx_tiles(): a register holds 16 rows. Of the sums and of the panel, a row is one vector; of the other
// operand, it is a run of 16 words along K. So the panel is packed just as it is for the vector instructions.
//
//   for each 32 rows, strip of two vectors:
//     clear or load 2 x 2 registers of sums
//     for each run of K:
//       load two registers of the panel
//       for each 16 rows:
//         load them in place if they are evenly spaced, and otherwise through a stage    // As at an image's edge.
//         multiply them by both
//     store the sums
#include "compiler/cpu/amx.h"

#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/nest.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int kRows = 16;  // In a register.
constexpr int kHalves = kAmxTileRows / kRows;

class AmxBuilder {
 public:
  AmxBuilder(const Microkernel& microkernel, const Target& target)
      : microkernel_(microkernel),
        target_(target),
        procedure_(std::make_shared<kernel::Pool>(), kTileArguments, {"amx-microkernel"}),
        pool_(*procedure_.pool),
        lanes_(target.lanes(microkernel.type)),
        pitch_(int64_t{lanes_} * microkernel.vectors),
        across_(microkernel.vectors % 2 == 0 ? 2 : 1),
        task_(pool_.fresh_var(kAnyCount)),
        strip_(loop_var(pool_, microkernel.vectors / across_)),
        run_(pool_.fresh_var(kMostBlockK / kAmxWords)) {}

  Procedure build() && {
    Block each_run;
    std::vector<int> panels;
    for (int vector = 0; vector < across_; ++vector) {
      panels.push_back(add_register(MatrixRole::Rhs, Scalar::I32, lanes_));
      const Pointer source{kPanel, Scalar::I32, run_ * (kAmxWords * pitch_) + column(vector)};
      each_run.push_back(move(MatrixOp::LoadRows, panels.back(), source, pool_.index(pitch_)));
    }
    Block clear;
    Block resume;
    Block finish;
    for (int half = 0; half < kHalves; ++half) {
      const Expr first_row = task_ * kAmxTileRows + int64_t{half} * kRows;
      const int rows = add_register(MatrixRole::Lhs, Scalar::I32, kAmxWords);
      append(each_run, load_rows(rows, first_row));
      for (int vector = 0; vector < across_; ++vector) {
        const int sums = add_register(MatrixRole::Accumulator, microkernel_.type, lanes_);
        const Pointer place{kAccumulators, microkernel_.type, first_row * pitch_ + column(vector)};
        clear.push_back(on_registers(MatrixOp::Clear, {sums}));
        resume.push_back(move(MatrixOp::LoadRows, sums, place, pool_.index(pitch_)));
        each_run.push_back(on_registers(MatrixOp::MultiplyAdd, {sums, rows, panels[vector]}));
        finish.push_back(move(MatrixOp::StoreRows, sums, place, pool_.index(pitch_)));
      }
    }
    const Expr keep = load(kHeader, Scalar::I64, kHeaderFields, pool_.index(kKeep));
    const Expr runs = floor_div(load_index(kHeader, pool_.index(kBlockK), kMostBlockK + 1), kAmxWords);
    Block each_strip = either(equal(keep, keep.like(0)), std::move(clear), std::move(resume));
    each_strip.push_back(for_range(run_, pool_.index(0), runs, std::move(each_run)));
    append(each_strip, std::move(finish));
    procedure_.body = {procedure_.for_tasks(task_, for_all(strip_, std::move(each_strip)))};
    return std::move(procedure_);
  }

 private:
  Expr column(int vector) const { return (strip_ * across_ + vector) * lanes_; }

  static Block either(Expr condition, Block if_so, Block if_not) {
    return {if_then(condition, std::move(if_so)), if_then(~condition, std::move(if_not))};
  }

  int add_register(MatrixRole role, Scalar type, int64_t words) {
    return procedure_.add_buffer({.space = MemorySpace::Matrix,
                                  .index = registers_++,
                                  .type = type,
                                  .size = kRows * words,
                                  .role = role,
                                  .rows = kRows});
  }

  Statement on_registers(MatrixOp op, const std::vector<int>& registers) const {
    Statement statement{.form = Statement::Form::Matrix, .matrix = op};
    for (int buffer : registers)
      statement.pointers.push_back({buffer, procedure_.buffers[buffer].type, pool_.index(0)});
    statement.unsigned_operands = microkernel_.unsigned_operands;
    return statement;
  }

  Statement move(MatrixOp op, int tile, const Pointer& memory, Expr stride) const {
    Statement statement = on_registers(op, {tile});
    statement.pointers.push_back(memory);
    statement.end = stride;
    return statement;
  }

  Block load_rows(int tile, Expr first_row) {
    const auto offset_of = [&](Expr row) { return load_index(kRowOffsets, first_row + row, kAnySize / 4); };
    const Expr start = offset_of(pool_.index(0));
    const Expr stride = offset_of(pool_.index(1)) - start;
    Expr is_even = pool_.boolean(true);
    for (int64_t row = 2; row < kRows; ++row)
      is_even = is_even & in_range(offset_of(pool_.index(row)) - start - stride * row, 1);
    const Expr k = load_index(kKOffsets, run_ * kAmxWords);

    const int stage =
        procedure_.add_buffer({.space = MemorySpace::Stack, .index = static_cast<int>(procedure_.stack_slots.size())});
    procedure_.stack_slots.push_back(int64_t{kRows} * kAmxWords * 4);
    const Expr row = pool_.fresh_var(kRows);
    const Expr word = pool_.fresh_var(kAmxWords);
    const kernel::Store copy{stage, row * kAmxWords + word,
                             load(kOperand, Scalar::I32, kAnySize, offset_of(row) + k + word), pool_.boolean(true)};
    Block staged = build_nest(target_, {{row, 1, 4}, {word, lanes_, kAmxWords / lanes_}}, {copy}).loops();
    staged.push_back(move(MatrixOp::LoadRows, tile, {stage, Scalar::I32, pool_.index(0)}, pool_.index(kAmxWords)));
    return either(is_even, {move(MatrixOp::LoadRows, tile, {kOperand, Scalar::I32, start + k}, stride)},
                  std::move(staged));
  }

  Microkernel microkernel_;
  const Target& target_;
  Procedure procedure_;
  kernel::Pool& pool_;
  int lanes_;
  int64_t pitch_;
  int across_;  // Vectors in a strip.
  Expr task_, strip_, run_;
  int registers_ = 0;
};

}  // namespace

Procedure multiply_amx_tiles(const Microkernel& microkernel, const Target& target) {
  return AmxBuilder(microkernel, target).build();
}

}  // namespace canter::cpu
