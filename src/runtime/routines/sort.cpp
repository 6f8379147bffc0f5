// Stable sorting and selection by unsigned keys.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/device/memory.h"
#include "runtime/routines/routines.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

constexpr int64_t kLargestRanked = 48;        // Rows up to here are ordered by counting, with no branches.
constexpr int64_t kLargestInCache = 1 << 15;  // Longer rows are first split by their top digit.
constexpr int64_t kElementsPerThread = 1 << 13;
constexpr int64_t kMostPassSteps = 1024;
constexpr int kWidestDigit = 11;
constexpr int kMostPasses = 4;

template <typename Key>
struct Item {
  Key key;
  uint32_t place;

  bool operator<(const Item& other) const { return key != other.key ? key < other.key : place < other.place; }
};

struct Digit {
  int shift = 0;
  int bits = 0;

  uint32_t count() const { return uint32_t{1} << bits; }
  template <typename Key>
  uint32_t of(const Item<Key>& item) const {
    return static_cast<uint32_t>(item.key >> shift) & (count() - 1);
  }
};

using Counts = std::array<uint32_t, size_t{1} << kWidestDigit>;

// The run of bits in which the keys differ.
template <typename Key>
Digit varying_bits(const Item<Key>* items, int64_t size) {
  Key varying = 0;
  for (int64_t i = 1; i < size; ++i) varying |= items[i].key ^ items[0].key;
  if (varying == 0) return {};
  const int shift = std::countr_zero(varying);
  return {shift, static_cast<int>(std::bit_width(varying)) - shift};
}

template <typename Key>
void count_digits(const Item<Key>* items, int64_t size, Digit digit, Counts& counts) {
  std::fill_n(counts.begin(), digit.count(), 0);
  for (int64_t i = 0; i < size; ++i) ++counts[digit.of(items[i])];
}

// Turns each part's counts into where its items of each digit start.
void count_to_starts(Counts* parts, int64_t part_count, Digit digit) {
  uint32_t next = 0;
  for (uint32_t value = 0; value < digit.count(); ++value) {
    for (int64_t part = 0; part < part_count; ++part) next += std::exchange(parts[part][value], next);
  }
}

template <typename Key>
void distribute(const Item<Key>* from, int64_t size, Digit digit, Counts& starts, Item<Key>* to) {
  for (int64_t i = 0; i < size; ++i) {
    const Item<Key> item = from[i];
    to[starts[digit.of(item)]++] = item;
  }
}

template <typename Key>
void sort_by_rank(const Item<Key>* from, int64_t size, Item<Key>* to) {
  Key keys[kLargestRanked];
  for (int64_t i = 0; i < size; ++i) keys[i] = from[i].key;
  uint8_t equals_placed[kLargestRanked] = {};
  for (int64_t i = 0; i < size; ++i) {
    uint32_t smaller = 0;
    for (int64_t j = 0; j < size; ++j) smaller += keys[j] < keys[i] ? 1 : 0;
    to[smaller + equals_placed[smaller]++] = from[i];
  }
}

template <typename Key>
Item<Key>* radix_sort(Item<Key>* items, Item<Key>* spare, int64_t size);

// Splits the items by `digit` into `spare` and sorts each bucket there. Large rows use all threads for both.
template <typename Key>
void sort_buckets(Item<Key>* items, Item<Key>* spare, int64_t size, Digit digit) {
  const int64_t parts = std::clamp<int64_t>(size / kElementsPerThread, 1, thread_count());
  std::vector<Counts> starts(parts);
  const auto for_each_part = [&](const auto& work) {
    parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        work(items + size * part / parts, size * (part + 1) / parts - size * part / parts, starts[part]);
      }
    });
  };
  for_each_part(
      [&](const Item<Key>* from, int64_t count, Counts& counts) { count_digits(from, count, digit, counts); });
  count_to_starts(starts.data(), parts, digit);
  for_each_part(
      [&](const Item<Key>* from, int64_t count, Counts& next) { distribute(from, count, digit, next, spare); });

  // A range of places takes the buckets that start in it, which balances the threads however uneven those are.
  const auto ends = starts.back().begin();
  parallel_for(size, kElementsPerThread, [&](int64_t begin, int64_t end) {
    auto bucket = begin == 0 ? ends : std::lower_bound(ends, ends + digit.count(), begin) + 1;
    for (int64_t start = begin == 0 ? 0 : bucket[-1]; start < end; start = *bucket++) {
      const int64_t count = *bucket - start;
      const Item<Key>* sorted = radix_sort(spare + start, items + start, count);
      if (sorted != spare + start) std::copy_n(sorted, count, spare + start);
    }
  });
}

// Returns whichever of the two arrays holds the sorted items.
template <typename Key>
Item<Key>* radix_sort(Item<Key>* items, Item<Key>* spare, int64_t size) {
  if (size <= 1) return items;
  if (size <= kLargestRanked) {
    sort_by_rank(items, size, spare);
    return spare;
  }
  const Digit varying = varying_bits(items, size);
  const int widest = std::clamp(static_cast<int>(std::bit_width(static_cast<uint64_t>(size))), 8, kWidestDigit);
  const int passes = (varying.bits + widest - 1) / widest;
  if (passes > kMostPasses || (size > kLargestInCache && passes > 1)) {
    sort_buckets(items, spare, size, {varying.shift + varying.bits - widest, widest});
    return spare;
  }
  Counts starts;
  for (int pass = 0; pass < passes; ++pass) {
    const int bits = (varying.bits + passes - 1) / passes;
    const Digit digit = {varying.shift + pass * bits, bits};
    count_digits(items, size, digit, starts);
    count_to_starts(&starts, 1, digit);
    distribute(items, size, digit, starts, spare);
    std::swap(items, spare);
  }
  return items;
}

