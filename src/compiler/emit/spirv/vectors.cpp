#include "compiler/emit/spirv/vectors.h"

#include <algorithm>
#include <set>

#include "compiler/kernel/index.h"
#include "compiler/loops/words.h"

namespace canter::gpu {
namespace {

constexpr std::array kWidths = {4, 2};

}  // namespace

void find_vector_loads(const Statement& statement, const VectorWidths& allowed, kernel::ExprMap<int>& widths) {
  Exprs loads = kernel::post_order(kernel::roots_of(statement.stores));
  std::erase_if(loads, [](Expr node) { return !node.is(Kind::Load) || bits_of(node->type) != 32; });
  std::set<std::pair<int64_t, uint32_t>> wanted;  // Buffers and indices.
  for (Expr load : loads) wanted.emplace(load->imm, load[0]->id);

  const auto is_in_whole_vector = [&](Expr load, int width) {
    if (!allowed(LoadView(load).buffer, width)) return false;
    const Expr component = floor_mod(load[0], width);
    if (!component.is(Kind::Const)) return false;
    for (int i = 0; i < width; ++i) {
      if (!wanted.contains({load->imm, (load[0] + (i - component->imm))->id})) return false;
    }
    return true;
  };
  widths.clear();
  for (Expr load : loads) {
    const auto* width = std::ranges::find_if(kWidths, [&](int it) { return is_in_whole_vector(load, it); });
    if (width != kWidths.end()) widths[load] = *width;
  }
}

std::vector<kernel::Stores> group_into_vectors(const kernel::Stores& stores, const VectorWidths& allowed) {
  std::vector<kernel::Stores> groups;
  std::vector<bool> is_taken(stores.size());
  for (size_t i = 0; i < stores.size(); ++i) {
    if (is_taken[i]) continue;
    std::vector<size_t> places;
    for (const int width : kWidths) {
      if (places.empty() && bits_of(stores[i].value->type) == 32 && allowed(stores[i].buffer, width))
        places = find_run(stores, i, width);
    }
    if (places.empty()) places = {i};
    kernel::Stores& group = groups.emplace_back();
    for (const size_t place : places) {
      group.push_back(stores[place]);
      is_taken[place] = true;
    }
  }
  return groups;
}

}  // namespace canter::gpu
