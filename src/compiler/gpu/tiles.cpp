#include "compiler/gpu/tiles.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using Layout = SharedTile::Layout;

constexpr size_t kMostFetchedLoads = 24;  // Registers. An operand with more loads makes them when it needs them.

// The part of a tile that one invocation computes at a time.
struct Patch {
  int64_t points, depth;
  bool has_neighbours_along_k;  // The next invocation's patch is the next along K.
};

// How many elements of the operand's largest array are in `bytes`.
int64_t elements_in(Expr operand, int64_t bytes) {
  const Expr largest = largest_load(operand);
  if (!largest) return 1;
  return largest.is(Kind::LoadNibble) ? 2 * bytes : std::max<int64_t>(bytes / bytes_of(largest->type), 1);
}

// A patch runs up to 16 bytes along memory, and across it as far as it must to fill the tile's words.
Patch choose_patch(const SharedTile& tile, Expr operand, const Stretch& points, const Stretch& depth,
                   int64_t invocations) {
  const bool is_along_k = lies_along_k(operand, points.vars);
  const bool is_packed_along_memory = is_along_k == (tile.layout != Layout::AlongPoints);
  const bool transposes_rows = !is_along_k && tile.layout == Layout::AlongK;
  const Stretch& along = is_along_k ? depth : points;

  const auto share = static_cast<int64_t>(std::bit_floor<uint64_t>(tile.points * tile.depth / invocations | 1));
  int64_t across = is_packed_along_memory ? 1 : tile.per_word();
  if (transposes_rows) across = std::clamp(share / 4, across, std::gcd(4 * across, tile.depth));

  int64_t run = std::min({elements_in(operand, kWidestAccess), 4 * tile.per_word(), share / across});
  run = std::max(run, elements_in(operand, 4));
  run = std::gcd(run, std::gcd(along.length, along.vars.empty() ? 1 : along.vars.back().extent()));
  if (is_packed_along_memory) run = std::max(run, tile.per_word());
  return is_along_k ? Patch{across, run, true} : Patch{run, across, transposes_rows};
}

}  // namespace

int64_t Stretch::count() const { return product(kernel::extents_of(vars)); }

Expr Stretch::contains(Expr offset) const { return in_range(first + offset, count()); }

void Stretch::place(kernel::Substitution& substitution, Expr offset, int64_t run) const {
  run = std::gcd(run, count());
  const Expr position = first + offset;
  const Expr clamped = kernel::min_index(floor_div(position, run), count() / run - 1) * run + floor_mod(position, run);
  const Exprs digits = kernel::unflatten(clamped, kernel::extents_of(vars));
  for (size_t i = 0; i < vars.size(); ++i) substitution.set(vars[i], digits[i]);
}

int64_t SharedTile::pitch() const {
  constexpr int64_t kPadding = 4;
  if (layout == Layout::WordsOfKAlongPoints) return points + kPadding;
  return (layout == Layout::AlongK ? depth : points) / per_word() + kPadding;
}

int64_t SharedTile::words() const {
  if (layout == Layout::WordsOfKAlongPoints) return depth / per_word() * pitch();
  return (layout == Layout::AlongK ? points : depth) * pitch();
}

Expr SharedTile::address(Expr point, Expr k) const {
  switch (layout) {
    case Layout::WordsOfKAlongPoints: return first_word + floor_div(k, per_word()) * pitch() + point;
    case Layout::AlongK: return first_word + point * pitch() + floor_div(k, per_word());
    case Layout::AlongPoints: break;
  }
  return first_word + k * pitch() + floor_div(point, per_word());
}

bool lies_along_k(Expr operand, const Exprs& points) {
  const Expr largest = largest_load(operand);
  return points.empty() || (largest && stride_of(largest[0], points.back()) != 1);
}

Stager::Stager(Shader& shader, const SharedTile& tile, Expr operand, const Stretch& points, const Stretch& depth,
               Expr step, WordBuffers buffers)
    : tile_(tile), step_(step) {
  const int64_t invocations = shader.invocation.extent();
  const Patch patch = choose_patch(tile, operand, points, depth, invocations);
  const int64_t patches_down = tile.points / patch.points;
  const int64_t patches_deep = tile.depth / patch.depth;
  kernel::Substitution as_words = word_loads(buffers);

  const auto element = [&](Expr point, Expr k) {
    kernel::Substitution at;
    points.place(at, point, patch.points);
    depth.place(at, k, patch.depth);
    return select(depth.contains(k), as_words(at(operand)), operand.like(0));
  };
  const bool packs_points = tile.layout == Layout::AlongPoints;
  const auto word = [&](Expr point, Expr k) {
    Exprs parts;
    for (int64_t i = 0; i < tile.per_word(); ++i)
      parts.push_back(packs_points ? element(point + i, k) : element(point, k + i));
    return bytes_of(tile.type) > 4 ? parts[0] : pack_word(parts);
  };

  for (int64_t done = 0; done < patches_down * patches_deep; done += invocations) {
    const Expr exists = in_range(shader.invocation + done, patches_down * patches_deep);
    const Expr number = shader.invocation + done;
    const bool k_first = patch.has_neighbours_along_k;
    const Expr point = (k_first ? floor_div(number, patches_deep) : floor_mod(number, patches_down)) * patch.points;
    const Expr k = (k_first ? floor_mod(number, patches_deep) : floor_div(number, patches_down)) * patch.depth;
    for (int64_t i = 0; i < patch.points; i += packs_points ? tile.per_word() : 1) {
      for (int64_t j = 0; j < patch.depth; j += packs_points ? 1 : tile.per_word())
        stores_.push_back({tile.array, tile.address(point + i, k + j), word(point + i, k + j), exists});
    }
  }
  if (step.is(Kind::Var)) keep_loads_in_registers(shader);
}

void Stager::keep_loads_in_registers(Shader& shader) {
  Exprs loads = kernel::post_order(kernel::roots_of(stores_), [](Expr node) { return !is_load(node); });
  std::erase_if(loads, [&](Expr node) { return !is_load(node) || !node.uses(step_); });
  if (loads.size() > kMostFetchedLoads) return;
  const Expr only = shader.pool->index(0);
  kernel::Substitution from_registers;
  for (Expr load : loads) {
    const int slot = shader.add_array(MemorySpace::Private, load->type, 1);
    fetches_.push_back(shader.write(slot, only, load));
    from_registers.set(load, shader.read(slot, only));
  }
  stores_ = substitute(stores_, from_registers);
}

Statement Stager::fetch(Expr step) const {
  kernel::Substitution at(step_, step);
  return {.stores = substitute(fetches_, at)};
}

}  // namespace canter::gpu
