// tile_chains(): tile-and-fuse. An array that one kernel of a chain writes and another touches is an intermediate. A
// chain can be cut into n tiles if each kernel has parallel axes that choose the n-th part of every intermediate, and
// touches no other part.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/kernel/attention.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/quantised.h"
#include "compiler/plan/plan.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Kernel;
using kernel::Kind;
using kernel::LoadView;

constexpr int64_t kTileRows = 96;  // Worth a larger tile, since a contraction packs its other operand for each.
constexpr int64_t kFewestTiles = 8;
constexpr size_t kLongestChain = 8;

using Steps = std::span<const Step>;

struct Access {
  int storage;
  Expr index;
  int bytes;  // Of an element.
};

std::vector<Access> accesses_of(const Step& step, const Kernel& kernel) {
  std::vector<Access> accesses;
  for (const kernel::Store& store : kernel.stores) {
    accesses.push_back({step.slots[store.buffer].storage, store.index, bytes_of(store.value->type)});
  }
  for (Expr node : post_order(roots_of(kernel.stores))) {
    if (node.is(Kind::Load)) accesses.push_back({step.slots[node->imm].storage, node[0], bytes_of(node->type)});
  }
  return accesses;
}

class ChainCutter {
 public:
  ChainCutter(Plan& plan, const Tuning& tuning, const std::vector<int>& slot_counts, Steps steps)
      : plan_(plan), tuning_(tuning), steps_(steps) {
    std::map<int, int> counts;
    for (const Step& step : steps) {
      for (const Slot& slot : step.slots) ++counts[slot.storage];
    }
    for (const Step& step : steps) {
      for (const kernel::Store& store : step.kernel->stores) {
        const int storage = step.slots[store.buffer].storage;
        if (counts[storage] == 1) continue;
        intermediates_.insert(storage);
        if (counts[storage] == slot_counts[storage] && plan.storages[storage].kind == Storage::Kind::Temporary)
          hidden_.insert(storage);
      }
    }
  }

  std::optional<Step> cut() {
    double saved = 0;
    for (int storage : intermediates_)
      saved += (hidden_.contains(storage) ? 2.0 : 1.0) * static_cast<double>(plan_.storages[storage].bytes);
    const bool movable = std::ranges::all_of(steps_, [&](const Step& step) {
      return std::ranges::none_of(
          step.slots, [&](const Slot& slot) { return slot.offset != 0 && intermediates_.contains(slot.storage); });
    });
    if (!movable || saved < 2 * static_cast<double>(tuning_.chain_array_bytes)) return std::nullopt;
    for (int64_t tiles : tile_counts()) {
      std::vector<Step> body;
      reread_ = 0;
      for (const Step& step : steps_) {
        const std::optional<Kernel> tiled = cut_kernel(step, tiles);
        if (!tiled || reread_ >= saved) break;
        body.emplace_back(step).kernel = std::make_shared<Kernel>(*tiled);
      }
      if (body.size() == steps_.size()) return make_chain(std::move(body), tiles);
    }
    return std::nullopt;
  }

 private:
  // The few best ways to cut the first kernel's result along its axes.
  std::vector<int64_t> tile_counts() const {
    const Kernel& kernel = *steps_[0].kernel;
    const kernel::Store& store = kernel.stores[0];
    const int64_t row = kernel.axes.back().var.extent();
    const int64_t ideal = std::max(tuning_.chain_tile_bytes / bytes_of(store.value->type), kTileRows * row);
    std::vector<int64_t> sizes;
    for (const kernel::Axis& axis : kernel.axes) {
      const int64_t stride = stride_of(store.index, axis.var).value_or(0);
      for (int64_t length = 1; stride > 0 && length < axis.var.extent() && length * stride <= 4 * ideal; ++length) {
        const int64_t size = length * stride;
        if (size >= ideal / 8 && axis.var.extent() % length == 0 && size * kFewestTiles <= kernel.points())
          sizes.push_back(size);
      }
    }
    // Threads come in even numbers, so an odd few tiles leave some of them idle at the end.
    constexpr int64_t kFewTiles = 32;
    std::ranges::sort(sizes, {}, [&](int64_t size) {
      const int64_t tiles = kernel.points() / size;
      return (size <= ideal ? ideal - size : size) + (tiles < kFewTiles && tiles % 2 != 0 ? ideal / 3 : 0);
    });
    sizes.resize(std::min<size_t>(sizes.size(), 3));
    for (int64_t& size : sizes) size = kernel.points() / size;
    return sizes;
  }

