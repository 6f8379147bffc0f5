#include "compiler/cpu/pack_weights.h"

#include <algorithm>
#include <map>

#include "compiler/cpu/gemm_roles.h"
#include "compiler/cpu/nest.h"
#include "compiler/cpu/quantised.h"
#include "compiler/cpu/words.h"
#include "compiler/kernel/contraction.h"

namespace canter::cpu {
namespace {

using kernel::Kernel;
using kernel::Substitution;

constexpr int64_t kMostGrowth = 2;  // From a weight to its panels. Narrower weights are widened on every run.

// A product, cut in two.
struct Packing {
  std::shared_ptr<Kernel> pack;      // It writes its first buffer, and reads the others.
  std::vector<int> sources;          // The product's buffers that those are.
  std::shared_ptr<Kernel> multiply;  // The panels are one more buffer.
  int64_t bytes = 0;
};

std::vector<int> buffers_read_by(const Exprs& roots) {
  std::vector<int> buffers;
  for (Expr node : kernel::post_order(roots)) {
    if (is_load(node) && std::ranges::count(buffers, LoadView(node).buffer) == 0)
      buffers.push_back(LoadView(node).buffer);
  }
  return buffers;
}

// The panels are an array of [outer..., panel, k..., column]. As in the GEMM's own, the last overlaps the one before.
class Splitter {
 public:
  Splitter(const Kernel& product, const Roles& roles, const Target& target)
      : product_(product),
        roles_(roles),
        pitch_(int64_t{target.lanes(roles.reduce->type)} * roles.vectors),
        panels_(roles.column, pitch_) {
    std::ranges::copy_if(roles.outer, std::back_inserter(rows_), [&](Expr var) { return roles.packed.uses(var); });
    if (panels_.number.is(Kind::Var)) rows_.push_back(panels_.number);
    std::ranges::copy(kernel::Reduction(roles.reduce).vars, std::back_inserter(rows_));
  }

  Packing split() const {
    Packing packing = {.sources = buffers_read_by({roles_.packed}), .bytes = size() * bytes_of(roles_.packed->type)};
    packing.pack = std::make_shared<Kernel>(pack(packing.sources));
    packing.multiply = std::make_shared<Kernel>(multiply());
    return packing;
  }

 private:
  int64_t size() const { return product(kernel::extents_of(rows_)) * pitch_; }
  Expr place(Expr column) const {
    return kernel::flatten(*product_.pool, rows_, kernel::extents_of(rows_)) * pitch_ + column;
  }

  // It has nothing of the product but the weights, so products of any number of rows share its code and its result.
  Kernel pack(const std::vector<int>& sources) const {
    const Expr column = product_.pool->fresh_var(pitch_);
    const Expr inside = panels_.start + kernel::min_index(column, panels_.size - 1);
    Kernel kernel = {.buffer_count = 1 + static_cast<int>(sources.size())};
    Substitution import([&](Expr node, std::span<const Expr> args) {
      if (args.empty()) return import_leaf(*kernel.pool, node);
      const int64_t imm = is_load(node) ? 1 + (std::ranges::find(sources, node->imm) - sources.begin()) : node->imm;
      return make(node->kind, node->type, args, imm, node->ints);
    });
    Exprs vars = rows_;
    vars.push_back(column);
    for (Expr var : vars)
      import.set(var, kernel.axes.emplace_back(kernel::Axis{kernel.pool->fresh_var(var.extent())}).var);
    const Expr element = Substitution(roles_.column, inside)(roles_.packed);
    kernel.stores = {{0, import(place(column)), import(element), kernel.pool->boolean(true)}};
    normalize_axes(kernel);
    return kernel;
  }

  Kernel multiply() const {
    Kernel kernel = product_;
    const Expr column = kernel.pool->fresh_var(panels_.size);
    Substitution in_panels(roles_.column, panels_.start + column);
    in_panels.set(roles_.packed, load(kernel.buffer_count++, roles_.packed->type, size(), place(column)));
    kernel.stores = substitute(kernel.stores, in_panels);
    for (kernel::Store& store : kernel.stores) {
      if (kernel.in_place) store.guard = store.guard & panels_.is_fresh(column);
    }
    const auto axis = std::ranges::find(kernel.axes, roles_.column, &kernel::Axis::var);
    axis->var = column;
    if (panels_.number.is(Kind::Var)) kernel.axes.insert(axis, {panels_.number});
    return import_kernel(kernel, std::make_shared<kernel::Pool>());
  }

