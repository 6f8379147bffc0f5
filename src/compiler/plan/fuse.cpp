#include "compiler/plan/fuse.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <unordered_set>

#include "compiler/kernel/index.h"
#include "compiler/kernel/traverse.h"
#include "compiler/plan/costs.h"
#include "compiler/plan/define.h"
#include "compiler/plan/demand.h"
#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Exprs;
using kernel::Kind;
using Placement = Fusion::Placement;

constexpr double kKernelSizeLimit = 1500;  // Operations in one kernel; also bounds the depth of recursion.
constexpr int kReductionVarLimit = 24;     // Variables that one kernel's reductions may have.
constexpr int kDeepestDivisions = 3;
constexpr int kLongestEpilogue = 24;          // Ops, when looking back for a contraction.
constexpr double kRepeatedCodeLimit = 40;     // Operations that may be written out again for further uses.
constexpr double kRepeatedWeightLimit = 200;  // The same where one use is a contraction's large operand.
constexpr double kSmallContraction = 8192;    // Up to this many products, a contraction is a plain reduction.
constexpr double kWorthThreads = 65536;       // Elements from which a reduction wants all threads.
constexpr double kPackedCost = 8;  // Operations that are not worth a kernel beside the packing of an operand.

constexpr double kStoreCost = 4;  // Operations, for each element.
// The same where all uses are in one kernel: its operands would still be in cache, and storing cuts it in two.
constexpr double kSplittingStoreCost = 16;
constexpr double kCheapScalarCost = 6;  // Operations that cost less without vectors than a trip through memory.
constexpr double kUncachedBytes = 1 << 20;
constexpr double kExpansion = 16;        // From a node's sources to the node, for it to count as a function of pairs.
constexpr double kMostRecomputed = 400;  // Operations for each of its elements.
constexpr double kMostMaskCost = 40;     // The same for a mask or bias of attention.
constexpr int64_t kWorthNotCopying = 1024;  // Bytes.

// A kernel in the making.
struct Group {
  Node* root;
  std::vector<double> trips;  // For each variable, how often its loop's body runs.
  std::vector<int> unrolled;  // The variables of axes that will be unrolled into reductions.
  int axis_count = 0;
  int serial_var = -1;  // That of the innermost serial axis.
  double points = 1;
  double size = 0;
  bool reduces = false;
  bool contracts = false;
  int waiting_contractions = 1;  // Those of which it could be the epilogue. It takes only one.
  bool attends = false;
  bool stages_window = false;
  std::vector<int64_t> extents;
};

// One place where a kernel wants a node's element.
struct Use {
  Group* group;
  const Exprs* indices;
  double evaluations;   // How many elements that comes to in all.
  double repeated = 0;  // Operations on the way here that are already done more than once.
  bool whole = false;   // Each point of the kernel wants a different element, and each element is wanted.
  bool direct = false;  // It is an operand that a GEMM reads straight from memory.
  bool packed = false;  // It feeds a PackedOperand.
  bool scores = false;  // It feeds the scores of an Attention, and not by way of a product.
};

// An operand that a contraction computes on its way into fast memory.
struct PackedOperand {
  Value value;
  double evaluations;
};

// Whether a reshape on the way has only cut axes apart or joined them.
bool is_regrouping(Expr index) {
  if (index.is(Kind::Var) || index.is(Kind::Const)) return true;
  if (index.is(Kind::Sum)) return std::ranges::all_of(index->args, is_regrouping);
  const bool divides = index.is(Kind::FloorDiv) || index.is(Kind::FloorMod);
  return divides && !index[0].is(Kind::Sum) && is_regrouping(index[0]) && index[0].extent() % index->imm == 0;
}

// Whether divisions are nested more than `depth` deep. Such indices are slow to simplify and to compute.
bool has_nested_divisions(Expr index, int depth) {
  if (index->type != kernel::Scalar::Index) return false;
  const int left = depth - (index.is(Kind::FloorMod) || index.is(Kind::FloorDiv) ? 1 : 0);
  return left < 0 || std::ranges::any_of(index->args, [&](Expr arg) { return has_nested_divisions(arg, left); });
}

