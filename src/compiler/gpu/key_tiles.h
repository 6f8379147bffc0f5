// The loop of attention over tiles of keys. It leaves out those that a mask of positions hides from all of a
// workgroup's rows, unless some row then shows that they count after all, as one does that sees no key.
#pragma once

#include "compiler/gpu/tiles.h"
#include "compiler/kernel/attention.h"

namespace canter::gpu {

// The tiles from `first` on, which wrap around.
struct KeyTiles {
  Expr at(Expr step) const;

  Expr first, count;
  int64_t all;
};

struct KeyLoop {
  const kernel::Attention& attention;
  Stretch rows;
  int64_t keys;  // In a tile.
  int array;     // Of shared memory, with a word for the loop's own use.
  Expr word;

  // Some row of the tile for each invocation, and its greatest score so far, after any statements that it adds.
  Expr row;
  std::function<Expr(Block&)> maximum;
};

// Has `visit` go through the tiles of the last axis of the keys, once or twice.
void add_key_loop(Shader& shader, const KeyLoop& loop, const std::function<Block(const KeyTiles&)>& visit);

}  // namespace canter::gpu
