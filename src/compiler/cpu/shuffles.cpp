#include "compiler/cpu/shuffles.h"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/cpu/gathers.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Linear;
using kernel::Store;
using kernel::Stores;
using Lanes = std::vector<int64_t>;

constexpr int kFewestColumns = 5;
constexpr int kTableSize = 16;
constexpr int kSplitTableCost = 7;  // Of looking in both halves of a table, and choosing.

template <typename Function>
Lanes lanes_by(int count, Function function) {
  Lanes lanes(count);
  for (int i = 0; i < count; ++i) lanes[i] = function(i);
  return lanes;
}

Expr splat(Expr x, int lanes) { return x->lanes == lanes ? x : permute(x, x, Lanes(lanes, 0)); }

// Lane i is lane picks[i] of the vectors, laid end to end.
Expr pick(const Exprs& vectors, int width, const Lanes& picks) {
  const int count = static_cast<int>(picks.size());
  const Expr first = splat(vectors[0], width);
  Expr result = permute(first, splat(vectors[std::min<size_t>(1, vectors.size() - 1)], width),
                        lanes_by(count, [&](int i) { return picks[i] < int64_t{2} * width ? picks[i] : 0; }));
  for (int64_t next = 2; next < std::ssize(vectors); ++next) {
    result = permute(result, splat(vectors[next], width),
                     lanes_by(count, [&](int i) { return picks[i] / width == next ? count + picks[i] % width : i; }));
  }
  return result;
}

// By rounds of perfect shuffles.
Exprs transpose_by_interleaving(Exprs rows) {
  const int size = static_cast<int>(rows.size());
  const Lanes low = lanes_by(size, [&](int i) { return i % 2 * size + i / 2; });
  const Lanes high = lanes_by(size, [&](int i) { return i % 2 * size + i / 2 + size / 2; });
  for (int round = 1; round < size; round *= 2) {
    Exprs next;
    for (int i = 0; i < size / 2; ++i) {
      for (const Lanes* half : {&low, &high}) next.push_back(permute(rows[i], rows[i + size / 2], *half));
    }
    rows = std::move(next);
  }
  return rows;
}

// Interleaving is one instruction only within 128 bits. Wider vectors exchange blocks of ever fewer lanes.
Exprs transpose(Exprs rows) {
  const int size = static_cast<int>(rows.size());
  if (size * bits_of(rows[0]->type) <= 128) return transpose_by_interleaving(std::move(rows));
  for (int bit = size / 2; bit > 0; bit /= 2) {
    const Lanes low = lanes_by(size, [&](int i) { return (i & bit) != 0 ? size + i - bit : i; });
    const Lanes high = lanes_by(size, [&](int i) { return (i & bit) != 0 ? size + i : i + bit; });
    for (int i = 0; i < size; ++i) {
      if ((i & bit) != 0) continue;
      const Expr a = std::exchange(rows[i], permute(rows[i], rows[i + bit], low));
      rows[i + bit] = permute(a, rows[i + bit], high);
    }
  }
  return rows;
}

// A vector index as a scalar plus a constant for each lane.
struct Pattern {
  Expr base;  // Null if the index is not of that form.
  Lanes offsets;

  explicit Pattern(Expr index) {
    Linear scalar(index);
    Linear vector = scalar.extract([](const Linear::Term& term) { return term.atom->lanes > 1; });
    vector.constant = std::exchange(scalar.constant, 0);
    const Expr varying = vector.build();
    if (varying->vars.any()) return;
    for (int i = 0; i < index->lanes; ++i) {
      const Expr offset = varying.is(Kind::Sum) && vector.terms.size() == 1 && varying[0].is(Kind::Lane)
                              ? index.like_bits(varying->imm + i * varying->ints[0])
                              : at_lane(varying, i);
      if (!offset.is(Kind::Const)) return;
      offsets.push_back(offset->imm);
    }
    base = scalar.build();
  }

  // The step from lane to lane, or 0 if it varies.
  int64_t stride() const {
    const int64_t step = offsets[1] - offsets[0];
    for (size_t i = 2; i < offsets.size(); ++i) {
      if (offsets[i] - offsets[i - 1] != step) return 0;
    }
    return step;
  }
};