  const Kernel& product_;
  const Roles& roles_;
  int64_t pitch_;
  Pieces panels_;
  Exprs rows_;  // Of the array, each `pitch_` long.
};

// `frozen` has the bytes of each buffer that is, and 0 for the others.
std::optional<Packing> split_product(const Kernel& given, const Ints& frozen, const Target& target) {
  if (split_quantised_product(given, target)) return std::nullopt;
  const Kernel kernel = with_words(given).value_or(given);
  const auto is_packed_once = [&](Expr operand) {
    if (operand->reduces || (kernel.tile && operand.uses(kernel.tile))) return false;
    double read = 0;
    for (const int buffer : buffers_read_by({operand})) {
      if (frozen[buffer] == 0) return false;
      read += static_cast<double>(frozen[buffer]);
    }
    double written = bytes_of(operand->type);
    for (Expr node : kernel::post_order({operand}))
      written *= node.is(Kind::Var) ? static_cast<double>(node.extent()) : 1;
    return written <= kMostGrowth * read;
  };
  const std::optional<Roles> roles = choose_roles(kernel, target, is_packed_once);
  if (!roles || !roles->is_prepacked || has_panels(*roles, target)) return std::nullopt;
  return Splitter(kernel, *roles, target).split();
}

class Packer {
 public:
  Packer(plan::Plan& plan, const Target& target) : plan_(plan), target_(target), room_(target.tuning.prepared_bytes) {}

  void visit(plan::Step& step) {
    Ints frozen;
    for (const plan::Slot& slot : step.slots) {
      const plan::Storage& storage = plan_.storages[slot.storage];
      frozen.push_back(storage.is_frozen ? storage.bytes : 0);
    }
    if (std::ranges::count(frozen, 0) == std::ssize(frozen) || !find_contraction(*step.kernel)) return;
    const auto [entry, is_new] = packings_.try_emplace({fingerprint(*step.kernel), frozen});
    if (is_new) entry->second = split_product(*step.kernel, frozen, target_);
    if (!entry->second) return;
    const Packing& packing = *entry->second;
    const std::optional<plan::Slot> panels = prepare(step, packing);
    if (!panels) return;

    // A weight that no step names can be freed, if it was itself prepared.
    const std::vector<int> still_read = buffers_read_by(roots_of(packing.multiply->stores));
    for (const int source : packing.sources) {
      if (std::ranges::count(still_read, source) == 0) step.slots[source] = *panels;
    }
    step.slots.push_back(*panels);
    step.kernel = packing.multiply;
  }

 private:
  std::optional<plan::Slot> prepare(const plan::Step& step, const Packing& packing) {
    plan::Step pack = {.node = step.node, .kernel = packing.pack, .slots = {{static_cast<int>(plan_.storages.size())}}};
    Ints places;
    for (const int source : packing.sources) {
      const plan::Slot slot = pack.slots.emplace_back(step.slots[source]);
      places.insert(places.end(), {slot.storage, slot.offset});
    }
    const std::pair key(fingerprint(*packing.pack), places);
    if (const auto found = packed_.find(key); found != packed_.end()) return found->second;
    if (packing.bytes > room_) return std::nullopt;
    room_ -= packing.bytes;
    return packed_[key] = {add_preparation(plan_, std::move(pack), packing.bytes)};
  }

  plan::Plan& plan_;
  const Target& target_;
  int64_t room_;
  std::map<std::pair<kernel::Fingerprint, Ints>, std::optional<Packing>> packings_;
  std::map<std::pair<kernel::Fingerprint, Ints>, plan::Slot> packed_;
};

void gather_slots(const plan::Plan& plan, plan::Step& chain) {
  chain.slots.clear();
  for_each_slot(chain.bodies[0], [&](const plan::Slot& slot) {
    const bool is_tile = plan.storages[slot.storage].kind == plan::Storage::Kind::Tile;
    if (!is_tile && std::ranges::count(chain.slots, slot) == 0) chain.slots.push_back(slot);
  });
}

}  // namespace

void pack_weights(plan::Plan& plan, const Target& target) {
  Packer packer(plan, target);
  for_each_step(plan.steps, [&](plan::Step& step) {
    if (step.kind == plan::Step::Kind::Kernel) packer.visit(step);
  });
  for_each_step(plan.steps, [&](plan::Step& step) {
    if (step.kind == plan::Step::Kind::Chain) gather_slots(plan, step);
  });
}

}  // namespace canter::cpu
