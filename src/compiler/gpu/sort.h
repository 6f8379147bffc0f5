// Sorting rows of unsigned keys, stably.
#pragma once

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// Rows of keys and of the places that they came from, in two of a job's buffers.
struct KeyedRows {
  Scalar type = Scalar::I32;
  int key_bits = 0;  // The low ones, in which keys may differ.
  int64_t rows = 0;
  int64_t pitch = 0;  // From one row to the next. What fills a row up has keys of all ones.
  int keys = 0, places = 0;
};

class Sorter {
 public:
  Sorter(Scalar type, int key_bits, int64_t rows, int64_t length, const Target& target, Job& job);

  // `key` is an expression in `pool`, of a row and a place in it.
  void sort(const std::shared_ptr<kernel::Pool>& pool, const std::function<Expr(Expr row, Expr place)>& key);
  // Afterwards: the key that is at a rank in its row, and the place that it came from.
  Expr key_at(Expr row, Expr rank) const;
  Expr place_at(Expr row, Expr rank) const;

 private:
  const Target& target_;
  Job& job_;
  int64_t length_;
  KeyedRows data_;
  int64_t size_;
};

// The routine routine_name::kSort, for a step's `config` and `specs`.
void schedule_sort(const RoutineStep& step, const Target& target, Job& job);

constexpr int64_t kMostSortedElements = int64_t{1} << 28;

// For short rows. The pitch is a power of two, and the buffers hold whole blocks.
constexpr int64_t kBitonicBlock = 512;
void add_bitonic_sort(const KeyedRows& data, const Target& target, Job& job);

// For long rows. The pitch is a multiple of the tile. Afterwards `data` names the buffers that hold the results.
int64_t radix_tile(Scalar key_type, const Target& target);
void add_radix_sort(KeyedRows& data, const Target& target, Job& job);

}  // namespace canter::gpu