bool widens(const Node& node) { return node.op == Op::Convert && has_narrow_operands(node); }

// Whether the node widens a value, and at most takes a zero point from it and scales it.
bool dequantises(const Node& node, int steps = 3) {
  if (widens(node)) return true;
  if (info(node.op).kind != OpKind::Elementwise) return false;
  const Op factor = node.operands.back().node->op;
  const bool applies_factor =
      (node.op == Op::Subtract || node.op == Op::Multiply) && (factor == Op::BroadcastInDim || factor == Op::Constant);
  return steps > 0 && (applies_factor || node.op == Op::Convert) && dequantises(*node.operands[0].node, steps - 1);
}

bool keeps_every_element(const Node& node) {
  if (info(node.op).kind == OpKind::Elementwise || only_reshapes(node) || node.op == Op::Transpose) return true;
  return node.op == Op::BroadcastInDim && node.type().size() == node.operands[0].type().size();
}

// Whether the node is a few integers like those of arange(0, 32, 4). As an index, it shows schedules what a shift or a
// gather by it does, and costs nothing once they have unrolled it.
bool is_short_progression(const Node& node) {
  constexpr int64_t kLongest = 32;
  if (node.op != Op::Multiply && node.op != Op::Add && node.op != Op::Iota) return false;
  if (!is_integer(node.type().dtype) || node.type().size() > kLongest) return false;
  const auto is_splat = [](Value x) { return x.node->op == Op::Constant && is_free(*x.node); };
  const auto is_scaled_iota = [&](Value x) {
    return x.node->op == Op::Iota ||
           (x.node->op == Op::Multiply && node.op == Op::Add && is_short_progression(*x.node));
  };
  return node.op == Op::Iota ||
         (std::ranges::any_of(node.operands, is_splat) && std::ranges::any_of(node.operands, is_scaled_iota));
}

class Fuser final : public Context {
 public:
  Fuser(const Module& module, const Region& body, const Target& target)
      : target_(target),
        length_table_(length_table(module.functions[0])),
        facts_(gather_facts(module, body)),
        uses_(module.node_count()),
        needed_at_(module.node_count(), INT_MAX) {
    fusion_.placements.assign(module.node_count(), Placement::Inline);
    for (const Value& result : body.results) require(result, INT_MAX - 1);
  }

  Fusion run() && {
    for (auto node = facts_.order.rbegin(); node != facts_.order.rend(); ++node) place(**node);
    return std::move(fusion_);
  }

  kernel::Pool& pool() override { return *fusion_.pool; }

  Expr element(Value value, const Exprs& indices) override {
    Use use = current_;
    use.indices = &indices_.emplace_back(indices);
    use.evaluations = std::min(current_.evaluations, evaluations(*use.group, indices));
    use.whole = current_.whole && value == whole_operand_;
    use.direct &= !indices.empty();
    if (value == scores_operand_) {
      use.scores = true;
    } else if (const auto packed = std::ranges::find(packed_, value, &PackedOperand::value); packed != packed_.end()) {
      use.evaluations = std::min(use.evaluations, packed->evaluations);
      use.packed = true;
    } else if (in_gemm_) {
      use.direct = true;
    }
    add_use(*value.node, use);
    // Only indices that are read from tensors look at the answer.
    const Expr position = is_integer(value.dtype()) ? kernel::flatten(pool(), indices, value.shape()) : pool().index(0);
    return opaque(value, position);
  }

  Expr nibble(Value bytes, Expr position) override {
    require(bytes, facts_[current_.group->root].position);
    return cast(opaque(bytes, position), kernel::Scalar::I32);
  }

  Expr current(int index, Expr position) override { return opaque(current_.group->root->result(index), position); }

  Expr new_var(int64_t extent) override {
    Group& group = *current_.group;
    current_.evaluations *= static_cast<double>(extent);
    group.trips.push_back(current_.evaluations / unrolled_points(group, vars_of(*current_.indices)));
    group.extents.push_back(extent);
    return pool().var(static_cast<int>(group.trips.size()) - 1, extent);
  }