  // How many elements of the accessed intermediate each tile has, or 0 if they do not come out even.
  int64_t share_of(const Access& access, int64_t tiles) const {
    const int64_t bytes = plan_.storages[access.storage].bytes;
    return bytes % (tiles * access.bytes) == 0 ? bytes / tiles / access.bytes : 0;
  }

  std::optional<Kernel> cut_kernel(const Step& step, int64_t tiles) {
    Kernel kernel = import_kernel(*step.kernel, std::make_shared<kernel::Pool>());
    const std::vector<Access> accesses = accesses_of(step, kernel);
    const auto guide =
        std::ranges::find_if(accesses, [&](const Access& access) { return intermediates_.contains(access.storage); });
    const int64_t share = guide == accesses.end() ? 0 : share_of(*guide, tiles);
    if (share == 0) return std::nullopt;

    kernel.tile = kernel.pool->fresh_var(tiles);
    kernel::Substitution place;
    std::vector<kernel::Axis> axes;
    for (const kernel::Axis& axis : kernel.axes) {
      const int64_t stride = stride_of(guide->index, axis.var).value_or(0);
      const int64_t extent = axis.var.extent();
      if (stride * extent <= share) {
        axes.push_back(axis);
        continue;
      }
      const int64_t length = std::max<int64_t>(share / stride, 1);
      const bool even = std::max(stride, share) % std::min(stride, share) == 0 && extent % length == 0;
      if (!even || axis.order != kernel::Axis::Order::Parallel) return std::nullopt;
      const Expr offset = length == 1 ? kernel.pool->index(0) : kernel.pool->fresh_var(length);
      place.set(
          axis.var,
          floor_mod(floor_div(kernel.tile, std::max<int64_t>(stride / share, 1)), extent / length) * length + offset);
      if (length > 1) axes.push_back({offset});
    }
    const int64_t points = kernel.points();
    kernel.axes = std::move(axes);
    kernel.stores = substitute(kernel.stores, place);
    if (kernel.points() * tiles != points || !stays_in_tile(step, kernel)) return std::nullopt;
    index_within_tile(step, kernel);
    return kernel;
  }

  // Also adds up how much more of the other arrays is read than without tiles.
  bool stays_in_tile(const Step& step, const Kernel& kernel) {
    const int64_t tiles = kernel.tile.extent();
    for (const Access& access : accesses_of(step, kernel)) {
      if (intermediates_.contains(access.storage)) {
        const int64_t share = share_of(access, tiles);
        if (!in_range(access.index - kernel.tile * share, share).is_constant(1)) return false;
        continue;
      }
      double touched = access.bytes;
      for (Expr node : kernel::post_order({access.index})) {
        if (node.is(Kind::Var) && node != kernel.tile) touched *= static_cast<double>(node.extent());
      }
      const auto whole = static_cast<double>(plan_.storages[access.storage].bytes);
      reread_ += std::max(std::min(touched, whole) * static_cast<double>(tiles) - whole, 0.0);
    }
    return true;
  }

