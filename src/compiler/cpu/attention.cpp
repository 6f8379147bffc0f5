// schedule_attention(): FlashAttention on the GEMM's microkernel. Both products are transposed, so that vectors run
// across the queries. Softmax then needs no shuffles, and its weights are already the panel of the second product.
//
//   parallel for each batch, block of queries:
//     pack the queries into panels
//     for each block of keys that the mask leaves:
//       copy the keys and the values as f32, computing their fused producers
//       for each panel that sees any of them:
//         scores[key, query] = keys * panel                       // Microkernel.
//         raise each query's maximum, and decay its totals to suit
//         weights = exp(score - maximum), in place
//         weighted[column, query] += values * weights             // Microkernel.
//     if the masked keys turn out to matter, do all that again with every key
//     run the epilogue
//
// Where the CPU multiplies pairs of bf16, such operands stay bf16, and each "element" in scratch is a pair.
#include "compiler/kernel/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/cpu/live_rows.h"
#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/panel.h"
#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/cpu/words.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Attention;
using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;
using kernel::max_index;
using kernel::min_index;
using kernel::round_up;
using kernel::Stores;
using kernel::Substitution;

constexpr Scalar kF32 = Scalar::F32;
constexpr int64_t kBlockKeys = 96;  // Their scores for one panel take at most 24 KiB, and so stay in L1.
constexpr int kMostVectors = 4;     // Across a panel.
constexpr int64_t kFewBlocks = 4;
constexpr int64_t kMostPanels = 8;    // In a task. They share the copying of each block of keys.
constexpr int64_t kFewestTasks = 32;  // Tasks get fewer panels, to make this many.
constexpr int64_t kRowPadding = 16;   // Elements. It keeps rows of 2^n bytes from falling into a few sets of the cache.
constexpr double kPanelOverhead = 0.6;  // What a panel costs whatever its width, in vectors; measured on Ice Lake.
constexpr int kRowsForHighest = 3;
constexpr int kMostUnrolledCode = 320;  // Instructions.

// A block of keys or of values in scratch: one element for each key, and each point of `vars`.
struct Operand {
  Expr element;
  Exprs vars;
  int64_t length;           // The points of `vars`.
  bool is_transposed;       // Neighbouring keys lie together, as they do in its source.
  int64_t keys_in_element;  // 2 for values in pairs.
  int64_t key_stride, element_stride;
  int buffer;
  int key_offsets, element_offsets;  // The microkernel's tables.
};

// A product of keys and queries.
struct Product {
  Attention::Product source;
  Kind multiply;
  Operand keys;
  int panels;
  int64_t panel_size;  // In elements.
  int scores;
};

// e^x for an x that is at most 0 or NaN, in two thirds of the general function's instructions. It is good to 3 ULP
// beyond what rounding x has cost already, and gives 0 below the normal numbers.
Expr exponential(Expr x) {
  constexpr double kBias = 127;         // Of an f32's exponent.
  constexpr double kAnchor = 0x1.8p23;  // Adding this leaves a number's nearest integer in the low bits.
  const Expr lowest = x.like(-kBias * std::numbers::ln2);
  const Expr clamped = select(x < lowest, lowest, x);
  const Expr anchored = mul_add(clamped, x.like(std::numbers::log2e), x.like(kAnchor + kBias));
  const Expr rest = mul_add(anchored - x.like(kAnchor + kBias), x.like(-std::numbers::ln2), clamped);
  // The minimax polynomial for e^rest - 1, where |rest| <= ln(2) / 2. Estrin's order keeps the chain of steps short.
  const Expr square = rest * rest;
  const Expr high = mul_add(rest, x.like(0.00831252057), x.like(0.0418901592));
  const Expr low = mul_add(rest, x.like(0.166671142), x.like(0.499992311));
  const Expr power = bitcast(bits(anchored) << 23, kF32);
  return mul_add(mul_add(mul_add(high, square, low), square, rest), power, power);
}

// The bf16 that an operand is, or is widened from; or null.
Expr as_bf16(Expr x) {
  if (x.is(Kind::Cast) && x->type == kF32) x = x[0];
  return x->type == Scalar::BF16 ? x : Expr();
}

