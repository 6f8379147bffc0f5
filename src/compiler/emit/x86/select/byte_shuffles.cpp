#include "compiler/emit/x86/select/byte_shuffles.h"

#include <algorithm>

#include "compiler/emit/x86/select/declined.h"

namespace canter::cpu::x86 {
namespace {

constexpr int kQuarter = 16;  // Many instructions move bytes only within one.

class ShuffleSelector {
 public:
  ShuffleSelector(Builder& code, ByteShuffle shuffle)
      : code_(code),
        a_(shuffle.sources[0]),
        b_(shuffle.sources[1]),
        picks_(std::move(shuffle.picks)),
        bytes_(static_cast<int>(picks_.size())),
        width_(width_for(bytes_)) {
    // The result starts with a byte of the first source.
    const int swapped = picks_[0] / kVectorBytes * kVectorBytes;
    if (swapped != 0) std::swap(a_, b_);
    for (int& pick : picks_) pick = a_ == b_ ? pick % kVectorBytes : pick ^ swapped;
    while (size_ < 32 && moves_whole(2 * size_)) size_ *= 2;
  }

  Register run(bool has_byte_permutes) {
    const bool has_two = std::ranges::max(picks_) >= kVectorBytes;
    if (const Register special = has_two ? from_two() : from_one()) return special;

    const int size = std::min(size_, 8);
    if (size == 1 && !has_byte_permutes) decline("a permutation of bytes, without VBMI");
    int reach = bytes_;
    for (int pick : picks_) reach = std::max(reach, pick % kVectorBytes + 1);
    const int width = width_for(reach);
    std::vector<int> indices;
    for (int byte = 0; byte < bytes_; byte += size)
      indices.push_back((picks_[byte] / kVectorBytes * width + picks_[byte] % kVectorBytes) / size);
    const Register table = code_.vector_constant(indices, size, width);
    return has_two ? code_.add(vector::permute_two(size), width, {a_, table, b_})
                   : code_.add(vector::permute(size), width, {table, a_});
  }

 private:
  // Whether each byte of the result is the one that `source` names for it.
  bool matches(const auto& source) const {
    for (int byte = 0; byte < bytes_; ++byte) {
      if (picks_[byte] != source(byte)) return false;
    }
    return true;
  }

  bool moves_whole(int size) const {
    return bytes_ % size == 0 &&
           matches([&](int byte) { return picks_[byte - byte % size] / size * size + byte % size; });
  }

  // For the first four elements of `size` bytes, which of four each takes: two bits apiece.
  int choices(int size) const {
    int immediate = 0;
    for (int i = 0; i < 4 && i * size < bytes_; ++i) immediate |= picks_[i * size] / size % 4 << 2 * i;
    return immediate;
  }

  // Whether every four elements take those choices of their own four, the last two of them from source `later`.
  bool repeats_choices(int size, int later) const {
    const int immediate = choices(size);
    return matches([&](int byte) {
      const int i = byte / size % 4;
      return (i >= 2 ? later * kVectorBytes : 0) + byte - i * size + (immediate >> 2 * i & 3) * size;
    });
  }

  Register from_one() {
    const int start = picks_[0];
    if (matches([&](int byte) { return start + byte; })) {
      if (start == 0) return a_;
      if (start % width_ == 0)
        return code_.add(vector::extract(width_), width_for(start + bytes_), {a_}, start / width_);
    }
    if (repeats_choices(4, 0)) return code_.add(vector::kShuffleDwords, width_, {a_}, choices(4));
    if (size_ <= 8 && matches([&](int byte) { return byte % size_; }))
      return code_.add(vector::broadcast(size_), width_, {a_});
    if (matches([&](int byte) { return byte / kQuarter * kQuarter + picks_[byte] % kQuarter; })) {
      std::vector<int> within;
      for (int pick : picks_) within.push_back(pick % kQuarter);
      return code_.add(vector::kShuffleBytes, width_, {a_, code_.vector_constant(within, 1, width_)});
    }
    if (size_ >= kQuarter) return code_.add(vector::kShuffleQuarters, kVectorBytes, {a_, a_}, choices(kQuarter));
    return kNoRegister;
  }

  Register from_two() {
    if (size_ >= kQuarter && bytes_ == 2 * size_ && picks_[0] == 0 && picks_[size_] == kVectorBytes)
      return concatenate(code_, a_, b_, size_);
    if (repeats_choices(kQuarter, 1))
      return code_.add(vector::kShuffleQuarters, kVectorBytes, {a_, b_}, choices(kQuarter));
    for (const int half : {0, kQuarter / 2}) {
      const auto interleaved = [&](int byte) {
        const int i = byte % kQuarter / size_;
        return i % 2 * kVectorBytes + byte / kQuarter * kQuarter + half + i / 2 * size_ + byte % size_;
      };
      if (size_ <= 8 && matches(interleaved))
        return code_.add(half == 0 ? vector::interleave_low(size_) : vector::interleave_high(size_), width_, {a_, b_});
    }
    if (repeats_choices(4, 1)) return code_.add(vector::kShuffleTwoDwords, width_, {a_, b_}, choices(4));
    const int start = picks_[0];
    if (start % 4 == 0 &&
        matches([&](int byte) { return (start + byte) / width_ * kVectorBytes + (start + byte) % width_; }))
      return code_.add(vector::kAlignDwords, width_, {b_, a_}, start / 4);
    if (matches([&](int byte) { return picks_[byte] / kVectorBytes * kVectorBytes + byte; })) {
      const int size = std::min(size_, 8);
      uint64_t from_second = 0;
      for (int i = 0; i * size < bytes_; ++i)
        from_second |= static_cast<uint64_t>(picks_[i * size] / kVectorBytes) << i;
      return code_.add({vector::blend(size), width_, {a_, b_}, {}, code_.mask_constant(from_second)});
    }
    return kNoRegister;
  }

  Builder& code_;
  Register a_, b_;
  std::vector<int> picks_;
  int bytes_;
  int width_;
  int size_ = 1;  // Of the largest elements that move whole.
};

}  // namespace

Register shuffle_bytes(Builder& code, ByteShuffle shuffle, bool has_byte_permutes) {
  return ShuffleSelector(code, std::move(shuffle)).run(has_byte_permutes);
}

Register concatenate(Builder& code, Register low, Register high, int bytes) {
  if (bytes < kQuarter) return code.add(vector::interleave_low(bytes), kQuarter, {low, high});
  return code.add(vector::insert(bytes), 2 * bytes, {low, high}, 1);
}

}  // namespace canter::cpu::x86
