#include "compiler/graph/spmd/factors.h"

#include "compiler/graph/ir/dimensions.h"

namespace canter::spmd {
namespace {

bool is_zeros(Value value) {
  while (value.node->op == Op::BroadcastInDim || value.node->op == Op::ShardingConstraint ||
         value.node->op == Op::Convert) {
    value = value.node->operands[0];
  }
  const Literal* literal = constant_of(value);
  return literal != nullptr && std::ranges::all_of(literal->bytes(), [](std::byte it) { return it == std::byte{0}; });
}

// Shardy wraps the ops of a combiner, too.
Op plain_combiner(const Region& region) {
  Region bare = region;
  std::erase_if(bare.nodes, [](const Node* node) { return node->op == Op::ShardingConstraint; });
  for (Value& result : bare.results) {
    while (result.node->op == Op::ShardingConstraint) result = result.node->operands[0];
  }
  return combiner_op(bare);
}

class Finder {
 public:
  explicit Finder(const Node& node) : node_(node), attributes_(node.attributes) {
    for (const Value operand : node.operands) factors_.operands.emplace_back(operand.shape().size(), kUncut);
    for (const Type& type : node.types) factors_.results.emplace_back(type.shape.size(), kUncut);
  }

  Factors find() {
    using enum Op;
    const Op op = node_.op;
    if (node_.operands.empty() || node_.types.empty()) return factors_;
    factors_.is_linear = op == Add || op == Subtract || op == Negate || op == Transpose || op == Reshape || op == Slice;
    if (info(op).kind == OpKind::Elementwise || op == Clamp || op == Map || is_placement_hint()) align(always);
    switch (op) {
      case BroadcastInDim: broadcast(); break;
      case Transpose: transpose(); break;
      case Reshape: reshape(); break;
      case Slice:
      case DynamicSlice:
      case DynamicUpdateSlice: align(always); break;
      case Pad:
        align([&](int64_t i) { return are(i, {"edge_padding_low", "edge_padding_high", "interior_padding"}, 0); });
        break;
      case Reverse: align([&](int64_t i) { return !contains(ints("dimensions"), i); }); break;
      case Concatenate:
      case Sort: align([&](int64_t i) { return i != attributes_.integer("dimension"); }); break;
      case TopK: align_all_but_last(1); break;
      case Cholesky:
      case TriangularSolve: align_all_but_last(2); break;
      case Fft: align_all_but_last(std::ssize(ints("fft_length"))); break;
      case ReduceWindow:
      case SelectAndScatter: align([&](int64_t i) { return has_no_window(i); }); break;
      case Reduce: reduce(); break;
      case DotGeneral: dot(); break;
      case RaggedDot: ragged_dot(); break;
      case Convolution: convolution(); break;
      case Gather: gather(); break;
      case Scatter: scatter(); break;
      default: break;
    }
    return factors_;
  }

 private:
  static bool always(int64_t /*dimension*/) { return true; }
  const Ints& ints(std::string_view name) const { return attributes_.ints(name); }
  const Ints& shape(size_t operand) const { return node_.operands[operand].shape(); }
  int64_t rank(size_t operand) const { return std::ssize(shape(operand)); }
  int64_t& operand(size_t index, int64_t dimension) { return factors_.operands[index][dimension]; }
  int64_t& result(int64_t dimension) { return factors_.results[0][dimension]; }
  int64_t fresh() { return factors_.count++; }

  bool is_placement_hint() const {
    if (node_.op != Op::CustomCall) return false;
    const std::string& target = attributes_.text("call_target_name");
    return target == "annotate_device_placement" || target == "LayoutConstraint";
  }

  bool are(int64_t dimension, std::initializer_list<const char*> lists, int64_t value) const {
    return std::ranges::all_of(lists, [&](const char* name) {
      return attributes_.find(name) == nullptr || ints(name).empty() || ints(name)[dimension] == value;
    });
  }

  bool has_no_window(int64_t i) const {
    return are(i, {"window_dimensions", "window_strides", "base_dilations", "window_dilations"}, 1) &&
           are(2 * i, {"padding"}, 0) && are(2 * i + 1, {"padding"}, 0);
  }

  // Ties dimension i of everything that has one, where `allowed` and all their sizes are the same.
  void align(const std::function<bool(int64_t)>& allowed) {
    std::vector<Type> types = types_of(node_.operands);
    types.insert(types.end(), node_.types.begin(), node_.types.end());
    const int64_t most = node_.type().rank();
    for (int64_t i = 0; i < most; ++i) {
      const auto agrees = [&](const Type& type) { return i >= type.rank() || type.shape[i] == node_.type().shape[i]; };
      if (!allowed(i) || !std::ranges::all_of(types, agrees)) continue;
      const int64_t factor = fresh();
      for (std::vector<Ints>* lists : {&factors_.operands, &factors_.results}) {
        for (Ints& list : *lists) {
          if (i < std::ssize(list)) list[i] = factor;
        }
      }
    }
  }

  void align_all_but_last(int64_t count) {
    align([&](int64_t i) { return i < rank(0) - count; });
  }

  void broadcast() {
    for (int64_t i = 0; i < rank(0); ++i) {
      const int64_t place = ints("broadcast_dimensions")[i];
      if (shape(0)[i] == node_.type().shape[place]) operand(0, i) = result(place) = fresh();
    }
  }

  void transpose() {
    for (int64_t i = 0; i < rank(0); ++i) operand(0, ints("permutation")[i]) = result(i) = fresh();
  }