// Leaves the `wanted` least at the front of `items`, in order. Most blocks of keys hold no candidate and cost one look.
template <typename Key>
void select_least(const Key* keys, int64_t size, int64_t wanted, Item<Key>* items) {
  constexpr int64_t kBlock = 32;
  int64_t held = wanted;
  for (int64_t i = 0; i < wanted; ++i) items[i] = {keys[i], static_cast<uint32_t>(i)};
  Key bound = std::max_element(items, items + wanted)->key;
  for (int64_t first = wanted; first < size; first += kBlock) {
    if (first + kBlock <= size) {
      uint32_t candidates = 0;
      for (int64_t i = 0; i < kBlock; ++i) candidates += keys[first + i] < bound ? 1 : 0;
      if (candidates == 0) continue;
    }
    for (int64_t i = first; i < std::min(first + kBlock, size); ++i) {
      items[held] = {keys[i], static_cast<uint32_t>(i)};
      held += keys[i] < bound ? 1 : 0;
    }
    if (held < 2 * wanted) continue;
    std::nth_element(items, items + wanted - 1, items + held);
    bound = items[wanted - 1].key;
    held = wanted;
  }
  std::sort(items, items + held);
}

// Finds each of the `wanted` least in a pass of its own, with no branches. Subtracting the last one found makes those
// before it wrap around to the top.
void select_by_passes(const uint32_t* keys, int64_t size, int64_t wanted, Item<uint32_t>* items) {
  uint64_t floor = 0;
  for (int64_t rank = 0; rank < wanted; ++rank) {
    uint64_t least = UINT64_MAX;
    for (int64_t i = 0; i < size; ++i) least = std::min(least, ((uint64_t{keys[i]} << 32) | i) - floor);
    floor += least;
    items[rank] = {static_cast<uint32_t>(floor >> 32), static_cast<uint32_t>(floor)};
    ++floor;
  }
}

template <typename Key, size_t kWidth>
void take(const Item<Key>* order, int64_t count, const std::byte* from, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kWidth, from + order[i].place * kWidth, kWidth);
}

template <typename Key>
class Sorter {
 public:
  explicit Sorter(const RoutineStep& step)
      : length_(step.specs[0].shape.back()),
        rows_(product(step.specs[0].shape) / length_),
        wanted_(step.specs[step.inputs].shape[step.specs[0].shape.size() - 1]) {
    size_t operand = 0;
    for (size_t i = 0; i < step.config.size(); ++i) {
      const size_t result = step.inputs + i;
      const auto width = static_cast<int64_t>(buffer_bytes(step.specs[result])) / (rows_ * wanted_);
      outputs_.push_back({step.config[i] == 'i' ? 0 : ++operand, result, width});
    }
  }

  void operator()(void* const* buffers) const {
    // A few long rows are better shared within each row.
    const bool within_rows = length_ > kLargestInCache && rows_ < thread_count() && !selects();
    const int64_t grain = within_rows ? rows_ : 1 + kElementsPerThread / length_;
    parallel_for(rows_, grain, [&](int64_t begin, int64_t end) {
      const Allocation memory(2 * length_ * sizeof(Item<Key>), Allocation::Lifetime::Brief);
      for (int64_t row = begin; row < end; ++row) {
        const Item<Key>* order = order_row(static_cast<const Key*>(buffers[0]) + row * length_, memory.as<Item<Key>>());
        parallel_for(wanted_, kElementsPerThread, [&](int64_t first, int64_t last) {
          for (const Output& output : outputs_) write(output, buffers, row, order, first, last - first);
        });
      }
    });
  }

 private:
  struct Output {
    size_t operand;  // 0 for the places.
    size_t result;
    int64_t width;
  };

  bool selects() const { return length_ > kLargestRanked && wanted_ * 64 <= length_ + 256; }

  const Item<Key>* order_row(const Key* keys, Item<Key>* items) const {
    if constexpr (sizeof(Key) == sizeof(uint32_t)) {
      if (wanted_ * length_ <= kMostPassSteps && wanted_ * 4 <= length_) {
        select_by_passes(keys, length_, wanted_, items);
        return items;
      }
    }
    if (selects()) {
      select_least(keys, length_, wanted_, items);
      return items;
    }
    parallel_for(length_, kLargestInCache, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) items[i] = {keys[i], static_cast<uint32_t>(i)};
    });
    return radix_sort(items, items + length_, length_);
  }

  void write(const Output& output, void* const* buffers, int64_t row, const Item<Key>* order, int64_t first,
             int64_t count) const {
    std::byte* to = static_cast<std::byte*>(buffers[output.result]) + (row * wanted_ + first) * output.width;
    order += first;
    if (output.operand == 0) {
      for (int64_t i = 0; i < count; ++i) reinterpret_cast<uint32_t*>(to)[i] = order[i].place;
      return;
    }
    static constexpr std::array kTakers = {take<Key, 1>, take<Key, 2>, take<Key, 4>, take<Key, 8>, take<Key, 16>};
    const std::byte* from = static_cast<const std::byte*>(buffers[output.operand]) + row * length_ * output.width;
    kTakers[std::countr_zero(static_cast<uint64_t>(output.width))](order, count, from, to);
  }

  int64_t length_, rows_, wanted_;
  std::vector<Output> outputs_;
};

}  // namespace

Routine prepare_sort(const RoutineStep& step) {
  if (step.specs[0].dtype == DType::U32) return Sorter<uint32_t>(step);
  return Sorter<uint64_t>(step);
}

}  // namespace canter