 private:
  Expr opaque(Value value, Expr position) {
    return pool().intern(Kind::Load, scalar_of(value.dtype()), std::array{position}, value.node->id,
                         std::array<int64_t, 2>{value.index, 0});
  }

  static kernel::VarSet vars_of(const Exprs& indices) {
    kernel::VarSet vars;
    for (Expr index : indices) vars |= index->vars;
    return vars;
  }

  static double unrolled_points(const Group& group, const kernel::VarSet& vars) {
    double points = 1;
    for (int var : group.unrolled) points *= vars[var] ? static_cast<double>(group.extents[var]) : 1;
    return points;
  }

  // An expression is computed in the innermost loop that it depends on.
  static double evaluations(const Group& group, const Exprs& indices) {
    const kernel::VarSet vars = vars_of(indices);
    double most = 1;
    for (int var = 0; var < std::ssize(group.trips); ++var) {
      if (vars[var])
        most = std::max(most, group.trips[var] * (var < group.axis_count ? 1 : unrolled_points(group, vars)));
    }
    return most;
  }

  void require(Value value, int position) {
    needed_at_[value.node->id] = std::min(needed_at_[value.node->id], position);
  }

  void add_use(const Node& node, const Use& use) {
    std::vector<Use>& uses = uses_[node.id];
    // Equal uses come close together, so a long list is searched only at its end.
    for (auto old = uses.rbegin(); old != uses.rend() && old - uses.rbegin() < 32; ++old) {
      if (old->group != use.group || *old->indices != *use.indices) continue;
      old->evaluations = std::max(old->evaluations, use.evaluations);
      old->repeated = std::max(old->repeated, use.repeated);
      old->whole |= use.whole;
      old->packed |= use.packed;
      old->direct |= use.direct;
      old->scores |= use.scores;
      return;
    }
    uses.push_back(use);
  }

  void place(Node& node) {
    if (needs_no_kernel(node)) return;
    const std::vector<Use> uses = std::move(uses_[node.id]);
    const bool required = needed_at_[node.id] != INT_MAX;
    if (is_opaque(node.op)) return place_opaque(node);
    if (!required && uses.empty()) return;
    if (node.op == Op::Constant) {
      if (required) fusion_.placements[node.id] = Placement::Root;
    } else if (is_always_root(node.op) || is_marked_stored(node) || outlives_its_source(node, uses)) {
      start_group(node);
    } else if (narrows_what_is_stored(node, uses)) {
      --uses[0].group->waiting_contractions;
      start_group(node);
    } else if (!required && should_inline(node, uses)) {
      for (Use use : uses) {
        use.repeated += uses.size() > 1 ? own_cost(node) : 0;
        visit(node, use);
      }
    } else if (const std::optional<Use> side = find_side_output(node, uses)) {
      fusion_.placements[node.id] = Placement::Side;
      fusion_.side_outputs[side->group->root].push_back({&node, *side->indices});
      visit(node, {side->group, side->indices, side->group->points, 0, true});
    } else {
      start_group(node);
    }
  }

  void place_opaque(const Node& node) {
    fusion_.placements[node.id] = Placement::Root;
    for (const Value& operand : node.operands) require(operand, first_position(node));
    for (const Region& region : node.regions) {
      for (const Value& result : region.results) require(result, facts_[&node].position);
    }
  }

  int first_position(const Node& node) const {
    for (const Region& region : node.regions) {
      if (is_opaque(node.op) && !region.nodes.empty()) return first_position(*region.nodes[0]);
    }
    return facts_[&node].position;
  }

  bool fits(const Node& node, const Use& use) const {
    return facts_[use.group->root].region == facts_[&node].region && use.group->size < kKernelSizeLimit;
  }

  static bool is_large_contraction(const Node& node) {
    if (is_part_of_attention(node.op)) return true;
    const int64_t points = reduced_points(node);
    return is_contraction(node.op) && points > kUnrolledReduction &&
           static_cast<double>(points) * static_cast<double>(node.type().size()) > kSmallContraction;
  }

