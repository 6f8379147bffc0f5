// Finding the scores of attention in a graph: arrays that can be computed from products again wherever they are read.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/graph/optimize/attention/softmax.h"
#include "compiler/target/tuning.h"

namespace canter::attention {

// A Reduce or a DotGeneral that reads scores, or weights made from them.
struct Reader {
  bool has_values() const { return node->op == Op::DotGeneral; }

  Node* node;
  size_t side;  // Which operand the scores are.
  Element element;
  Ints key_dimensions;
  int64_t keys = 0;  // In a row.
  int64_t rows = 1;  // That share their keys and values.
  std::optional<Softmax> softmax;
};

// Some products, and all that reads them by way of elementwise ops and rearrangements.
struct ScoreGraph {
  std::vector<Node*> products;
  std::vector<Reader> readers;
  std::unique_ptr<kernel::Pool> pool = std::make_unique<kernel::Pool>();  // Of the readers' indices.
};

// Those of the module's score graphs that can be fused, and are worth it.
std::vector<ScoreGraph> find_score_graphs(Module& module, const AttentionTuning& tuning);

}  // namespace canter::attention
