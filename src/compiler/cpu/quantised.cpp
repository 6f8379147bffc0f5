#include "compiler/cpu/quantised.h"

#include <algorithm>
#include <array>

#include "compiler/cpu/schedule.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Affine;
using kernel::Fidelity;
using kernel::Kernel;
using kernel::QuantisedProduct;
using kernel::Substitution;

constexpr int kWordNibbles = 8;
constexpr int64_t kFewestColumns = 64;  // To pay for the first step.
constexpr int64_t kFewestSteps = 128;
constexpr int64_t kFewestPanelRows = 3;  // To pay for transposing the weights.
constexpr int kCostliestCore = 6;  // If each group has its own. A costlier one does better as a table for each group.

// From 0.
Expr reduced(Kind op, Expr var, Expr term) {
  return result(kernel::reduce(op, {var}, {term.like(0)}, {term}), 0, term->type);
}

class Splitter {
 public:
  Splitter(Kernel kernel, QuantisedProduct product, const Target& target)
      : kernel_(std::move(kernel)),
        product_(std::move(product)),
        target_(target),
        pool_(*kernel_.pool),
        shared_(kernel_.buffer_count++),
        bits_(product_.code_bits()),
        lines_(concatenated(product_.batches, product_.rows)) {}

  std::optional<QuantisedSteps> split() {
    const int64_t rows = count(product_.rows);
    const bool is_gemv = rows <= kernel::kUnrolledPoints;
    if (const std::optional<BlockWeights> weights = block_weights()) {
      const bool has_words = static_cast<bool>(product_.whole_word(weights->word));
      if (!is_gemv || (has_words && rows >= kFewestPanelRows)) return gemm_in_integers(*weights);
      if (has_words && bits_ == 4) return gemv_in_integers(*weights);
    }
    // A GEMV of bytes already waits for memory.
    return is_gemv && bits_ == 4 ? gemv_in_floats() : std::nullopt;
  }

 private:
  // Blocks are halved for weights whose scales are that fine.
  std::optional<BlockWeights> block_weights() const {
    if (!target_.int8_activations || target_.dot_code_bits() == 0) return std::nullopt;
    const std::optional<BlockWeights> weights = find_block_weights(product_);
    return weights ? weights : find_block_weights(product_, kernel::kBlockSteps / 2);
  }

  static Exprs concatenated(Exprs first, const Exprs& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }
  static int64_t count(const Exprs& vars) { return product(kernel::extents_of(vars)); }
  Expr position_among(const Exprs& vars) const { return kernel::flatten(pool_, vars, kernel::extents_of(vars)); }

  kernel::Store store(Expr index, Expr value) const { return {shared_, index, value, pool_.boolean(true)}; }

  // The first step, over each line of activations and then `vars`.
  Kernel preparation(const Exprs& vars, kernel::Stores stores) const {
    Kernel prepare{.pool = kernel_.pool, .buffer_count = kernel_.buffer_count, .stores = std::move(stores)};
    for (Expr var : concatenated(lines_, vars)) prepare.axes.push_back({var});
    return import_kernel(prepare, std::make_shared<kernel::Pool>());
  }

  // The second step: the kernel, with its sum taken over `var`.
  std::function<Procedure()> summing(Expr var, Expr term) {
    kernel_.stores = product_.summing(kernel_.stores, var, term);
    return [kernel = kernel_, &target = target_] { return schedule(kernel, target); };
  }

  // A 32-bit word holds the codes of eight consecutive elements of K. The activations are laid out as eight planes,
  // where plane i has the partner of each word's nibble i. So a vector of words is unpacked by shifts alone, with no
  // shuffle. A ninth plane holds the sum of each eight, which the zero point multiplies.
  std::optional<QuantisedSteps> gemv_in_floats() {
    if (product_.steps % kWordNibbles != 0) return std::nullopt;
    const Expr word = pool_.fresh_var(product_.steps / kWordNibbles);
    const Affine weight = factor_weight(product_.weight, product_.code, Fidelity::Exact);
    const Expr scale = product_.uniform_in(weight.scale, word, kWordNibbles);
    const Expr offset = product_.uniform_in(weight.offset, word, kWordNibbles);
    if (!scale || !offset || !suits_all_groups(weight.core)) return std::nullopt;

    const int64_t size = count(lines_) * (kWordNibbles + 1) * word.extent();
    auto place = [&](int plane) {
      return (position_among(lines_) * (kWordNibbles + 1) + plane) * word.extent() + word;
    };
    auto prepared = [&](int plane) { return load(shared_, Scalar::F32, size, place(plane)); };
    kernel::Stores stores;
    Expr activations = scale.like(-0.0);
    std::array<Expr, 2> sums;
    for (int i = 0; i < kWordNibbles; ++i) {
      Substitution at = product_.at_step(word * kWordNibbles + i);
      stores.push_back(store(place(i), at(product_.activation)));
      activations = stores.back().value + activations;
      Expr& sum = sums[i % 2];
      sum = sum ? mul_add(at(weight.core), prepared(i), sum) : at(weight.core) * prepared(i);
    }
    Expr term = (sums[0] + sums[1]) * scale;
    if (offset != offset.like(-0.0)) {
      stores.push_back(store(place(kWordNibbles), activations));
      term = mul_add(offset, prepared(kWordNibbles), term);
    }
    return QuantisedSteps{preparation({word}, std::move(stores)), summing(word, term), size * 4};
  }

  bool suits_all_groups(Expr core) const {
    const Expr function = Substitution(product_.code, pool_.placeholder(product_.vars[0], 0, Scalar::I32))(core);
    return function->vars.count() == 1 ||
           kernel::code_size({core}) - kernel::code_size({product_.code}) <= kCostliestCore;
  }

