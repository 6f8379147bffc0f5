#include "compiler/emit/x86/liveness.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace canter::cpu::x86 {
namespace {

constexpr double kAssumedTrips = 8;

LiveSet live_out(const Code& code, const Liveness& liveness, size_t number) {
  const auto& jump = code.blocks[number].jump;
  const bool falls_through = number + 1 < code.blocks.size() && !(jump && jump->condition == Condition::Always);
  LiveSet live = falls_through ? liveness.live_in[number + 1] : LiveSet(code.registers.size());
  if (jump) live.merge(liveness.live_in[jump->target]);
  return live;
}

void find_live_in(const Code& code, Liveness& liveness) {
  liveness.live_in.assign(code.blocks.size(), LiveSet(code.registers.size()));
  std::vector<bool> is_stale(code.blocks.size(), true);
  std::vector<std::vector<size_t>> jumpers(code.blocks.size());
  for (size_t number = 0; number < code.blocks.size(); ++number) {
    if (const auto& jump = code.blocks[number].jump) jumpers[jump->target].push_back(number);
  }
  while (std::ranges::count(is_stale, true) > 0) {
    for (size_t number = code.blocks.size(); number-- > 0;) {
      if (!is_stale[number]) continue;
      is_stale[number] = false;
      LiveSet live = live_out(code, liveness, number);
      for (const Instruction& instruction : std::views::reverse(code.blocks[number].instructions)) {
        live.erase(instruction.result);
        for (Register use : instruction.uses()) {
          if (is_virtual(use)) live.insert(use);
        }
      }
      if (live == liveness.live_in[number]) continue;
      liveness.live_in[number] = std::move(live);
      if (number > 0) is_stale[number - 1] = true;
      for (size_t jumper : jumpers[number]) is_stale[jumper] = true;
    }
  }
}

void find_fates(const Code& code, Liveness& liveness) {
  Position position = liveness.starts.back();
  liveness.fates.resize(position);
  std::vector<Position>& upcoming = liveness.first_uses;
  upcoming.assign(code.registers.size(), kNever);
  for (size_t number = code.blocks.size(); number-- > 0;) {
    LiveSet live = live_out(code, liveness, number);
    for (const Instruction& instruction : std::views::reverse(code.blocks[number].instructions)) {
      Fates& fates = liveness.fates[--position];
      fates.result = {upcoming[instruction.result], !live.contains(instruction.result)};
      live.erase(instruction.result);
      const auto uses = instruction.uses();
      for (size_t i = 0; i < uses.size(); ++i) {
        if (is_virtual(uses[i])) fates.uses[i] = {upcoming[uses[i]], !live.contains(uses[i])};
      }
      for (Register use : uses) {
        if (!is_virtual(use)) continue;
        upcoming[use] = position;
        live.insert(use);
      }
    }
  }
}

class LoopSurvey {
 public:
  LoopSurvey(const Code& code, const Liveness& liveness)
      : code_(code), liveness_(liveness), depths_(code.blocks.size()), weights_(code.registers.size()) {
    for (int last = 0; last < std::ssize(code.blocks); ++last) {
      const auto& jump = code.blocks[last].jump;
      for (int inside = jump ? jump->target : last + 1; inside <= last; ++inside) ++depths_[inside];
    }
  }

  Loop of(int first, int last) {
    Loop loop{.end = liveness_.starts[last + 1]};
    written_ = LiveSet(code_.registers.size());
    const std::vector<Register> entering = liveness_.live_in[first].members();
    for (Register name : entering) weights_[name] = 0;
    for (int number = first; number <= last; ++number) {
      loop.is_innermost &= depths_[number] == depths_[first];
      weigh(number);
    }
    for (int number = first; number <= last; ++number) add_pressure(number, loop);
    for (Register name : entering) {
      if (written_.contains(name)) {
        loop.variables.push_back(name);
      } else if (weights_[name] > 0) {
        loop.invariants.push_back(name);
      }
    }
    std::ranges::sort(loop.invariants, {}, [&](Register name) { return std::pair(-weights_[name], name); });
    return loop;
  }

 private:
  void weigh(int number) {
    const BasicBlock& block = code_.blocks[number];
    const double weight = block.is_rare ? 0 : std::pow(kAssumedTrips, depths_[number]);
    for (const Instruction& instruction : block.instructions) {
      written_.insert(instruction.result);
      for (Register use : instruction.uses()) weights_[use] += weight;
      // An address that is spilled costs an instruction, and most other operands only a load.
      weights_[instruction.address.base] += weight;
      weights_[instruction.address.index] += weight;
    }
  }

  size_t bank_of(Register name) const { return static_cast<size_t>(code_.registers[name].bank); }

  void add_pressure(int number, Loop& loop) const {
    const BasicBlock& block = code_.blocks[number];
    if (block.is_rare) return;
    std::array<int, kBanks> live = {};
    const auto note = [&](size_t bank, int more) {
      loop.pressure[bank] = std::max(loop.pressure[bank], live[bank] + more);
    };
    for (Register name : liveness_.live_in[number].members()) {
      if (!written_.contains(name)) continue;
      note(bank_of(name), 1);
      ++live[bank_of(name)];
    }
    const Fates* fates = liveness_.fates.data() + liveness_.starts[number];
    for (const Instruction& instruction : block.instructions) {
      const auto uses = instruction.uses();
      if (instruction.opcode.is_tied && !fates->uses[0].dies) note(bank_of(uses[0]), 1);
      for (auto use = uses.begin(); use != uses.end(); ++use) {
        if (fates->uses[use - uses.begin()].dies && std::find(uses.begin(), use, *use) == use) --live[bank_of(*use)];
      }
      for (size_t bank = 0; instruction.convention != nullptr && bank < kBanks; ++bank)
        note(bank, std::popcount(instruction.convention->clobbers & kAllocatable[bank]));
      if (instruction.result != kNoRegister) {
        note(bank_of(instruction.result), 1);
        if (!fates->result.dies) ++live[bank_of(instruction.result)];
      }
      ++fates;
    }
  }

  const Code& code_;
  const Liveness& liveness_;
  std::vector<int> depths_;
  std::vector<double> weights_;
  LiveSet written_;
};

}  // namespace

void LiveSet::merge(const LiveSet& other) {
  for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
}

std::vector<Register> LiveSet::members() const {
  std::vector<Register> names;
  for (size_t i = 0; i < words_.size(); ++i) {
    for (uint64_t word = words_[i]; word != 0; word &= word - 1) names.push_back(64 * i + std::countr_zero(word));
  }
  return names;
}

Liveness::Liveness(const Code& code) : starts{0}, loops(code.blocks.size()), crossing(code.registers.size()) {
  for (const BasicBlock& block : code.blocks)
    starts.push_back(starts.back() + static_cast<Position>(block.instructions.size()));
  find_live_in(code, *this);
  for (const LiveSet& live : live_in) crossing.merge(live);
  find_fates(code, *this);
  LoopSurvey survey(code, *this);
  for (int last = 0; last < std::ssize(code.blocks); ++last) {
    const auto& jump = code.blocks[last].jump;
    if (jump && jump->target <= last) loops[jump->target] = survey.of(jump->target, last);
  }
}

}  // namespace canter::cpu::x86
