// schedule_decoding_attention(): attention for a few rows, which is bound by reading the keys and the values. Those go
// straight from memory to registers.
//
//   for each workgroup:                           // A batch: one head of keys, or a part of one.
//     for each tile of keys that the mask leaves:
//       a few invocations for each key:           multiply their part of it by each row's query
//       an invocation for each row and key:       add up the parts, and compute the score
//       for each strip of keys and run of columns:  an online softmax of its own
//     for each row:  merge the strips, and run the epilogue
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/gpu/accumulators.h"
#include "compiler/gpu/key_tiles.h"
#include "compiler/gpu/online_softmax.h"
#include "compiler/gpu/parallel.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::Attention;
using kernel::ceil_div;
using kernel::Kernel;
using kernel::Substitution;

constexpr int64_t kRun = 4;  // Of the depth, and of the columns.
constexpr int64_t kMostColumns = 256;
constexpr int64_t kMostStrips = 32;

int64_t size_of(const Exprs& vars) { return product(kernel::extents_of(vars)); }
int64_t power_of_two(int64_t size) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(size)); }

struct Shape {
  Shape(const Attention& attention, const Target& target)
      : rows(size_of(attention.m)),
        depth(size_of(attention.products[0].depth)),
        column_runs(power_of_two(ceil_div(size_of(attention.n), kRun))),
        invocations(std::clamp<int64_t>(column_runs * kMostStrips, 64, full_group(target))),
        strips(invocations / column_runs) {
    // An invocation has this many elements of the keys in flight, and as many of the values.
    const int64_t in_flight = target.gpu_tuning.unrolls ? target.gpu_tuning.accumulators / (rows > 2 ? 4 : 2) : 8;
    parts = std::min(power_of_two(ceil_div(std::max(depth, column_runs * kRun), in_flight)), column_runs);
    keys = invocations / parts;
    part_runs = ceil_div(depth, parts * kRun);
  }

  int64_t query_words() const { return rows * parts * part_runs * kRun; }
  int64_t words() const {
    return query_words() + std::max(rows, kRun) * invocations + rows * (keys + strips) + strips + 1;
  }

  int64_t rows, depth, column_runs, invocations, strips;
  int64_t parts;      // Of a key, each for one invocation.
  int64_t keys;       // In a tile.
  int64_t part_runs;  // Of the depth.
};

class DecodingBuilder {
 public:
  DecodingBuilder(const Kernel& kernel, const Attention& attention, const Shape& shape)
      : kernel_(kernel),
        attention_(attention),
        product_(attention.products[0]),
        shape_(shape),
        pool_(*kernel.pool),
        key_tile_(pool_.fresh_var(ceil_div(attention.k[0].extent(), shape.keys))),
        rows_{attention.m, pool_.index(0), shape.rows},
        depth_{product_.depth, pool_.index(0)},
        columns_{attention.n, pool_.index(0)},
        keys_{attention.k, key_tile_ * shape.keys},
        shader_(kernel.pool, kernel.buffer_count, size_of(attention.batch), shape.invocations,
                {"decoding-attention", {{"keys", shape.keys}}}),
        queries_(shader_.add_vectors(Scalar::F32, shape.query_words())),
        exchange_(shader_.add_vectors(Scalar::F32, std::max(shape.rows, kRun) * shape.invocations)),
        scores_(shader_.add_vectors(Scalar::F32, shape.rows * shape.keys)),
        strip_maxima_(shader_.add_array(MemorySpace::Workgroup, Scalar::F32, shape.rows * shape.strips)),
        strip_sums_(shader_.add_array(MemorySpace::Workgroup, Scalar::F32, shape.strips)),
        maxima_(shader_.add_array(MemorySpace::Private, Scalar::F32, shape.rows)),
        sums_(shader_.add_array(MemorySpace::Private, Scalar::F32, shape.rows)),
        results_(shader_.add_array(MemorySpace::Private, Scalar::F32, shape.rows * kRun)),
        values_(shader_.add_array(MemorySpace::Private, Scalar::F32, strip_keys() * kRun)),
        strip_(floor_div(shader_.invocation, shape.column_runs)),
        column_run_(floor_mod(shader_.invocation, shape.column_runs)) {}

  Shader build() && {
    Shader::bind(attention_.batch, shader_.group, shader_.body);
    start();
    const Expr some_row = floor_mod(shader_.invocation, shape_.rows);
    const auto maximum = [&](Block& block) {
      append(block, share_maxima());
      return row_maximum(some_row);
    };
    const int flag = shader_.add_array(MemorySpace::Workgroup, Scalar::I32, 1);
    add_key_loop(shader_, {attention_, rows_, shape_.keys, flag, pool_.index(0), some_row, maximum},
                 std::bind_front(&DecodingBuilder::visit, this));
    append(shader_.body, share_maxima());
    for (int64_t row = 0; row < shape_.rows; ++row) finish(row);
    return std::move(shader_);
  }