  // Nibbles come out of a word as its even ones and its odd ones, and activations are laid out to suit.
  enum class Order : uint8_t { Plain, EvenFirstInBlock, EvenFirstInWord };

  static Expr step_at(Expr half, Expr place, Order order) {
    if (order == Order::EvenFirstInBlock) return place * 2 + half;
    if (order == Order::Plain) return half * place.extent() + place;
    return half * place.extent() + floor_div(place, 8) * 8 + floor_mod(place, 4) * 2 +
           floor_mod(floor_div(place, 4), 2);
  }

  // A block of activations as bytes in two halves.
  struct RoundedBlock {
    Expr half, place;       // Variables.
    Expr byte, scale, sum;  // The sum is that of the bytes.

    Expr scaled_sum() const { return cast(sum, Scalar::F32) * scale; }
  };

  RoundedBlock round_block(const BlockWeights& weights, Order order) const {
    const int64_t steps = weights.block_steps;
    auto activation = [&](Expr offset) {
      return product_.at_step(weights.block * steps + offset)(product_.activation);
    };
    const Expr any = pool_.fresh_var(steps);
    const Expr zero = pool_.real(Scalar::F32, 0);
    // As integers, magnitudes keep their order and a NaN is the largest, at the cost of one instruction.
    const Expr largest = bitcast(reduced(Kind::Max, any, bits(activation(any)) & INT32_MAX), Scalar::F32);
    const Expr inverse = select(largest > zero.like(0x1p-120), zero.like(127) / largest, zero);
    // Adding this leaves the nearest integer in the low bits. A NaN or an infinity leaves any, and is in the scale.
    const Expr anchor = zero.like(0x1.8p23);
    auto rounded = [&](Expr offset) { return bits(mul_add(activation(offset), inverse, anchor)) - bits(anchor); };
    RoundedBlock result{.half = pool_.fresh_var(2), .place = pool_.fresh_var(steps / 2)};
    const Expr each = pool_.fresh_var(steps);
    result.byte = cast(rounded(step_at(result.half, result.place, order)), Scalar::I8);
    result.scale = largest * zero.like(1.0 / 127);
    result.sum = reduced(Kind::Add, each, rounded(each));
    return result;
  }

  // A line has a plane of words for each half, then the blocks' scales, then one word's share of each block's sum.
  QuantisedSteps gemv_in_integers(const BlockWeights& weights) {
    const int64_t block_words = weights.block_steps / kWordNibbles;
    const int64_t words = weights.word.extent();
    const int64_t pitch = kernel::round_up(2 * words + 2 * weights.block.extent(), 16);
    const int64_t size = count(lines_) * pitch;
    const Expr line = position_among(lines_) * pitch;
    const Expr scale_place = line + weights.block + 2 * words;
    const Expr sum_place = scale_place + weights.block.extent();
    const RoundedBlock rounded = round_block(weights, Order::EvenFirstInBlock);
    Kernel prepare = preparation(
        {weights.block, rounded.half, rounded.place},
        {store((line + rounded.half * words + weights.block * block_words) * 4 + rounded.place, rounded.byte),
         store(scale_place, rounded.scale),
         store(sum_place, rounded.scaled_sum() * rounded.scale.like(1.0 / static_cast<double>(block_words)))});

    auto bytes = [&](int half) { return load(shared_, Scalar::I32, size, line + weights.word + half * words); };
    auto codes = [&](int half) { return weights.bytes_of_nibbles(pool_.index(half)); };
    auto number = [&](Expr place) { return load(shared_, Scalar::F32, size, place); };
    const Expr whole = make(Kind::SumQuads, Scalar::I32, {codes(0), bytes(0), codes(1), bytes(1)}, weights.all_bits());
    const Expr term =
        mul_add(cast(whole, Scalar::F32) * number(scale_place), weights.scale, weights.offset * number(sum_place));
    return {std::move(prepare),
            summing(weights.word, Substitution(weights.block, floor_div(weights.word, block_words))(term)), size * 4};
  }

  QuantisedSteps gemm_in_integers(const BlockWeights& weights) const {
    const Record record(weights.block_steps);
    const Expr start =
        position_among(concatenated(concatenated(product_.batches, {weights.block}), product_.rows)) * record.size;
    const Order of_nibbles = weights.upper ? Order::EvenFirstInWord : Order::EvenFirstInBlock;
    const RoundedBlock rounded = round_block(weights, bits_ == 4 ? of_nibbles : Order::Plain);
    const std::optional<int> zero = weights.zero_point();
    const Expr sum = zero ? rounded.sum * -*zero : rounded.scaled_sum();
    return {preparation({weights.block, rounded.half, rounded.place},
                        {store(start * 4 + rounded.half * rounded.place.extent() + rounded.place, rounded.byte),
                         store(start + record.scale, rounded.scale), store(start + record.sum, sum)}),
            [kernel = kernel_, product = product_, weights, &target = target_] {
              return schedule_blocks(kernel, product, weights, target);
            },
            (start->hi + record.size * kMostRowsInStep) * 4};
  }

  Kernel kernel_;
  QuantisedProduct product_;
  const Target& target_;
  kernel::Pool& pool_;
  int shared_;  // The buffer.
  int bits_;
  Exprs lines_;  // The axes that choose a line of activations.
};

}  // namespace

std::optional<QuantisedSteps> split_quantised_product(const Kernel& kernel, const Target& target) {
  const std::optional<QuantisedProduct> found = find_quantised_product(kernel);
  if (!found || found->steps < kFewestSteps || product(kernel::extents_of(found->columns)) < kFewestColumns)
    return std::nullopt;
  return Splitter(kernel, *found, target).split();
}

}  // namespace canter::cpu