bool is_contiguous(Expr index) { return stride_of_lanes(index) == 1; }

Expr load_near(Expr load) {
  const Pattern pattern(load[0]);
  if (!pattern.base) return load;
  auto [lowest, highest] = std::ranges::minmax(pattern.offsets);
  // Loads of the parts of one record then share their vectors.
  if (const int64_t stride = pattern.stride(); stride > 1)
    lowest -= lowest - kernel::floor_div(lowest, stride) * stride;
  const int64_t span = highest - lowest + 1;
  if (span > int64_t{4} * load->lanes) return load;
  int width = load->lanes;
  while (width / 2 >= span) width /= 2;
  Exprs vectors;
  for (int64_t start = 0; start < span; start += width) {
    vectors.push_back(load_at(load, pattern.base + load.pool().lane(width) + (lowest + start)));
  }
  return pick(vectors, width, lanes_by(load->lanes, [&, from = lowest](int i) { return pattern.offsets[i] - from; }));
}

// Each nibble in the low bits of its lane, under whatever came with it.
Expr unmasked_nibbles(Expr node) {
  const Expr index = node[0];
  const int64_t size = LoadView(node).size;
  // Whole words need no widening, but only the buffer's own may be read.
  const bool in_order = index->lanes >= 8 && is_contiguous(index) && floor_mod(index, 8)->vars.none();
  const bool by_words = (in_order || stride_of_lanes(index) == 8) && size % 8 == 0;
  const int64_t per_unit = by_words ? 8 : 2;
  Exprs places;
  for (Expr place : node->args) places.push_back(floor_div(place, per_unit));
  Expr unit = make(Kind::Load, by_words ? Scalar::I32 : Scalar::I8, places, node->imm,
                   std::array<int64_t, 2>{size / per_unit, 0});
  if (unit.is(Kind::Load) && unit->lanes > 1) unit = load_near(unit);
  return binary(Kind::Shr, unsigned_cast(unit, Scalar::I32), from_index(floor_mod(index, per_unit) * 4, Scalar::I32));
}

// A vector that varies from lane to lane only through one nibble.
struct NibbleFunction {
  Expr nibble;  // Its load.
  int cost = 0;
};

// What else such a function depends on must change less often than the nibble, or its table would not be used twice.
kernel::ExprMap<NibbleFunction> nibble_functions(const Exprs& nodes, int lanes) {
  kernel::ExprMap<NibbleFunction> functions;
  for (Expr node : nodes) {
    if (node->lanes != lanes || node->pinned || node->kind > Kind::LoadNibble) continue;
    if (node.is(Kind::LoadNibble)) functions[node] = {node};
    const auto first = std::ranges::find_if(node->args, [&](Expr arg) { return functions.contains(arg); });
    if (first == node->args.end() || node.is(Kind::LoadNibble)) continue;
    const auto [nibble, cost] = functions[*first];
    const bool alone = std::ranges::all_of(node->args, [&, source = nibble](Expr arg) {
      if (arg->lanes > 1) return functions.contains(arg) && functions[arg].nibble == source;
      return (arg->vars & ~source->vars).none() && arg->vars != source->vars;
    });
    if (alone) functions[node] = {nibble, cost + (node.is(Kind::Load) ? kTableSize : cost_of(node))};
  }
  return functions;
}

// `function` of the load `nibble`, from a table in one vector or two.
Expr look_up(Expr function, Expr nibble, kernel::Substitution& rewrite) {
  const Expr masked = rewrite(nibble);
  const Expr key = masked.is(Kind::And) ? masked[0] : masked;
  auto part = [&](int first) {
    const Expr entries = from_index(function.pool().lane(function->lanes) + first, Scalar::I32);
    return make(Kind::Lookup, Scalar::F32, {rewrite(kernel::Substitution(nibble, entries)(function)), key});
  };
  return function->lanes == kTableSize ? part(0) : select((key << 28) < key.like(0), part(kTableSize / 2), part(0));
}