 private:
  int64_t strip_keys() const { return shape_.keys / shape_.strips; }
  Expr number(double value) const { return pool_.real(Scalar::F32, value); }
  Expr get(int array, int64_t index) const { return shader_.read(array, pool_.index(index)); }
  kernel::Store set(int array, int64_t index, Expr value) const {
    return shader_.write(array, pool_.index(index), value);
  }

  void start() {
    Statement write;
    const int64_t padded_depth = shape_.query_words() / shape_.rows;
    for (int64_t done = 0; done < shape_.query_words(); done += shape_.invocations) {
      const Expr place = shader_.invocation + done;
      Substitution at;
      rows_.place(at, floor_div(place, padded_depth));
      depth_.place(at, floor_mod(place, padded_depth));
      const Expr query =
          select(depth_.contains(floor_mod(place, padded_depth)), at(cast(product_.lhs, Scalar::F32)), number(0));
      write.stores.push_back({queries_, place, query, in_range(place, shape_.query_words())});
    }
    for (int64_t row = 0; row < shape_.rows; ++row) {
      write.stores.insert(write.stores.end(), {set(maxima_, row, number(-HUGE_VAL)), set(sums_, row, number(0))});
      for (int64_t i = 0; i < kRun; ++i) write.stores.push_back(set(results_, row * kRun + i, number(0)));
    }
    append(shader_.body, {write, barrier()});
  }

  Block visit(const KeyTiles& tiles) {
    const Expr step = pool_.fresh_var(tiles.all);
    Block each_tile = {
        let(key_tile_, tiles.at(step)), load_values(), multiply_parts(), barrier(), compute_scores(), barrier()};
    for (int64_t row = 0; row < shape_.rows; ++row) each_tile.push_back(weigh_values(row));
    return {for_range(step, pool_.index(0), tiles.count, std::move(each_tile))};
  }

  // They are wanted last, but are in flight together with the keys.
  Statement load_values() const {
    Statement write;
    for (int64_t i = 0; i < strip_keys() * kRun; ++i) {
      const Expr key = strip_ * strip_keys() + i / kRun;
      Substitution at;
      keys_.place(at, key);
      columns_.place(at, column_run_ * kRun + i % kRun, kRun);
      write.stores.push_back(set(values_, i, select(keys_.contains(key), at(attention_.value), number(0))));
    }
    return write;
  }

  Statement multiply_parts() const {
    const Expr part = floor_mod(shader_.invocation, shape_.parts);
    Exprs sums(shape_.rows, number(-0.0));
    for (int64_t i = 0; i < shape_.part_runs * kRun; ++i) {
      const Expr step = (part + i / kRun * shape_.parts) * kRun + i % kRun;
      Substitution at;
      keys_.place(at, floor_div(shader_.invocation, shape_.parts));
      depth_.place(at, step, kRun);
      const Expr key = select(depth_.contains(step), at(cast(product_.rhs, Scalar::F32)), number(0));
      for (int64_t row = 0; row < shape_.rows; ++row)
        sums[row] = mul_add(shader_.read(queries_, step + row * shape_.query_words() / shape_.rows), key, sums[row]);
    }
    Statement write;
    for (int64_t row = 0; row < shape_.rows; ++row)
      write.stores.push_back(shader_.write(exchange_, shader_.invocation + row * shape_.invocations, sums[row]));
    return write;
  }

  Statement compute_scores() const {
    Statement write;
    for (int64_t done = 0; done < shape_.rows * shape_.keys; done += shape_.invocations) {
      const Expr place = shader_.invocation + done;
      const Expr key = floor_mod(place, shape_.keys);
      Expr sum = number(-0.0);
      for (int64_t part = 0; part < shape_.parts; ++part)
        sum = sum + shader_.read(exchange_, place * shape_.parts + part);
      Substitution at(product_.result, sum);
      rows_.place(at, floor_div(place, shape_.keys));
      keys_.place(at, key);
      const Expr score = select(keys_.contains(key), at(attention_.score), number(-HUGE_VAL));
      write.stores.push_back({scores_, place, score, in_range(place, shape_.rows * shape_.keys)});
    }
    return write;
  }

