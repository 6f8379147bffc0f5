// Where each virtual register is live and next used, and what each loop needs of the machine's registers.
#pragma once

#include <limits>

#include "compiler/emit/x86/code.h"

namespace canter::cpu::x86 {

// Instructions are numbered in the order of their blocks.
using Position = int32_t;
constexpr Position kNever = std::numeric_limits<Position>::max();

// A set of virtual registers.
class LiveSet {
 public:
  explicit LiveSet(size_t registers = 0) : words_((registers + 63) / 64) {}

  bool contains(Register name) const { return (words_[name / 64] >> name % 64 & 1U) != 0; }
  void insert(Register name) { words_[name / 64] |= uint64_t{1} << name % 64; }
  void erase(Register name) { words_[name / 64] &= ~(uint64_t{1} << name % 64); }
  void merge(const LiveSet& other);
  std::vector<Register> members() const;
  bool operator==(const LiveSet&) const = default;

 private:
  std::vector<uint64_t> words_;
};

// What becomes of one instruction's registers.
struct Fates {
  struct Fate {
    Position next_use = kNever;  // In the order of the code, whatever the jumps.
    bool dies = false;
  };

  std::array<Fate, Instruction::kMostUses> uses;
  Fate result;
};

struct Loop {
  Position end = 0;
  bool is_innermost = true;
  // By bank, the most registers that are needed at once for what it computes, or that a call in it takes away.
  std::array<int, kBanks> pressure = {};
  std::vector<Register> invariants;  // That it reads, the most often read first.
  std::vector<Register> variables;   // That it carries from step to step.
};

struct Liveness {
  explicit Liveness(const Code& code);

  std::vector<LiveSet> live_in;            // By block.
  std::vector<Position> starts;            // By block, with one more for the end.
  std::vector<std::optional<Loop>> loops;  // By their first blocks.
  std::vector<Fates> fates;                // By position.
  std::vector<Position> first_uses;        // By register.
  LiveSet crossing;                        // Those that are live at the start of any block.
};

}  // namespace canter::cpu::x86