  void index_within_tile(const Step& step, Kernel& kernel) const {
    auto share = [&](int64_t buffer, kernel::Scalar type) {
      const int storage = step.slots[buffer].storage;
      return hidden_.contains(storage) ? share_of({storage, {}, bytes_of(type)}, kernel.tile.extent()) : 0;
    };
    kernel::Substitution within([&](Expr node, std::span<const Expr> args) {
      const int64_t size = node.is(Kind::Load) ? share(node->imm, node->type) : 0;
      return size == 0 ? Expr()
                       : load(static_cast<int>(node->imm), node->type, size, args[0] - kernel.tile * size,
                              LoadView(node).is_written);
    });
    kernel.stores = substitute(kernel.stores, within);
    for (kernel::Store& store : kernel.stores)
      store.index = store.index - kernel.tile * share(store.buffer, store.value->type);
  }

  Step make_chain(std::vector<Step> body, int64_t tiles) {
    Step chain{.kind = Step::Kind::Chain, .node = body[0].node};
    for (const Step& step : body) {
      for (const Slot& slot : step.slots) {
        if (!hidden_.contains(slot.storage) && std::ranges::find(chain.slots, slot) == chain.slots.end())
          chain.slots.push_back(slot);
      }
    }
    for (int storage : hidden_)
      plan_.storages[storage] = {.kind = Storage::Kind::Tile, .bytes = plan_.storages[storage].bytes / tiles};
    chain.bodies = {std::move(body)};
    return chain;
  }

  Plan& plan_;
  const Tuning& tuning_;
  Steps steps_;
  std::set<int> intermediates_;
  std::set<int> hidden_;  // The intermediates that nothing outside the chain sees.
  double reread_ = 0;
};

// Each tile would unpack the same weights again.
bool unpacks(const Kernel& kernel) {
  const auto is_nibble = [](Expr node) { return node.is(Kind::LoadNibble); };
  return std::ranges::any_of(post_order(roots_of(kernel.stores)), is_nibble) || find_quantised_product(kernel);
}

// How many steps from the first on are kernels that each read a large array that an earlier one wrote.
size_t longest_chain(const Plan& plan, const Tuning& tuning, Steps steps) {
  std::set<int> written;
  size_t length = 0;
  for (; length < std::min(steps.size(), kLongestChain) && steps[length].kernel; ++length) {
    const Step& step = steps[length];
    const bool reads =
        std::ranges::any_of(step.slots, [&](const Slot& slot) { return written.contains(slot.storage); });
    const bool guarded = step.node->op == Op::Scatter || std::ranges::any_of(step.kernel->stores, [](auto& store) {
                           return !store.guard.is_constant(1);
                         });
    if ((length > 0 && !reads) || guarded || step.kernel->axes.empty() || !step.kernel->demand.is_whole()) break;
    for (const kernel::Store& store : step.kernel->stores) {
      const int storage = step.slots[store.buffer].storage;
      if (plan.storages[storage].bytes >= tuning.chain_array_bytes) written.insert(storage);
    }
    if (written.empty() || unpacks(*step.kernel) || find_attention(*step.kernel)) break;
  }
  return length;
}

void tile_within(Plan& plan, const Tuning& tuning, const std::vector<int>& slot_counts, std::vector<Step>& steps) {
  std::vector<Step> result;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (std::vector<Step>& body : steps[i].bodies) tile_within(plan, tuning, slot_counts, body);
    std::optional<Step> chain;
    for (size_t length = longest_chain(plan, tuning, Steps(steps).subspan(i)); length > 1 && !chain; --length) {
      chain = ChainCutter(plan, tuning, slot_counts, Steps(steps).subspan(i, length)).cut();
    }
    if (chain) i += chain->bodies[0].size() - 1;
    result.push_back(std::move(chain ? *chain : steps[i]));
  }
  steps = std::move(result);
}

}  // namespace

void tile_chains(Plan& plan, const Tuning& tuning) {
  std::vector<int> slot_counts(plan.storages.size());
  for_each_slot(plan.steps, [&](const Slot& slot) { ++slot_counts[slot.storage]; });
  tile_within(plan, tuning, slot_counts, plan.steps);
}

}  // namespace canter::plan