// The product with its depth taken two at a time, if it is one of bf16.
std::optional<Attention::Product> in_pairs(Attention::Product product) {
  const Expr depth = product.depth.back();
  if (!as_bf16(product.lhs) || !as_bf16(product.rhs) || depth.extent() % 2 != 0) return std::nullopt;
  product.depth.back() = depth.pool().fresh_var(depth.extent() / 2);
  for (Expr* factor : {&product.lhs, &product.rhs})
    *factor = bitcast(word_of(as_bf16(*factor), depth, product.depth.back()), kF32);
  return product;
}

// Two of softmax's weights, rounded to bf16. A NaN may be lost here, but their sum keeps it.
Expr pair_of_weights(Expr first, Expr second) {
  constexpr int64_t kHalfUnit = 0x8000;
  return bitcast(((bits(first) + kHalfUnit) >> 16) | ((bits(second) + kHalfUnit) & -0x10000), kF32);
}

// The width of panel that takes the least time over all the queries, counting the idle lanes of the last.
int choose_vectors(int64_t queries, const Target& target) {
  const auto time_for = [&](int vectors) {
    const int64_t panels = ceil_div(queries, int64_t{vectors} * target.lanes(kF32));
    return static_cast<double>(panels) * (vectors + kPanelOverhead);
  };
  int best = kMostVectors;
  for (int vectors = best - 1; vectors > 0; --vectors) {
    if (vectors % tile_vectors(target, vectors) == 0 && time_for(vectors) < time_for(best)) best = vectors;
  }
  return best;
}

class AttentionBuilder {
 public:
  AttentionBuilder(const Kernel& kernel, const Attention& attention, const Target& target)
      : kernel_(kernel),
        attention_(attention),
        target_(target),
        pool_(*kernel.pool),
        procedure_(kernel.pool, kernel.buffer_count, {"attention"}),
        lanes_(target.lanes(kF32)),
        key_(attention.k.back()) {}

  Procedure build() && {
    const Expr task = cut_tasks();
    allocate();

    Block body;
    for (const auto& [var, value] : outer_) body.push_back(let(var, value));
    for (const Product& product : products_) append(body, write_tables(product.keys));
    if (values_) append(body, write_tables(*values_));
    for (const Product& product : products_) append(body, pack_queries(product));
    append(body, attend());
    body.push_back(scope(finish()));
    procedure_.body = {procedure_.for_tasks(task, std::move(body))};
    return std::move(procedure_);
  }

 private:
  // Vectors run along the longest axis of m. Its other axes are treated as the batch.
  Expr cut_tasks() {
    Exprs outer = attention_.batch;
    query_ = attention_.m.empty() ? pool_.fresh_var(1) : std::ranges::max(attention_.m, {}, &Expr::extent);
    std::ranges::remove_copy(attention_.m, std::back_inserter(outer), query_);
    vectors_ = choose_vectors(query_.extent(), target_);
    width_ = int64_t{vectors_} * lanes_;
    tile_ = tile_rows(target_, vectors_);

    Config& config = procedure_.configs[0];
    Ints counts = extents_of(outer);
    const int64_t all_panels = ceil_div(query_.extent(), width_);
    const int64_t fewest_tasks = std::max(kFewestTasks, int64_t{4} * target_.threads);
    const int64_t most_panels = std::clamp<int64_t>(all_panels * product(counts) / fewest_tasks, 1, kMostPanels);
    panels_ =
        config.choose(target_, "panels", ceil_div(all_panels, ceil_div(all_panels, most_panels)), {1, all_panels});
    // A few blocks are made equal, so that the last is not mostly padding.
    const int64_t blocks = std::max<int64_t>((key_.extent() + kBlockKeys / 2) / kBlockKeys, 1);
    const int64_t even = blocks <= kFewBlocks ? std::max<int64_t>(ceil_div(key_.extent(), blocks), tile_) : kBlockKeys;
    const int64_t block_keys = config.choose(target_, "block_keys", even, {tile_, kMostBlockK / 2});
    block_keys_ = round_up(std::min(block_keys, key_.extent()), tile_);

    counts.push_back(ceil_div(all_panels, panels_));
    const Expr task = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(task, counts);
    for (size_t i = 0; i < outer.size(); ++i) outer_.emplace_back(outer[i], digits[i]);
    first_query_ = digits.back() * (panels_ * width_);
    return task;
  }

  int add_floats(int64_t count) { return procedure_.add_scratch(count * bytes_of(kF32)); }
  int add_indices(int64_t count) { return procedure_.add_scratch(count * bytes_of(Scalar::I64)); }