  bool can_fuse_reduction(const Node& node, const Use& use) const {
    const Group& group = *use.group;
    const auto size = static_cast<double>(node.type().size());
    if (!fits(node, use) || group.contracts || use.packed || use.evaluations > size) return false;
    if (std::ssize(group.trips) - group.axis_count > kReductionVarLimit) return false;
    // A depthwise convolution needs its channels innermost.
    if (node.attributes.flag(kStagesInput) && !use.indices->back()->vars[std::max(group.axis_count - 1, 0)])
      return false;
    if (is_large_contraction(node))
      return use.whole && !group.reduces && std::ranges::all_of(*use.indices, is_regrouping);
    // Threads share out the loops around a reduction. Few of those would hold back the rest of the kernel.
    const double elements = size * static_cast<double>(reduced_points(node));
    const bool starves = size < 8 && size < group.points && std::max(elements, group.points) > kWorthThreads;
    const bool serial = is_always_root(group.root->op) && group.root->op != Op::DynamicUpdateSlice;
    return !starves && !serial;
  }

  // Whether the node reads a little of an array for a kernel that runs after that array is updated. Fused, it would
  // keep the update from being made in place.
  bool outlives_its_source(const Node& node, const std::vector<Use>& uses) const {
    if (node.op != Op::Slice && node.op != Op::DynamicSlice && node.op != Op::Gather) return false;
    const Value source = unshaped(node.operands[0]);
    if (source.type().bytes() < kWorthNotCopying || 4 * node.type().size() > source.type().size()) return false;
    const int overwritten_at = facts_[source.node].overwritten_at;
    return std::ranges::any_of(uses, [&](const Use& use) { return facts_[use.group->root].position > overwritten_at; });
  }

  // A strided slice is gathered each time that it is read, so one that is read many times is gathered once instead.
  bool is_gathered_again(const Node& node, const std::vector<Use>& uses) const {
    double evaluations = 0;
    for (const Use& use : uses) evaluations += use.direct || use.packed ? 0 : use.evaluations;
    return evaluations > 4 * static_cast<double>(node.type().size()) + target_.tuning.launch_operations &&
           is_strided_slice(node);
  }

  // Whether a scatter would compute the element in its serial loop, where there are no vectors.
  static bool is_scalar_use(const Use& use) {
    const Group& group = *use.group;
    if (group.root->op != Op::Scatter || group.serial_var < 0) return false;
    return (vars_of(*use.indices) >> (group.serial_var + 1)).none();
  }

  // Whether the node is a large function of small arrays, such as one of all pairs of points, that only a few
  // reductions read. Storing it would make the memory quadratic, and is no faster than computing it for each of them.
  bool is_better_recomputed(const Node& node, const std::vector<Use>& uses) const {
    const NodeFacts& facts = facts_[&node];
    const auto bytes = static_cast<double>(node.type().bytes());
    if (bytes < kUncachedBytes || bytes < kExpansion * facts.largest_source_bytes) return false;
    const auto size = static_cast<double>(node.type().size());
    double evaluations = 0;
    double repeated = 0;
    for (const Use& use : uses) {
      const Group& group = *use.group;
      const bool in_reduction = (vars_of(*use.indices) >> group.axis_count).any();
      const bool has_room = std::ssize(group.trips) - group.axis_count <= kReductionVarLimit;
      if (!in_reduction || !has_room || use.packed || use.scores || !fits(node, use)) return false;
      evaluations += use.evaluations;
      repeated = std::max(repeated, use.repeated);
    }
    const auto copies = std::max(static_cast<double>(uses.size()), evaluations / size);
    return (copies - 1) * facts.cost + repeated <= kMostRecomputed;
  }

  // Whether the node is a cheap function of positions, such as a causal mask, that attention applies to its scores.
  // However many heads share it, storing it would make the memory quadratic and hide which tiles can be skipped.
  bool is_computed_mask(const Node& node, const std::vector<Use>& uses) const {
    const NodeFacts& facts = facts_[&node];
    const bool is_pointwise = node.op == Op::Iota || info(node.op).kind == OpKind::Elementwise;
    return is_pointwise && std::ranges::any_of(uses, &Use::scores) && facts.cost <= kMostMaskCost &&
           kExpansion * facts.source_bytes <= static_cast<double>(node.type().bytes()) &&
           std::ranges::all_of(uses, has_room_for_view);
  }

