// The inner loops that all contractions share. Each is generated for the target once, and kernels call it.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

constexpr int64_t kLineBytes = 64;  // Of the cache, and so of a prefetch.

// A panel is one operand's columns, `vectors` vectors wide, packed row after row for at most kMostBlockK elements of K.
constexpr int64_t kMostBlockK = 1024;

int most_panel_vectors(const Target& target);
// The registers' tile, for a panel of `vectors`. A wider panel must be a whole number of tiles wide.
int tile_vectors(const Target& target, int vectors);
int tile_rows(const Target& target, int vectors);
int tile_rows(const Target& target, const Microkernel& multiplier);
// With tiles of six rows, one or two of these make up any even number.
constexpr int kShortTileRows = 4;

// The MultiplyTiles for a sum of products, of which `direct` is the factor that is read in place.
Microkernel choose_multiplier(Expr reduce, Expr direct, int vectors, const Target& target);
// For one that multiplies words.
DotInstruction instruction_of(const Microkernel& multiplier);

// MultiplyTiles adds, to each tile of `accumulators` in its range of tasks, the product of the tile's rows and the
// panel. The other operand stays where it is: its element for a row and a k is at row_offsets[row] + k_offsets[k]. That
// one form covers matrices in any layout, convolutions and their gradients.
// Meanwhile it prefetches bytes of `source`, for the next panel: each tile takes the next few offsets in `ahead`, or
// if it streams, the next few bytes.
enum TileArgument : uint8_t {
  kOperand,
  kPanel,
  kAccumulators,
  kRowOffsets,
  kKOffsets,
  kHeader,
  kSource,
  kAhead,
  kTileArguments
};

enum HeaderField : uint8_t {
  kBlockK,
  kKeep,        // 0 to start the accumulators from zero, or -1 to go on.
  kAheadShift,  // It takes one offset for each 2^this elements of K.
  kAheadEach,   // How far each tile starts from the one before.
  kAheadLast,   // The furthest that one starts.
  kAheadStep,   // In place of kAheadShift and kAheadLast, if it streams: the bytes for each step of a strip.
  kHeaderFields,
};

// Transpose copies, for each task, a square of one vector's side from a stage to a panel. A stage has one row of
// this many elements for each lane.
constexpr int64_t kStageStride = kMostBlockK + 16;

// Microkernels learn their sizes at run time, so their buffers and loops have these bounds.
constexpr int64_t kAnySize = int64_t{1} << 44;
constexpr int64_t kAnyCount = int64_t{1} << 20;
// An element of a table of I64s below `limit`.
Expr load_index(int buffer, Expr position, int64_t limit = kAnySize / 2);

Procedure build_microkernel(const Microkernel& microkernel, const Target& target);

}  // namespace canter::cpu