// Accesses that differ only in a constant, by that constant.
template <typename Access>
using Families = std::map<std::pair<int64_t, uint32_t>, std::map<int64_t, Access>>;

template <typename Access>
void enrol(Families<Access>& families, int64_t buffer, Expr index, Access access) {
  const int64_t constant = Linear(index).constant;
  families[{buffer, (index - constant)->id}][constant] = access;
}

// The first `count` members from `first` on, if their constants follow one another.
template <typename Access>
std::vector<Access> run_of(const std::map<int64_t, Access>& family, int64_t first, int64_t count) {
  std::vector<Access> run;
  for (int64_t i = 0; i < count && family.contains(first + i); ++i) run.push_back(family.at(first + i));
  return std::ssize(run) == count ? run : std::vector<Access>();
}

kernel::ExprMap<Expr> transposed_loads(const Exprs& nodes) {
  Families<Expr> families;
  for (Expr node : nodes) {
    if (!node.is(Kind::Load) || node->args.size() > 1 || node->lanes < 4 ||
        std::abs(stride_of_lanes(node[0]).value_or(0)) <= 4)
      continue;
    enrol(families, node->imm, node[0], node);
  }
  kernel::ExprMap<Expr> replacements;
  for (const auto& [key, family] : families) {
    for (const auto& [constant, load] : family) {
      if (replacements.contains(load)) continue;
      // Part of a square is worth the whole one's shuffles, which cost about as much as a few gathers.
      int count = 1;
      while (count < load->lanes && family.contains(constant + count)) ++count;
      if (count < std::min<int>(load->lanes, kFewestColumns)) continue;
      const Exprs columns = run_of(family, constant, count);
      Exprs rows;
      for (int i = 0; i < load->lanes; ++i) {
        Linear start(load[0]);
        start.constant +=
            i * start.extract([](const Linear::Term& term) { return term.atom->lanes > 1; }).terms[0].factor;
        rows.push_back(splat(load_at(load, start.build() + load.pool().lane(load->lanes)), load->lanes));
      }
      rows = transpose(rows);
      for (size_t i = 0; i < columns.size(); ++i) replacements[columns[i]] = rows[i];
    }
  }
  return replacements;
}

Stores join_stores(Stores stores) {
  Families<size_t> families;
  for (size_t i = 0; i < stores.size(); ++i) {
    Store& store = stores[i];
    const int lanes = store.index->lanes;
    const int64_t stride = stride_of_lanes(store.index).value_or(0);
    if (stride == -1) {
      const Lanes backwards = lanes_by(lanes, [&](int lane) { return lanes - 1 - lane; });
      auto reverse = [&](Expr x) { return x->lanes == 1 ? x : permute(x, x, backwards); };
      const Expr lane = store.index.pool().lane(lanes);
      store = {store.buffer, store.index + lane * 2 - (lanes - 1), reverse(store.value), reverse(store.guard)};
    }
    if (stride >= 2 && stride <= kernel::kUnrolledPoints && store.guard.is_constant(1))
      enrol(families, store.buffer, store.index, i);
  }
  for (const auto& [key, family] : families) {
    const Expr first = stores[family.begin()->second].index;
    const int lanes = first->lanes;
    const int64_t stride = *stride_of_lanes(first);
    // Each copy of a vector is a run of its own.
    for (int64_t start = family.begin()->first; family.contains(start); start += stride * lanes) {
      const std::vector<size_t> run = run_of(family, start, stride);
      const Expr index = stores[family.at(start)].index;
      Exprs parts;
      for (size_t i : run) parts.push_back(stores[i].value);
      for (int64_t i = 0; i < std::ssize(run); ++i) {
        stores[run[i]].index = index - index.pool().lane(lanes) * (stride - 1) + i * lanes;
        stores[run[i]].value = pick(parts, lanes, lanes_by(lanes, [&](int lane) {
                                      return (i * lanes + lane) % stride * lanes + (i * lanes + lane) / stride;
                                    }));
      }
    }
  }
  return stores;
}

}  // namespace