  // Whether the node only widens an operand of attention. Each kernel of a gradient does better to read the narrow one.
  static bool is_widened_for_attention(const Node& node, const std::vector<Use>& uses) {
    return widens(node) && std::ranges::all_of(uses, [](const Use& use) { return use.packed && use.group->attends; });
  }

  // The stages of a depthwise convolution overlap, and any real work is better left in the epilogue before it. But
  // they do better to read narrow numbers.
  static bool is_staged_for_window(const std::vector<Use>& uses) {
    return std::ranges::any_of(uses, [](const Use& use) { return use.packed && use.group->stages_window; });
  }

  // The large contraction from which only elementwise ops lead to the node, and which nothing else reads.
  const Node* contraction_behind(const Node& node, int steps = kLongestEpilogue) const {
    if (is_contraction(node.op) && is_large_contraction(node)) return &node;
    if (steps == 0 || info(node.op).kind != OpKind::Elementwise) return nullptr;
    const auto cost = [&](Value operand) { return facts_[operand.node].cost; };
    const Node& dearest = *std::ranges::max(node.operands, {}, cost).node;
    const bool is_own = facts_[&dearest].cost >= kReductionCost && facts_[&node].cost >= facts_[&dearest].cost;
    return is_own ? contraction_behind(dearest, steps - 1) : nullptr;
  }

  bool joins_contractions(const Node& node) const {
    if (node.operands.size() != 2 || facts_[&node].cost < 2 * kReductionCost) return false;
    const Node* first = contraction_behind(*node.operands[0].node);
    const Node* second = contraction_behind(*node.operands[1].node);
    return first != nullptr && second != nullptr && first != second;
  }

  // Whether the node narrows the sums of a contraction that its user has no room for, such as the second of a residual
  // block's two. Something must be stored then, and this is smaller than the sums.
  bool narrows_what_is_stored(const Node& node, const std::vector<Use>& uses) const {
    if (node.op != Op::Convert || uses.size() != 1 || uses[0].packed) return false;
    if (uses[0].group->waiting_contractions < 2) return false;
    const Node* contraction = contraction_behind(node);
    return contraction != nullptr && node.type().bytes() < contraction->type().bytes();
  }

  // The central decision: whether each user computes the node for itself, or it goes to memory.
  bool should_inline(const Node& node, const std::vector<Use>& uses) const {
    if (facts_[&node].is_score) return true;
    if (makes_indices_too_deep(node, uses)) return false;
    if (is_free(node)) return !is_gathered_again(node, uses) && std::ranges::all_of(uses, has_room_for_view);
    if (std::ranges::any_of(uses, &Use::direct)) return false;
    if (is_staged_for_window(uses) && node.op != Op::Pad)
      return dequantises(node) && std::ranges::all_of(uses, [&](const Use& use) { return fits(node, use); });
    if (is_computed_mask(node, uses) || is_widened_for_attention(node, uses)) return true;
    if (is_length_mask(node, length_table_) && std::ranges::all_of(uses, has_room_for_view)) return true;
    if (masks_padding(node) && std::ranges::all_of(uses, &Use::packed)) return true;
    if (is_better_recomputed(node, uses) || is_short_progression(node)) return true;
    if (reduced_points(node) > kUnrolledReduction) return uses.size() == 1 && can_fuse_reduction(node, uses[0]);

    const bool is_free_to_move = node.op == Op::Iota || node.op == Op::Unpack;
    const auto fits_here = [&](const Use& use) { return fits(node, use); };
    return (is_free_to_move || std::ranges::all_of(uses, fits_here)) && is_cheaper_than_storing(node, uses);
  }