  Operand add_operand(Expr element, const Exprs& vars, int64_t keys_in_element = 1) {
    const int64_t length = product(extents_of(vars));
    const bool is_transposed =
        vars.empty() || packing_cost(element, key_, lanes_) < packing_cost(element, vars.back(), lanes_) / 2;
    const int64_t pitch = round_up(is_transposed ? block_keys_ : length, kRowPadding) + kRowPadding;
    return {.element = keys_in_element == 1 ? cast(element, kF32) : as_bf16(element),
            .vars = vars,
            .length = length,
            .is_transposed = is_transposed,
            .keys_in_element = keys_in_element,
            .key_stride = is_transposed ? 1 : pitch,
            .element_stride = is_transposed ? pitch : 1,
            .buffer = add_floats(pitch * (is_transposed ? length : block_keys_)),
            .key_offsets = add_indices(block_keys_),
            .element_offsets = add_indices(round_up(length, tile_))};
  }

  void allocate() {
    const bool has_pairs = target_.has(kDotBf16);
    for (const Attention::Product& given : attention_.products) {
      const std::optional<Attention::Product> paired = has_pairs ? in_pairs(given) : std::nullopt;
      const Attention::Product source = paired.value_or(given);
      const Operand keys = add_operand(source.rhs, source.depth);
      const int64_t panel_size = round_up(keys.length, lanes_) * width_;
      products_.push_back({source, paired ? Kind::MulPairs : Kind::Mul, keys, add_floats(panels_ * panel_size),
                           panel_size, add_floats(block_keys_ * width_)});
    }
    if (attention_.value) {
      const bool pairs_keys =
          has_pairs && attention_.has_softmax && attention_.weight_type == Scalar::BF16 && as_bf16(attention_.value);
      values_ = add_operand(attention_.value, attention_.n, pairs_keys ? 2 : 1);
      weighted_size_ = round_up(values_->length, tile_) * width_;
      weighted_ = add_floats(panels_ * weighted_size_);
    }
    maxima_ = add_floats(panels_ * width_);
    sums_ = add_floats(panels_ * width_);
    shifts_ = add_floats(width_);
    decays_ = add_floats(width_);
    block_sums_ = add_floats(width_);
    header_ = add_indices(kHeaderFields);
  }

  kernel::Store store(int buffer, Expr index, Expr value) const {
    return {buffer, index, value->type == Scalar::Index ? from_index(value, Scalar::I64) : value, pool_.boolean(true)};
  }

  // An element of scratch that the same loops write, and one that they leave alone.
  static Expr changing(int buffer, Expr index) { return load(buffer, kF32, kAnySize, index, true); }
  static Expr settled(int buffer, Expr index) { return load(buffer, kF32, kAnySize, index); }

  Block fill(int buffer, int64_t count, double value) const {
    const Expr position = pool_.fresh_var(count);
    return build_nest(target_, {{position, lanes_}}, {store(buffer, position, pool_.real(kF32, value))}).loops();
  }

  // One step for each vector of a panel's row, several at a time if they are short.
  Nest across_panel(Expr column, const Stores& stores) const {
    int copies = std::min(vectors_, target_.cpu.registers / 8);
    while (copies > 1 && (vectors_ % copies != 0 || copies * code_size(roots_of(stores)) > kMostUnrolledCode)) --copies;
    return build_nest(target_, {{column, lanes_, copies}}, stores);
  }

  // The last panel may reach past the last query. Such lanes compute on whatever their loads give, and are not stored.
  Expr query_at(Expr panel, Expr column) const { return first_query_ + panel * width_ + column; }

  Block write_tables(const Operand& operand) const {
    const Expr key = pool_.fresh_var(block_keys_);
    const Expr element = pool_.fresh_var(round_up(operand.length, tile_));
    const Expr element_offset = min_index(element, operand.length - 1) * operand.element_stride;
    Block block = for_all(key, {{.stores = {store(operand.key_offsets, key, key * operand.key_stride)}}});
    append(block, for_all(element, {{.stores = {store(operand.element_offsets, element, element_offset)}}}));
    return block;
  }