Expr at_lane(Expr vector, int lane) {
  if (vector->lanes == 1) return vector;
  return kernel::Substitution(vector.pool().lane(vector->lanes), vector.pool().index(lane))(vector);
}

Expr total_of_each(Kind op, Exprs vectors, int lanes) {
  for (Expr& vector : vectors) vector = splat(vector, lanes);
  // Each vector holds groups of `width` lanes. A step halves the groups, and joins two vectors if there are two.
  for (int width = lanes; width > 1 || vectors.size() > 1; width = std::max(width / 2, 1)) {
    const bool joins = vectors.size() > 1;
    const int incoming = vectors[0]->lanes * (joins ? 2 : 1);
    const int half = width / 2;
    Exprs next;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Expr a = vectors[i];
      const Expr b = vectors[joins ? i + 1 : i];
      auto part = [&](int offset) {
        return permute(a, b, lanes_by(incoming / 2, [&](int j) { return j / half * width + j % half + offset; }));
      };
      next.push_back(half > 0 ? binary(op, part(0), part(half)) : permute(a, b, lanes_by(incoming, std::identity())));
    }
    vectors = std::move(next);
  }
  return vectors[0];
}

Expr running_totals(Kind op, Expr x, int lanes) {
  x = splat(x, lanes);
  const Expr identity = splat(identity_of(op, x.pool(), x->type), lanes);
  for (int distance = 1; distance < lanes; distance *= 2) {
    x = binary(op, permute(identity, x, lanes_by(lanes, [&](int i) { return lanes + i - distance; })), x);
  }
  return x;
}

Stores use_whole_vectors(const Stores& stores, const Target& target) {
  const Exprs nodes = kernel::post_order(roots_of(stores));
  const bool any = std::ranges::any_of(nodes, [](Expr node) {
    return node.is(Kind::LoadNibble) ||
           (node.is(Kind::Load) && node->lanes > 1 && (node->args.size() > 1 || !is_contiguous(node[0])));
  });
  if (!any) return join_stores(stores);

  const bool has_tables = target.cpu.has_avx2;
  const auto functions = nibble_functions(nodes, has_tables ? target.lanes(Scalar::F32) : 0);
  kernel::Substitution rewrite([&](Expr node, std::span<const Expr> args) -> Expr {
    const auto function = node->type == Scalar::F32 ? functions.find(node) : functions.end();
    if (function != functions.end() && (target.cpu.has_avx512 || function->second.cost > kSplitTableCost))
      return look_up(node, function->second.nibble, rewrite);
    if (!is_load(node)) return {};
    // A prefetch is of one place, and pays only for lanes that lie together.
    Exprs places = {args[0]};
    const int64_t stride = args.size() > 1 ? stride_of_lanes(args[1]).value_or(0) : 0;
    if (stride == 1 || (stride == 8 && node.is(Kind::LoadNibble)))
      places.push_back(args[1] - node.pool().lane(args[1]->lanes) * stride);
    // A vector that moved back to end with its row starts in a line that the vector before it asks for.
    if (stride == 1 && node.is(Kind::Load) && Linear(args[0]).constant % args[0]->lanes != 0)
      places.back() = places.back() + (args[0]->lanes - 1);
    if (LoadView(node).prefetch_buffer) places = {args[0], args[1]};
    const Expr load = with_arguments(node, places);
    if (load.is(Kind::LoadNibble)) return unmasked_nibbles(load) & 15;
    if (!load.is(Kind::Load) || load->lanes == 1 || is_contiguous(load[0])) return load;
    return Pattern(load[0]).base ? load_near(load) : without_gather(load, target);
  });
  for (const auto& [load, column] : transposed_loads(nodes)) {
    // Its index is not rewritten, and so must hold no load that needs to be.
    const auto needs_rewriting = [](Expr node) {
      return node.is(Kind::LoadNibble) || (node.is(Kind::Load) && (node->lanes > 1 || LoadView(node).prefetch));
    };
    if (std::ranges::none_of(kernel::post_order({load[0]}), needs_rewriting)) rewrite.set(load, column);
  }
  return join_stores(substitute(stores, rewrite));
}

}  // namespace canter::cpu