  static bool makes_indices_too_deep(const Node& node, const std::vector<Use>& uses) {
    if (node.op != Op::Reshape && node.op != Op::Pad) return false;  // Only these add divisions.
    const auto is_deep = [](Expr index) { return has_nested_divisions(index, kDeepestDivisions); };
    return std::ranges::any_of(uses, [&](const Use& use) { return std::ranges::any_of(*use.indices, is_deep); });
  }

  // If such a node were stored, its padding would be needed, and the kernel that makes it could skip nothing.
  bool masks_padding(const Node& node) const {
    return node.op == Op::Select && is_length_mask(*node.operands[0].node, length_table_);
  }

  static bool has_room_for_view(const Use& use) { return use.group->size < 2 * kKernelSizeLimit; }

  // Weighs the elements that would be computed more than once against a kernel and a trip through memory. All costs are
  // in operations.
  bool is_cheaper_than_storing(const Node& node, const std::vector<Use>& uses) const {
    const auto size = static_cast<double>(node.type().size());
    const double cost_each = facts_[&node].cost + extra_loads(node);
    const double launch = target_.tuning.launch_operations;
    const bool loses_vectors =
        cost_each > kCheapScalarCost && size > launch && std::ranges::any_of(uses, is_scalar_use);
    if (loses_vectors) return false;

    double evaluations = 0;
    double repeated_by_users = 0;
    for (const Use& use : uses) {
      // Schedules compute a group's scale or zero point once for the group, however many weights ask for it.
      const bool is_hidden_by_packing = use.packed && (cost_each <= kPackedCost || is_staged_in_place(node, cost_each));
      evaluations += is_hidden_by_packing ? std::min(use.evaluations, size) : use.evaluations;
      repeated_by_users = std::max(repeated_by_users, use.repeated);
    }
    const double extra_copies = static_cast<double>(uses.size()) - 1;
    const bool is_copied = extra_copies > 0;
    // Tied weights are also read by a gather, and written out they would take many times their memory.
    const bool is_tied =
        static_cast<double>(node.type().bytes()) > kUncachedBytes && std::ranges::any_of(uses, &Use::packed);
    const double most_repeated = is_tied ? kRepeatedWeightLimit : kRepeatedCodeLimit;
    const bool bloats_code = is_copied && cost_each > 1 && extra_copies * cost_each + repeated_by_users > most_repeated;
    if (bloats_code) return false;

    const bool would_split_kernel =
        is_copied && std::ranges::count(uses, uses[0].group, &Use::group) == std::ssize(uses);
    const double storing = launch + size * (would_split_kernel ? kSplittingStoreCost : kStoreCost) + evaluations;
    const double recomputing = (evaluations - size) * (cost_each + (is_copied ? repeated_by_users : 0));
    return recomputing <= storing;
  }

  // A GEMM that computes both its operands does so while it waits for memory. Padding there saves a copy, and
  // dequantising saves most of the bytes.
  bool is_staged_in_place(const Node& node, double cost_each) const {
    const bool expands = 2 * facts_[&node].source_bytes <= static_cast<double>(node.type().bytes());
    return target_.computed_gemm_operands == 2 && (node.op == Op::Pad || (expands && cost_each <= 3 * kPackedCost));
  }

  // Recomputing a node reads each of its large operands where storing it reads one value.
  double extra_loads(const Node& node) const {
    const double ratio = facts_[&node].source_bytes / static_cast<double>(std::max<int64_t>(node.type().bytes(), 1));
    return ratio > 1.5 ? 2 * std::min(ratio - 1, 2.0) : 0;
  }

  // The use by which another kernel could store the node for itself and all later ones.
  std::optional<Use> find_side_output(const Node& node, const std::vector<Use>& uses) {
    if (node.types.size() != 1 || is_free(node)) return std::nullopt;
    auto position = [&](const Use& use) { return facts_[use.group->root].position; };
    const auto first = std::ranges::min_element(uses, {}, position);
    const int deadline = std::min(needed_at_[node.id], first == uses.end() ? INT_MAX : position(*first));
    if (deadline < needed_at_[node.id] && first->whole && fits(node, *first) &&
        std::ranges::count(uses, first->group, &Use::group) == 1 &&
        (reduced_points(node) <= kUnrolledReduction || can_fuse_reduction(node, *first))) {
      return *first;
    }
    return find_sibling(node, deadline);
  }