  Block pack_queries(const Product& product) {
    const Exprs& depth = product.source.depth;
    const Expr number = loop_var(pool_, panels_);
    Panel panel = {.buffer = product.panels,
                   .vectors = vectors_,
                   .width = width_,
                   .step = kernel::flatten(pool_, depth, extents_of(depth)),
                   .steps = product.keys.length,
                   .start = number * product.panel_size};
    for (Expr var : depth) panel.k_loops.push_back({var});
    const Expr lhs = cast(product.source.lhs, kF32);
    const auto element = [&](Expr column) { return Substitution(query_, query_at(number, column))(lhs); };
    const bool transposes = packing_cost(lhs, depth.back(), lanes_) + kTransposing < packing_cost(lhs, query_, lanes_);
    return for_all(
        number, transposes ? pack_by_k(procedure_, target_, panel, element) : pack_by_columns(target_, panel, element));
  }

  Block copy_block(const Operand& operand, Expr first_key) const {
    const Expr row = pool_.fresh_var(block_keys_ / operand.keys_in_element);
    const auto at = [&](Expr key) {
      return Substitution(key_, operand.is_transposed ? key : min_index(key, key_.extent() - 1))(operand.element);
    };
    const auto half_at = [&](Expr key) {
      return select(in_range(key, key_.extent()), unsigned_cast(bits(at(key)), Scalar::I32),
                    pool_.constant(Scalar::I32, 0));
    };
    const Expr key = first_key + row * operand.keys_in_element;
    const Expr element = operand.keys_in_element == 1 ? at(key) : bitcast(half_at(key) | half_at(key + 1) << 16, kF32);
    std::vector<Loop> loops;
    for (Expr var : operand.vars) loops.push_back({var});
    loops.insert(operand.is_transposed ? loops.end() : loops.begin(), {row});
    Loop& inner = loops.back();
    inner.lanes = lanes_within(target_, lanes_, inner.var.extent());
    if (inner.var.extent() % (int64_t{4} * inner.lanes) == 0 && kernel::code_size({element}) <= 8) inner.copies = 4;
    const Expr position = kernel::flatten(pool_, operand.vars, extents_of(operand.vars));
    const Expr index = row * operand.key_stride + position * operand.element_stride;
    return build_nest(target_, loops, {store(operand.buffer, index, element)}).loops();
  }

  kernel::VisibleKeys visible_from(Expr first_query, int64_t queries) const {
    return visible_keys(attention_,
                        {{query_, first_query, min_index(first_query + (queries - 1), query_.extent() - 1)}});
  }

  // The second attempt, which is rare, visits every key.
  Block attend() {
    const Expr can_skip = visible_from(first_query_, panels_ * width_).can_skip;
    if (can_skip.is_constant(1)) return visit_keys(pool_.index(0));

    const Expr attempt = pool_.fresh_var(2);
    const int flag = add_indices(1);
    const Expr zero = pool_.index(0);
    const Expr has_failed = unequal(load(flag, Scalar::I32, 1, zero, true), pool_.constant(Scalar::I32, 0));
    Block body = visit_keys(attempt);
    body.push_back(scope(build_nest(target_, {}, {store(flag, zero, fails_anywhere(can_skip))}).loops()));
    return for_all(attempt, {if_then(in_range(attempt, 1) | has_failed, std::move(body))});
  }

  // An I32 that is not 0 if the condition fails for any of the task's queries, or any key.
  Expr fails_anywhere(Expr condition) const {
    const Expr row = pool_.fresh_var(std::min(panels_ * width_, query_.extent()));
    Substitution locate(query_, first_query_ + row);
    if (attention_.maximum) locate.set(attention_.maximum, settled(maxima_, row));
    Expr fails = ~locate(condition);
    if (fails.uses(row)) fails = fails & in_range(first_query_ + row, query_.extent());

    Exprs vars = attention_.k;
    vars.push_back(row);
    std::erase_if(vars, [&](Expr var) { return !fails.uses(var); });
    const Expr count = unsigned_cast(fails, Scalar::I32);
    return vars.empty() ? count : result(reduce(Kind::Or, vars, {count.like(0)}, {count}), 0, Scalar::I32);
  }

  // The keys that some queries visit, as a range. `sees_all` is 0 or 1.
  std::pair<Expr, Expr> key_range(Expr first_query, int64_t queries, Expr sees_all) const {
    const kernel::VisibleKeys visible = visible_from(first_query, queries);
    const Expr all = sees_all * key_.extent();
    return {min_index(visible.begin, -all + key_.extent()), max_index(visible.end, all)};
  }