  // Two dimensions with as many elements before them are cut alike.
  void reshape() {
    const Ints& after = node_.type().shape;
    int64_t done = 1;
    int64_t made = 1;
    for (size_t i = 0, j = 0; i < shape(0).size() && j < after.size();) {
      if (done == made && shape(0)[i] > 1 && after[j] > 1) operand(0, i) = result(j) = fresh();
      if (done * shape(0)[i] <= made * after[j] && after[j] != 1) {
        done *= shape(0)[i++];
      } else {
        made *= after[j++];
      }
    }
  }

  // Each device starts from the initial value, so that must do no harm when it is repeated.
  void reduce() {
    const size_t inputs = node_.types.size();
    const Op op = inputs == 1 ? plain_combiner(node_.regions[0]) : Op::Parameter;
    const bool may_cut = op == Op::Maximum || op == Op::Minimum || op == Op::And || op == Op::Or ||
                         (op == Op::Add && is_zeros(node_.operands[1]));
    if (may_cut) factors_.combiner = op;
    int64_t next = 0;
    for (int64_t i = 0; i < rank(0); ++i) {
      const bool is_kept = !contains(ints("dimensions"), i);
      const int64_t factor = is_kept || may_cut ? fresh() : kUncut;
      for (size_t input = 0; input < inputs; ++input) {
        operand(input, i) = factor;
        if (is_kept) factors_.results[input][next] = factor;
      }
      next += is_kept ? 1 : 0;
    }
  }

  // A group's rows are known only when the program runs, so only the columns of its matrix can be cut.
  void ragged_dot() {
    const Ints paired = concatenated(ints("rhs_batching_dimensions"), ints("rhs_contracting_dimensions"));
    const Ints columns = other_dimensions(rank(1), concatenated(paired, ints("rhs_group_dimensions")));
    int64_t next = node_.type().rank() - std::ssize(columns);
    for (const int64_t column : columns) operand(1, column) = result(next++) = fresh();
  }

  void dot() {
    int64_t next = 0;
    for (size_t i = 0; i < ints("lhs_batching_dimensions").size(); ++i) {
      operand(0, ints("lhs_batching_dimensions")[i]) = operand(1, ints("rhs_batching_dimensions")[i]) = result(next++) =
          fresh();
    }
    for (size_t i = 0; i < ints("lhs_contracting_dimensions").size(); ++i) {
      operand(0, ints("lhs_contracting_dimensions")[i]) = operand(1, ints("rhs_contracting_dimensions")[i]) = fresh();
    }
    for (Ints& side : factors_.operands) {
      for (int64_t& factor : side) {
        if (factor == kUncut) factor = result(next++) = fresh();
      }
    }
  }

  void convolution() {
    const auto at = [&](const char* name) { return attributes_.integer(name); };
    if (at("batch_group_count") != 1) return;
    operand(0, at("input_batch_dimension")) = result(at("output_batch_dimension")) = fresh();
    if (at("feature_group_count") != 1) return;
    operand(0, at("input_feature_dimension")) = operand(1, at("kernel_input_feature_dimension")) = fresh();
    operand(1, at("kernel_output_feature_dimension")) = result(at("output_feature_dimension")) = fresh();
  }

  // What a gather and a scatter have in common. `windows` is the gather's result or the scatter's updates.
  struct Indexing {
    const char *window_dimensions, *dropped, *operand_batching, *indices_batching, *index_map;
    size_t indices;
    Ints& windows;
    const Ints& windows_shape;
    bool may_cut_any_index;
  };

  void index(const Indexing& it) {
    const Ints& within = ints(it.window_dimensions);
    const Ints batch = other_dimensions(std::ssize(it.windows), within);
    const Ints places = other_dimensions(rank(it.indices), {attributes_.integer("index_vector_dim")});
    for (size_t i = 0; i < places.size(); ++i) {
      const int64_t pair = position(ints(it.indices_batching), places[i]);
      const bool is_paired = pair < std::ssize(ints(it.indices_batching));
      if (!is_paired && !it.may_cut_any_index) continue;
      it.windows[batch[i]] = operand(it.indices, places[i]) = fresh();
      if (is_paired) operand(0, ints(it.operand_batching)[pair]) = it.windows[batch[i]];
    }
    const Ints spanned = other_dimensions(rank(0), concatenated(ints(it.dropped), ints(it.operand_batching)));
    for (size_t i = 0; i < spanned.size(); ++i) {
      if (shape(0)[spanned[i]] != it.windows_shape[within[i]] || contains(ints(it.index_map), spanned[i])) continue;
      operand(0, spanned[i]) = it.windows[within[i]] = fresh();
    }
  }

  void gather() {
    index({"offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims",
           "start_index_map", 1, factors_.results[0], node_.type().shape, true});
  }

  // Sums into zeros, as in the gradient of an embedding, can be done in parts.
  void scatter() {
    if (node_.types.size() != 1) return;
    const bool sums = plain_combiner(node_.regions[0]) == Op::Add && is_zeros(node_.operands[0]);
    index({"update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims",
           "scatter_dims_to_operand_dims", 1, factors_.operands[2], shape(2), sums});
    factors_.results[0] = factors_.operands[0];
  }

  const Node& node_;
  const Attributes& attributes_;
  Factors factors_;
};

}  // namespace

Factors factors_of(const Node& node) { return Finder(node).find(); }

void localize_attributes(Node& node, const std::vector<Type>& before) {
  const char* name = node.op == Op::Slice                                   ? "limit_indices"
                     : node.op == Op::DynamicSlice || node.op == Op::Gather ? "slice_sizes"
                                                                            : nullptr;
  if (name == nullptr) return;
  Ints sizes = node.attributes.ints(name);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == before[0].shape[i]) sizes[i] = node.operands[0].shape()[i];
  }
  node.attributes.set(name, std::move(sizes));
}

}  // namespace canter::spmd