  // A use, by a plain kernel before `deadline`, of something that the elementwise node is made from too. Computing
  // both there reads and computes that once, and lets each overwrite what the other reads.
  std::optional<Use> find_sibling(const Node& node, int deadline) {
    if (info(node.op).kind != OpKind::Elementwise || facts_[&node].cost >= kReductionCost) return std::nullopt;
    std::vector<const Node*> near = {&node};
    for (size_t i = 0; i < near.size() && i < 16; ++i) {
      for (const Value& operand : near[i]->operands) {
        // Uses are kept by node, so they say nothing about one result among several shapes.
        const auto is_alike = [&](const Type& type) { return type.shape == node.type().shape; };
        if (is_free(*operand.node) || !std::ranges::all_of(operand.node->types, is_alike)) continue;
        const std::vector<Use>& uses = uses_[operand.node->id];
        for (const Use& use : std::span(uses).last(std::min<size_t>(uses.size(), 4))) {
          const Group& group = *use.group;
          const bool plain =
              !group.reduces && info(group.root->op).kind == OpKind::Elementwise && group.size < kKernelSizeLimit / 4;
          if (use.whole && plain && fits(node, use) && facts_[group.root].position < deadline) return use;
        }
        if (info(operand.node->op).kind == OpKind::Elementwise) near.push_back(operand.node);
      }
    }
    return std::nullopt;
  }

  void start_group(Node& node) {
    fusion_.placements[node.id] = Placement::Root;
    pool().reuse_vars(0);
    RootDefinition root = root_axes(pool(), node);
    Group& group = groups_.emplace_back(Group{.root = &node, .axis_count = static_cast<int>(root.axes.size())});
    for (const kernel::Axis& axis : root.axes) {
      if (axis.order == kernel::Axis::Order::Serial) group.serial_var = static_cast<int>(group.trips.size());
      group.points *= static_cast<double>(axis.var.extent());
      group.trips.push_back(group.points);
      group.extents.push_back(axis.var.extent());
    }
    for (size_t var : short_axes(root.axes)) group.unrolled.push_back(static_cast<int>(var));

    const Use use{&group, &indices_.emplace_back(root.indices), group.points, 0, true};
    if (!is_always_root(node.op)) return visit(node, use);
    const size_t updated = updated_operands(node);
    for (size_t i = 0; i < updated; ++i) require(node.operands[i], facts_[&node].position);
    for (size_t i = updated; updated > 0 && i < node.operands.size(); ++i) {
      if (reads_target(node, node.operands[i])) require(node.operands[i], facts_[&node].position);
    }
    begin(use, node.op == Op::DynamicUpdateSlice ? node.operands[1] : Value());
    define_update(*this, node, root);
  }

  // Whether fusing `operand` into an in-place update could read elements that the update has already changed.
  bool reads_target(const Node& update, Value operand) const {
    const auto targets = std::span(update.operands).first(updated_operands(update));
    int earliest = INT_MAX;
    for (const Value& target : targets) {
      earliest = std::min(earliest, facts_[target.node].region == nullptr ? 0 : facts_[target.node].position);
    }
    std::vector<std::pair<Value, bool>> stack = {{operand, update.op == Op::DynamicUpdateSlice}};
    std::unordered_set<int> seen;
    while (!stack.empty()) {
      const auto [value, aligned] = stack.back();
      stack.pop_back();
      const Node& node = *value.node;
      if (std::ranges::find(targets, value) != targets.end() || seen.size() > 512) return true;
      if (is_opaque(node.op) || is_always_root(node.op) || facts_[&node].position < earliest) continue;
      if (!seen.insert(2 * node.id + (aligned ? 1 : 0)).second) continue;
      const bool same_window = aligned && node.op == Op::DynamicSlice && node.operands[0] == targets[0] &&
                               std::equal(node.operands.begin() + 1, node.operands.end(), update.operands.begin() + 2);
      if (same_window) continue;
      for (const Value& next : node.operands) {
        stack.emplace_back(next, aligned && info(node.op).kind == OpKind::Elementwise);
      }
    }
    return false;
  }