  Block visit_keys(Expr sees_all) {
    Block body;
    if (attention_.maximum) append(body, fill(maxima_, panels_ * width_, -HUGE_VAL));
    if (attention_.sum) append(body, fill(sums_, panels_ * width_, 0));
    if (values_) append(body, fill(weighted_, panels_ * weighted_size_, 0));

    const Expr block = pool_.fresh_var(ceil_div(key_.extent(), block_keys_));
    const Expr first_key = block * block_keys_;
    Block each_block;
    for (const Product& product : products_) append(each_block, copy_block(product.keys, first_key));
    if (values_) append(each_block, copy_block(*values_, first_key));

    // A panel's keys start on a whole tile, so that no tile reaches past the block.
    const Expr panel = loop_var(pool_, panels_);
    const auto [begin, end] = key_range(query_at(panel, pool_.index(0)), width_, sees_all);
    const Expr skipped = floor_div(kernel::clamp_index(begin - first_key, 0, block_keys_ - 1), tile_) * tile_;
    const Expr count = kernel::clamp_index(end - first_key, 0, block_keys_) - skipped;
    const Expr queries = LiveRows(kernel_, {query_}, /*closes_gaps=*/false).count();
    const Expr has_work = in_range(count - 1, block_keys_) &
                          in_range(begin - first_key + key_.extent(), key_.extent() + block_keys_) &
                          in_range(queries - query_at(panel, pool_.index(0)) - 1, query_.extent());
    append(each_block,
           for_all(panel, {if_then(has_work, step({panel, first_key, skipped, max_index(count, pool_.index(1))}))}));

    const auto [first, last] = key_range(first_query_, panels_ * width_, sees_all);
    Block loops = {for_range(block, floor_div(first, block_keys_), floor_div(last + (block_keys_ - 1), block_keys_),
                             std::move(each_block))};
    for (size_t i = attention_.k.size() - 1; i-- > 0;) loops = for_all(attention_.k[i], std::move(loops));
    append(body, std::move(loops));
    return body;
  }

  // One panel, and a run of one block's keys.
  struct Tile {
    Expr panel;
    Expr first_key;  // Of the block.
    Expr skipped;    // The block's keys that come before the run.
    Expr keys;
  };

  Block step(const Tile& tile) {
    Block block;
    for (const Product& product : products_) {
      const Operand& keys = product.keys;
      append(block, multiply({.multiply = product.multiply,
                              .operand = keys.buffer,
                              .rows = {keys.key_offsets, Scalar::I64, tile.skipped},
                              .row_count = tile.keys,
                              .steps = {keys.element_offsets, Scalar::I64, pool_.index(0)},
                              .step_count = pool_.index(keys.length),
                              .panel = {product.panels, kF32, tile.panel * product.panel_size},
                              .sums = {product.scores, kF32, pool_.index(0)}}));
    }
    append(block, weigh(tile));
    if (!values_) return block;
    const int64_t each = values_->keys_in_element;
    append(block, multiply({.multiply = each == 1 ? Kind::Mul : Kind::MulPairs,
                            .operand = values_->buffer,
                            .rows = {values_->element_offsets, Scalar::I64, pool_.index(0)},
                            .row_count = pool_.index(values_->length),
                            .steps = {values_->key_offsets, Scalar::I64, floor_div(tile.skipped, each)},
                            .step_count = floor_div(tile.keys + (each - 1), each),
                            .panel = {products_[0].scores, kF32, pool_.index(0)},
                            .sums = {weighted_, kF32, tile.panel * weighted_size_},
                            .adds = true}));
    return block;
  }

  // sums[row, column] = the sum over steps of operand[rows[row] + steps[step]] * panel[step, column].
  struct Multiplication {
    Kind multiply;
    int operand;
    Pointer rows;
    Expr row_count;
    Pointer steps;
    Expr step_count;
    Pointer panel, sums;
    bool adds = false;  // To what the sums held.
  };