  Statement weigh_values(int64_t row) const {
    const auto score = [&](int64_t key) {
      return shader_.read(scores_, strip_ * strip_keys() + (row * shape_.keys + key));
    };
    Expr maximum = get(maxima_, row);
    for (int64_t key = 0; key < strip_keys(); ++key) maximum = softmax::greater(maximum, score(key));
    const Expr decay = softmax::decay(get(maxima_, row), maximum);

    Expr sum = get(sums_, row) * decay;
    for (int64_t key = 0; key < strip_keys(); ++key) sum = sum + softmax::weight(score(key), maximum);
    Statement write{.stores = {set(maxima_, row, maximum), set(sums_, row, sum)}};
    for (int64_t i = 0; i < kRun; ++i) {
      Expr result = get(results_, row * kRun + i) * decay;
      for (int64_t key = 0; key < strip_keys(); ++key)
        result = mul_add(softmax::weight(score(key), maximum), get(values_, key * kRun + i), result);
      write.stores.push_back(set(results_, row * kRun + i, result));
    }
    return write;
  }

  Block share_maxima() const {
    Statement write;
    for (int64_t row = 0; row < shape_.rows; ++row)
      write.stores.push_back(
          {strip_maxima_, strip_ + row * shape_.strips, get(maxima_, row), in_range(column_run_, 1)});
    return {barrier(), write, barrier()};
  }

  // Combines an element of each strip, `stride` apart.
  Expr over_strips(int array, Expr first, int64_t stride, const std::function<Expr(Expr, Expr)>& combine) const {
    Expr total = shader_.read(array, first);
    for (int64_t strip = 1; strip < shape_.strips; ++strip)
      total = combine(total, shader_.read(array, first + strip * stride));
    return total;
  }

  Expr row_maximum(Expr row) const { return over_strips(strip_maxima_, row * shape_.strips, 1, softmax::greater); }

  void finish(int64_t row) {
    const Expr maximum = row_maximum(pool_.index(row));
    const Expr decay = softmax::decay(get(maxima_, row), maximum);
    Statement share{.stores = {set(maxima_, row, maximum),
                               {strip_sums_, strip_, get(sums_, row) * decay, in_range(column_run_, 1)}}};
    for (int64_t i = 0; i < kRun; ++i)
      share.stores.push_back(
          shader_.write(exchange_, shader_.invocation * kRun + i, get(results_, row * kRun + i) * decay));

    const int64_t width = shape_.column_runs * kRun;
    const Expr trip = loop_var(pool_, ceil_div(width, shape_.invocations));
    const Expr column = trip * shape_.invocations + shader_.invocation;
    const softmax::Totals totals =
        softmax::finished(get(maxima_, row), over_strips(strip_sums_, pool_.index(0), 1, std::plus()));
    const auto set_totals = [&](Substitution& at, int64_t /*number*/) {
      at.set(attention_.maximum, totals.maximum);
      at.set(attention_.sum, totals.sum);
      at.set(attention_.weighted,
             select(is_nan(totals.sum), totals.sum, over_strips(exchange_, column, width, std::plus())));
    };
    const Statement store{.stores =
                              finish_run(kernel_.stores, rows_, pool_.index(row), columns_, column, 1, set_totals)};
    append(shader_.body, {share, barrier()});
    append(shader_.body, for_all(trip, {if_then(columns_.contains(column), {store})}));
    shader_.body.push_back(barrier());
  }

  const Kernel& kernel_;
  const Attention& attention_;
  const Attention::Product& product_;
  Shape shape_;
  kernel::Pool& pool_;
  Expr key_tile_;
  Stretch rows_, depth_, columns_, keys_;
  Shader shader_;
  int queries_, exchange_, scores_, strip_maxima_, strip_sums_;  // In shared memory.
  int maxima_, sums_, results_, values_;                         // The invocation's own.
  Expr strip_, column_run_;
};

}  // namespace

std::optional<Shader> schedule_decoding_attention(const Kernel& kernel, const Attention& attention,
                                                  const Target& target) {
  const bool is_plain =
      attention.has_softmax && attention.value && attention.products.size() == 1 && attention.k.size() == 1;
  if (!is_plain || size_of(attention.m) > kernel::kUnrolledPoints || size_of(attention.n) > kMostColumns)
    return std::nullopt;
  // Keys or values that lie the other way are better transposed on their way through shared memory.
  if (!lies_along_k(attention.products[0].rhs, attention.k) || lies_along_k(attention.value, attention.n))
    return std::nullopt;
  const Shape shape(attention, target);
  if (4 * shape.words() > target.gpu.shared_bytes || shape.part_runs * kRun > target.gpu_tuning.accumulators)
    return std::nullopt;
  return DecodingBuilder(kernel, attention, shape).build();
}

}  // namespace canter::gpu