  void begin(const Use& use, Value whole_operand) {
    current_ = use;
    whole_operand_ = whole_operand;
    scores_operand_ = {};
    packed_.clear();
    in_gemm_ = false;
  }

  // Computes the node for one use, and so makes the uses of its operands.
  void visit(const Node& node, Use use) {
    Group& group = *use.group;
    const bool reduces = reduced_points(node) > kUnrolledReduction;
    group.size += reduces ? 10 : std::max(own_cost(node), 1.0);
    if (info(node.op).kind == OpKind::Elementwise) {
      for (const Value& operand : node.operands) add_use(*operand.node, use);
      if (joins_contractions(node)) ++group.waiting_contractions;
      return;
    }
    if (reduces) use.repeated = 0;
    begin(use, keeps_every_element(node) ? node.operands[0] : Value());
    group.reduces |= reduces;
    if (is_large_contraction(node)) {
      group.contracts = true;
      in_gemm_ = is_gemm(node);
      choose_packed_operands(node);
    }
    if (is_part_of_attention(node.op)) current_.scores = false;
    if (node.op == Op::Attention) {
      group.attends = true;
      // The columns of a row share its scores.
      scores_operand_ = node.operands[0];
      const int64_t rows = scores_operand_.type().size() / reduced_points(node);
      current_.evaluations = std::min(current_.evaluations, static_cast<double>(rows));
    }
    define(*this, node, *use.indices);
  }

  // An operand that is widened or padded is better computed on its way into fast memory than written out in full.
  void choose_packed_operands(const Node& node) {
    if (node.attributes.flag(kStagesInput)) {
      current_.group->stages_window = true;
      packed_.push_back({node.operands[0], static_cast<double>(node.operands[0].type().size())});
      return;
    }
    const bool attends = is_part_of_attention(node.op);
    if (!attends && node.operands[0] == node.operands[1]) return;
    const bool packs_both = attends || (in_gemm_ && target_.computed_gemm_operands == 2);
    if (!packs_both && node.op != Op::DotGeneral) return;
    const Value larger =
        node.operands[0].type().size() > node.operands.back().type().size() ? node.operands[0] : node.operands.back();
    // Its sources must be no larger than it, as a share of its bytes. With a choice of one, they must be much smaller.
    const double most_read = packs_both || has_narrow_operands(node) ? 1 : 0.8;
    const double products = static_cast<double>(node.type().size()) * static_cast<double>(reduced_points(node));

    for (const Value operand : node.operands) {
      const NodeFacts& facts = facts_[operand.node];
      if ((!packs_both && operand != larger) || facts.region == nullptr) continue;
      const bool is_masked = attends && masks_padding(*viewed(operand).node);
      if (!is_masked && facts.source_bytes > most_read * static_cast<double>(operand.type().bytes())) continue;
      const auto size = static_cast<double>(operand.type().size());
      const double reuse =
          attends ? static_cast<double>(target_.tuning.attention.tile_rows) : target_.tuning.operand_reuse;
      packed_.push_back({operand, std::max(size, products / reuse)});
    }
  }

  const Target& target_;
  Value length_table_;
  GraphFacts facts_;
  Fusion fusion_;
  std::vector<std::vector<Use>> uses_;  // By node id.
  std::vector<int> needed_at_;          // By node id: the first position that needs it in memory.
  std::deque<Group> groups_;
  std::deque<Exprs> indices_;

  Use current_{};
  Value whole_operand_;
  Value scores_operand_;
  bool in_gemm_ = false;
  std::vector<PackedOperand> packed_;
};

}  // namespace

bool needs_no_kernel(const Node& node) {
  return node.op == Op::Parameter || node.op == Op::Undefined || (node.op == Op::Constant && !is_free(node));
}

Fusion fuse(const Module& module, const Region& body, const Target& target) {
  return Fuser(module, body, target).run();
}

}  // namespace canter::plan