  Block multiply(const Multiplication& job) {
    const Expr zero = pool_.index(0);
    const auto field = [&](HeaderField name, Expr value) { return store(header_, pool_.index(name), value); };
    // Everything is in cache, so it prefetches only what it reads anyway.
    const Statement header = {.stores = {field(kBlockK, job.step_count), field(kKeep, pool_.index(job.adds ? -1 : 0)),
                                         field(kAheadEach, zero), field(kAheadStep, zero)}};
    const Pointer operand = {job.operand, kF32, zero};
    const Statement call = {
        .form = Statement::Form::Call,
        .end = floor_div(job.row_count + (tile_ - 1), tile_),
        .callee = procedure_.add_microkernel({.job = Microkernel::Job::MultiplyTiles,
                                              .type = kF32,
                                              .vectors = vectors_,
                                              .multiply = job.multiply,
                                              .streams = true,
                                              .overwrites = !job.adds && job.multiply == Kind::MulPairs}),
        .pointers = {
            operand, job.panel, job.sums, job.rows, job.steps, {header_, Scalar::I64, zero}, operand, job.steps}};
    return {header, call};
  }

  // Makes a load also prefetch the operand's next block: one cache line for each row of each of the task's panels.
  Expr prefetching(Expr load, const Operand& operand, const Tile& tile, Expr row) const {
    const Expr source = largest_load(operand.element);
    if (!source || !source.is(Kind::Load) || operand.is_transposed || key_.extent() <= block_keys_) return load;
    const int64_t bytes = bytes_of(source->type);
    const int64_t lines_in_row = ceil_div(operand.length * bytes, kLineBytes);
    const Expr line = min_index(tile.panel * block_keys_ + row, block_keys_ * lines_in_row - 1);
    Substitution ahead(key_, tile.first_key + block_keys_ + floor_div(line, lines_in_row));
    const Exprs digits =
        kernel::unflatten(floor_mod(line, lines_in_row) * (kLineBytes / bytes), extents_of(operand.vars));
    for (size_t i = 0; i < digits.size(); ++i) ahead.set(operand.vars[i], digits[i]);
    return with_prefetched_byte(load, LoadView(source).buffer, ahead(source[0]) * bytes);
  }

  // The score at a row and a column of the tile. A bias or mask in memory runs along the keys, so `staging` gets the
  // loops that first transpose its part into scratch.
  Expr score_at(const Tile& tile, Expr row, Expr column, Block& staging) {
    const Expr first_key = tile.first_key + tile.skipped;
    Substitution locate(key_, min_index(first_key + row, key_.extent() - 1));
    locate.set(query_, query_at(tile.panel, column));
    for (const Product& product : products_) {
      const Expr sum = changing(product.scores, row * width_ + column);
      locate.set(product.source.result, prefetching(sum, product.keys, tile, row));
    }

    for (Expr node : kernel::post_order({attention_.score}, [](Expr other) { return !other.is(Kind::Reduce); })) {
      if (!node.is(Kind::Load) || node->reduces || bits_of(node->type) > 32 || !node.uses(query_)) continue;
      if (stride_of(node[0], key_) != 1) continue;
      const Expr key = pool_.fresh_var(block_keys_);
      const int buffer = add_floats(round_up(block_keys_, lanes_) * width_);
      const Panel panel = {buffer, kF32, vectors_, width_, {{key}}, key, block_keys_, pool_.index(0)};
      append(staging, pack_by_k(procedure_, target_, panel, [&](Expr at) {
               Substitution in_tile(key_, first_key + key);
               in_tile.set(query_, min_index(query_at(tile.panel, at), query_.extent() - 1));
               return bitcast(unsigned_cast(bits(in_tile(node)), Scalar::I32), kF32);
             }));
      const Expr word = bits(changing(buffer, row * width_ + column));
      locate.set(node, bitcast(cast(word, kernel::integer_of(bits_of(node->type))), node->type));
    }
    return locate(attention_.score);
  }

  // Softmax's, once the scores and their shifts are in scratch.
  Expr weight_at(const Tile& tile, Expr row, Expr column) const {
    const Expr score = changing(products_[0].scores, row * width_ + column);
    return exponential((values_ ? prefetching(score, *values_, tile, row) : score) - settled(shifts_, column));
  }

  // Stores each score in place of its product, and raises the shifts to the highest. Those pass through memory, which
  // is slow beside a short score, so such scores are taken several rows at a time.
  Statement find_highest(const Tile& tile, Expr score, Expr row, Expr column) const {
    const int rows =
        vectors_ * kRowsForHighest * kernel::code_size({score}) <= kMostUnrolledCode / 2 ? kRowsForHighest : 1;
    const auto higher = [](Expr a, Expr b) { return select(is_nan(a), a, select(a > b, a, b)); };
    const Expr group = pool_.fresh_var(ceil_div(block_keys_, rows));
    Stores stores;
    Expr highest;
    for (int i = 0; i < rows; ++i) {
      const Expr own_row = i == 0 ? group * rows : min_index(group * rows + i, tile.keys - 1);
      const Expr own = Substitution(row, own_row)(score);
      const bool is_stored = own.is(Kind::Load) && LoadView(own).buffer == products_[0].scores;
      if (!is_stored) stores.push_back(store(products_[0].scores, own_row * width_ + column, own));
      highest = highest ? higher(own, highest) : own;
    }
    stores.push_back(store(shifts_, column, higher(highest, changing(shifts_, column))));
    const Nest nest = across_panel(column, stores);
    return scope({for_range(group, pool_.index(0), floor_div(tile.keys + (rows - 1), rows), nest.loops())});
  }

  // Each two rows of scores become one row of pairs, and are added to the block's sums.
  Statement weigh_in_pairs(const Tile& tile) const {
    const Expr pair = pool_.fresh_var(block_keys_ / 2);
    const Expr column = pool_.fresh_var(width_);
    const Expr first = weight_at(tile, pair * 2, column);
    const Expr has_second = in_range(tile.keys - pair * 2 - 2, block_keys_);
    const Expr second = select(has_second, weight_at(tile, pair * 2 + 1, column), first.like(0));
    const Nest nest =
        across_panel(column, {store(block_sums_, column, changing(block_sums_, column) + (first + second)),
                              store(products_[0].scores, pair * width_ + column, pair_of_weights(first, second))});
    return scope({for_range(pair, pool_.index(0), floor_div(tile.keys + 1, 2), nest.loops())});
  }

  // Turns the first product's scores into weights, and brings the totals up to date. Each block's weights are summed
  // from zero, which rounds less.
  Block weigh(const Tile& tile) {
    const Expr row = pool_.fresh_var(block_keys_);
    const Expr column = pool_.fresh_var(width_);
    const Expr place = row * width_ + column;
    const Expr query = tile.panel * width_ + column;
    const int weights = products_[0].scores;
    const auto for_each_score = [&](const Stores& stores) {
      const Nest nest = across_panel(column, stores);
      return scope({for_range(row, pool_.index(0), tile.keys, nest.loops())});
    };
    const auto for_each_query = [&](const Stores& stores) {
      return scope(build_nest(target_, {{column, lanes_}}, stores).loops());
    };

    Block block;
    Expr weight = score_at(tile, row, column, block);
    Expr decay = weight.like(1);
    if (attention_.has_softmax) {
      const Expr score = weight;
      const Expr highest = changing(shifts_, column);
      block.push_back(for_each_query({store(shifts_, column, changing(maxima_, query))}));
      block.push_back(find_highest(tile, score, row, column));

      const Expr shift = select(equal(highest, score.like(-HUGE_VAL)), score.like(0), highest);
      block.push_back(for_each_query({store(maxima_, query, highest), store(shifts_, column, shift),
                                      store(decays_, column, exponential(changing(maxima_, query) - shift))}));
      weight = weight_at(tile, row, column);
      decay = settled(decays_, column);
    }
    if (!attention_.sum) {
      block.push_back(for_each_score({store(weights, place, weight)}));
      return block;
    }

    append(block, fill(block_sums_, width_, 0));
    if (values_ && values_->keys_in_element == 2) {
      block.push_back(weigh_in_pairs(tile));
    } else {
      Stores each_score = {store(block_sums_, column, changing(block_sums_, column) + weight)};
      if (values_) each_score.push_back(store(weights, place, weight));
      block.push_back(for_each_score(each_score));
    }
    block.push_back(
        for_each_query({store(sums_, query, changing(sums_, query) * decay + changing(block_sums_, column))}));
    if (values_) {
      const Expr element = loop_var(pool_, values_->length);
      const Expr index = tile.panel * weighted_size_ + element * width_ + column;
      const Nest nest = across_panel(column, {store(weighted_, index, changing(weighted_, index) * decay)});
      block.push_back(scope(for_all(nest.counters[0], for_all(element, nest.write))));
    }
    return block;
  }

  // The largest parts of the epilogue that depend on a row's maximum or sum, and not on its column.
  Exprs row_terms() const {
    const auto outside = [](Expr node) { return !node.is(Kind::Result); };
    kernel::ExprMap<bool> varies;  // From column to column.
    const auto is_row_term = [&](Expr node) { return node->reduces && node->type == kF32 && !varies[node]; };
    Exprs terms;
    for (Expr node : post_order(roots_of(kernel_.stores), outside)) {
      varies[node] = node == attention_.weighted || std::ranges::count(attention_.n, node) > 0;
      if (node.is(Kind::Result)) continue;
      for (Expr arg : node->args) varies[node] |= varies[arg];
      for (Expr arg : node->args) {
        if (varies[node] && is_row_term(arg) && std::ranges::count(terms, arg) == 0) terms.push_back(arg);
      }
    }
    return terms;
  }

  // The epilogue. Its vectors run along the queries if the result does. Otherwise they run along the last axis of n,
  // and squares of totals are transposed in registers.
  Block finish() {
    const Expr panel = loop_var(pool_, panels_);
    const Expr column = pool_.fresh_var(std::min(width_, query_.extent()));
    const Expr query = query_at(panel, column);
    Substitution of_row(query_, query);
    if (attention_.maximum) of_row.set(attention_.maximum, settled(maxima_, panel * width_ + column));
    if (attention_.sum) of_row.set(attention_.sum, settled(sums_, panel * width_ + column));

    Substitution locate = of_row;
    Stores kept;
    for (Expr term : row_terms()) {
      kept.push_back(store(add_floats(width_), column, of_row(term)));
      locate.set(term, settled(kept.back().buffer, column));
    }
    Block block;
    if (!kept.empty())
      block = build_nest(target_, {{column, lanes_within(target_, lanes_, column.extent())}}, kept).loops();

    if (values_) {
      const Expr element = kernel::flatten(pool_, attention_.n, extents_of(attention_.n));
      locate.set(attention_.weighted, settled(weighted_, panel * weighted_size_ + element * width_ + column));
    }
    Stores stores = substitute(kernel_.stores, locate);
    for (kernel::Store& each : stores) each.guard = each.guard & in_range(query, query_.extent());

    const bool by_queries = attention_.n.empty() || stride_of(kernel_.stores[0].index, query_) == 1;
    std::vector<Loop> loops;
    for (Expr var : attention_.n) loops.push_back({var});
    loops.insert(by_queries ? loops.end() : loops.begin(), {column});
    const int side = std::min(lanes_, 8);
    const bool by_squares = !by_queries && std::min(column.extent(), loops.back().var.extent()) >= side &&
                            side * code_size(roots_of(stores)) <= kMostUnrolledCode;
    loops.back().lanes = by_squares ? side : lanes_within(target_, lanes_, loops.back().var.extent());
    if (by_squares) loops[0].copies = side;
    block.push_back(scope(build_nest(target_, loops, stores, {.once = kernel_.in_place}).loops()));
    return for_all(panel, std::move(block));
  }

  const Kernel& kernel_;
  const Attention& attention_;
  const Target& target_;
  kernel::Pool& pool_;
  Procedure procedure_;
  int lanes_;
  Expr key_, query_;  // The axes that are cut into blocks and panels.

  int vectors_ = 0;     // Across a panel.
  int64_t width_ = 0;   // The queries in a panel.
  int64_t panels_ = 0;  // In a task.
  int64_t block_keys_ = 0;
  int tile_ = 0;                              // Rows in a register tile.
  std::vector<std::pair<Expr, Expr>> outer_;  // The other axes, and their values in this task.
  Expr first_query_;

  std::vector<Product> products_;
  std::optional<Operand> values_;
  int64_t weighted_size_ = 0;                     // For each panel, in elements.
  int weighted_ = 0, maxima_ = 0, sums_ = 0;      // For each of the task's queries.
  int shifts_ = 0, decays_ = 0, block_sums_ = 0;  // For each of one panel's.
  int header_ = 0;
};

}  // namespace

std::optional<Procedure> schedule_attention(const Kernel& kernel, const Target& target) {
  const std::optional<Attention> attention = find_attention(kernel);
  if (!attention) return std::nullopt;
  const auto fits_panel = [](const Attention::Product& it) { return product(extents_of(it.depth)) <= kMostBlockK; };
  if (!std::ranges::all_of(attention->products, fits_panel)) return std::nullopt;
  return AttentionBuilder(kernel, *attention, target).build();
}

}  // namespace canter::cpu
