// allocate_registers(), in one pass over the blocks. When a register is needed and none is free, the value whose next
// use is furthest gives way. The first path to reach a block fixes what its registers hold, and later ones conform.
// Before a loop, the registers that its own values leave over go to the invariants that it reads most.
#include <algorithm>
#include <ranges>

#include "compiler/emit/x86/passes.h"
#include "compiler/emit/x86/register_file.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

// By bank, the registers that a loop sets aside to reload the invariants that got none.
constexpr std::array<int, kBanks> kForReloads = {2, 1, 1};

constexpr int kLoopAlignment = 16;

struct Allocated {
  std::vector<Instruction> usual, rare;
  RegisterSet used;
};

class Allocator {
 public:
  explicit Allocator(Code& code)
      : code_(code),
        liveness_(code),
        file_(code, liveness_, output_),
        entries_(code.blocks.size()),
        next_uses_(liveness_.first_uses),
        destinations_(code.registers.size()),
        places_in_loop_(code.registers.size()) {
    output_.reserve(liveness_.fates.size() + liveness_.fates.size() / 4);
    find_destinations();
  }

  Allocated run() && {
    for (size_t i = 0; i < kParameters.size(); ++i) file_.define(code_.parameters[i], kParameters[i]);
    file_.retain_only(liveness_.live_in[0]);
    for (block_ = 0; block_ < std::ssize(code_.blocks); ++block_) {
      const size_t start = output_.size();
      output_.push_back({.opcode = kLabel, .width = alignment_of(block_), .immediate = block_});
      const Fates* fates = liveness_.fates.data() + liveness_.starts[block_];
      for (const Instruction& instruction : code_.blocks[block_].instructions) {
        if (instruction.opcode.role == Role::Copy) {
          allocate_copy(instruction, *fates);
        } else {
          allocate(instruction, *fates);
        }
        const auto uses = instruction.uses();
        for (size_t i = 0; i < uses.size(); ++i) {
          if (fates->uses[i].dies) file_.release_slot(uses[i]);
        }
        ++fates;
      }
      if (block_ + 1 < std::ssize(code_.blocks)) leave_block();
      if (code_.blocks[block_].is_rare) set_aside(start);
    }
    return {std::move(output_), std::move(rare_), file_.ever_used()};
  }

 private:
  int alignment_of(int block) const {
    return liveness_.loops[block] && liveness_.loops[block]->is_innermost ? kLoopAlignment : 1;
  }

  // Moves a rare block out of the way of the usual path, which then takes no jump.
  void set_aside(size_t start) {
    output_[start - 1] = {.opcode = general::jump(!code_.blocks[block_ - 1].jump->condition), .immediate = block_};
    rare_.insert(rare_.end(), output_.begin() + static_cast<int64_t>(start), output_.end());
    rare_.push_back({.opcode = general::jump(Condition::Always), .immediate = block_ + 1});
    output_.resize(start);
  }

  // A value that ends up in a variable is best computed in that variable's register.
  void find_destinations() {
    for (const BasicBlock& block : std::views::reverse(code_.blocks)) {
      for (const Instruction& instruction : std::views::reverse(block.instructions)) {
        if (instruction.opcode.role != Role::Copy && !instruction.opcode.is_tied) continue;
        const Register result = instruction.result;
        Register& destination = destinations_[instruction.inputs[0]];
        if (destination == kNoRegister && !code_.registers[instruction.inputs[0]].is_variable)
          destination = code_.registers[result].is_variable ? result : destinations_[result];
      }
    }
  }

  // What the innermost loop has in registers at the start of each step.
  const Assignment* loop_entry() const { return open_loops_.empty() ? nullptr : &*entries_[open_loops_.back()]; }

  Position next_use(Register value) const {
    if (open_loops_.empty()) return next_uses_[value];
    const Position end = liveness_.loops[open_loops_.back()]->end;
    const bool is_wanted_again = loop_entry()->values[places_in_loop_[value]] == value;
    return next_uses_[value] < end ? next_uses_[value] : (is_wanted_again ? end : std::max(next_uses_[value], end + 1));
  }

  // A free register for `value`, which is none of `pinned`.
  Register make_room(Register value, RegisterSet pinned) {
    const RegisterSet free = file_.free_for(value) & ~pinned;
    for (Register wish : {value, destinations_[value]}) {
      if ((free & bit(places_in_loop_[wish])) != 0) return places_in_loop_[wish];
    }
    const RegisterSet unclaimed = free & ~(open_loops_.empty() ? 0 : loop_entry()->occupied);
    if (free != 0) return first_of(unclaimed != 0 ? unclaimed : free);

    Register victim = kNoRegister;
    Position furthest = -1;
    for_each_register(allocatable(file_.bank_of(value)) & ~pinned, [&](Register place) {
      const Position use = next_use(file_.assignment().values[place]);
      if (use > furthest) std::tie(victim, furthest) = std::pair(place, use);
    });
    expect(victim != kNoRegister, "an instruction leaves a register over");
    file_.evict(victim);
    return victim;
  }

  // The register that holds `value`, which joins `pinned`.
  Register fetch(Register value, RegisterSet& pinned) {
    if (!is_virtual(value)) return value;
    if (file_.place_of(value) == kNoRegister) file_.move(value, make_room(value, pinned));
    pinned |= bit(file_.place_of(value));
    return file_.place_of(value);
  }

  void finish_uses(const Instruction& instruction, const Fates& fates) {
    const auto uses = instruction.uses();
    for (size_t i = 0; i < uses.size(); ++i) {
      if (!is_virtual(uses[i])) continue;
      next_uses_[uses[i]] = fates.uses[i].next_use;
      if (fates.uses[i].dies) file_.release(uses[i]);
    }
  }

  void define(Register value, Register place, const Fates& fates) {
    next_uses_[value] = fates.result.next_use;
    if (!fates.result.dies) file_.define(value, place);
  }

  // A register with the value `source`, for `result` to overwrite.
  Register take_over(Register source, bool dies, Register result, RegisterSet pinned) {
    if (dies && file_.place_of(source) != kNoRegister) return file_.place_of(source);
    const Register place = make_room(result, pinned | bit(file_.place_of(source)));
    file_.copy(source, place);
    return place;
  }

  void allocate_copy(const Instruction& copy, const Fates& fates) {
    const Register place =
        fates.result.dies ? kNoRegister : take_over(copy.inputs[0], fates.uses[0].dies, copy.result, 0);
    finish_uses(copy, fates);
    define(copy.result, place, fates);
  }

  // Puts last an input that can be read from memory, and first one that may be overwritten.
  void commute_if_better(Instruction& instruction, Fates& fates) const {
    if (!instruction.opcode.commutes || instruction.has_address()) return;
    const int last = instruction.input_count() - 1;
    if (file_.place_of(instruction.inputs[last]) == kNoRegister) return;
    const bool is_better = instruction.opcode.is_tied && last == 1
                               ? fates.uses[1].dies && !fates.uses[0].dies
                               : file_.place_of(instruction.inputs[last - 1]) == kNoRegister;
    if (!is_better) return;
    instruction.commute();
    std::swap(fates.uses[last - 1], fates.uses[last]);
  }

  // Reads a last input that is in no register from memory, unless there is room to keep it for another use.
  void fold_reload(Instruction& instruction, const Fates& fates) {
    const int last = instruction.input_count() - 1;
    if (last < 0 || file_.place_of(instruction.inputs[last]) != kNoRegister) return;
    const Register value = instruction.inputs[last];
    if (fates.uses[last].next_use < liveness_.starts[block_ + 1] && file_.free_for(value) != 0) return;
    instruction.fold(file_.load_of(value));
  }

  void clear(RegisterSet clobbers) {
    for_each_register(clobbers & file_.assignment().occupied, [&](Register place) {
      const Register value = file_.assignment().values[place];
      if (const RegisterSet safe = file_.free_for(value) & ~clobbers; safe != 0) {
        file_.move(value, first_of(safe));
      } else {
        file_.evict(place);
      }
    });
  }

  void allocate(Instruction instruction, Fates fates) {
    commute_if_better(instruction, fates);
    Instruction placed = instruction;
    fold_reload(placed, fates);
    const Convention* convention = instruction.convention;
    RegisterSet pinned = convention != nullptr ? convention->clobbers : 0;
    clear(pinned);
    for (Register use : instruction.uses()) pinned |= bit(file_.place_of(use));

    for (int i = instruction.opcode.is_tied ? 1 : 0; i < kMostInputs; ++i) {
      Register& input = placed.inputs[i];
      if (convention != nullptr && convention->inputs[i] != kNoRegister && input != kNoRegister) {
        file_.copy(std::exchange(input, kNoRegister), convention->inputs[i]);
      } else {
        input = fetch(input, pinned);
      }
    }
    for (Register* use : {&placed.mask, &placed.address.base, &placed.address.index}) *use = fetch(*use, pinned);
    if (instruction.opcode.is_tied)
      placed.inputs[0] = take_over(instruction.inputs[0], fates.uses[0].dies, instruction.result, pinned);
    finish_uses(instruction, fates);

    if (instruction.result != kNoRegister) {
      Register place = convention != nullptr ? convention->result : placed.inputs[0];
      if (convention == nullptr && !instruction.opcode.is_tied) place = make_room(instruction.result, 0);
      define(instruction.result, place, fates);
      placed.result = convention != nullptr ? kNoRegister : place;
    }
    // The callee may use SSE, which is slow while the upper halves hold anything.
    if (convention != nullptr && (convention->clobbers & bit(kXmm0)) != 0) output_.push_back({vector::kZeroUpper, 16});
    output_.push_back(placed);
  }

  void prepare_bank(const Loop& loop, Bank bank) {
    const auto is_in_bank = [&](Register value) { return file_.bank_of(value) == bank; };
    std::vector<Register> chosen;
    std::ranges::copy_if(loop.invariants, std::back_inserter(chosen), is_in_bank);
    int64_t spare = std::popcount(allocatable(bank)) - loop.pressure[static_cast<size_t>(bank)];
    const bool is_crowded = std::ssize(chosen) > spare;
    if (is_crowded) chosen.resize(std::max<int64_t>(spare - kForReloads[static_cast<size_t>(bank)], 0));
    spare = is_crowded ? 0 : spare - std::ssize(chosen);

    RegisterSet kept = 0;
    for (Register value : chosen) kept |= bit(file_.place_of(value));
    for (Register value : loop.variables) kept |= bit(file_.place_of(value));
    for_each_register(allocatable(bank) & file_.assignment().occupied & ~kept, [&](Register place) {
      if (spare-- <= 0) file_.evict(place);
    });
    for (Register value : chosen) {
      const Register place = fetch(value, kept);
      if (is_crowded) file_.save(place);  // Or else each step that evicts it would.
    }
    for (Register value : loop.variables | std::views::filter(is_in_bank)) {
      if (file_.free_for(value) != 0) fetch(value, kept);
      file_.mark_unsaved(value);
    }
  }

  // Goes on to `block`. The registers may also hold what is live only on another path.
  void arrive(int block) {
    if (entries_[block]) return file_.change_to(*entries_[block]);
    const Assignment before = file_.assignment();
    file_.retain_only(liveness_.live_in[block]);
    entries_[block] = file_.assignment();
    file_.reset(before);
  }

  void leave_block() {
    const int next = block_ + 1;
    const std::optional<Loop>& loop = liveness_.loops[next];
    // This comes before a jump past the loop, so that the loop's own way out finds the registers as they are wanted.
    for (size_t bank = 0; loop && bank < kBanks; ++bank) prepare_bank(*loop, static_cast<Bank>(bank));

    const auto& jump = code_.blocks[block_].jump;
    if (jump) {
      arrive(jump->target);
      output_.push_back({.opcode = general::jump(jump->condition), .immediate = jump->target});
      if (jump->target <= block_) open_loops_.pop_back();
    }
    if (jump && jump->condition == Condition::Always) {
      file_.reset(*entries_[next]);
    } else {
      file_.retain_only(liveness_.live_in[next]);
      arrive(next);
    }
    if (loop) open_loops_.push_back(next);
    if (open_loops_.empty() || !(loop || (jump && jump->target <= block_))) return;
    for_each_register(loop_entry()->occupied, [&](Register place) {
      places_in_loop_[loop_entry()->values[place]] = static_cast<uint8_t>(place);
    });
  }

  Code& code_;
  const Liveness liveness_;
  std::vector<Instruction> output_, rare_;
  RegisterFile file_;
  int block_ = 0;
  std::vector<std::optional<Assignment>> entries_;  // By block.
  std::vector<int> open_loops_;                     // Their first blocks.
  std::vector<Position> next_uses_;
  std::vector<Register> destinations_;
  std::vector<uint8_t> places_in_loop_;  // At the start of the innermost loop that has had the value in a register.
};

// Surrounds the body with what makes an aligned frame and keeps the caller's registers.
std::vector<Instruction> with_frame(Allocated allocated, Code& code) {
  std::vector<Instruction> body = std::move(allocated.usual);
  constexpr int kPageBytes = 4096;
  std::vector<Instruction> saves;
  for_each_register((allocated.used & kCalleeSaved) | bit(kRax), [&](Register place) {
    saves.push_back({.opcode = general::store(8), .inputs = {place}, .address = code.reserve(8)});
  });
  const auto change_rsp = [](general::Alu how, int32_t immediate) {
    return Instruction{.opcode = general::alu_immediate(how), .inputs = {kRsp}, .immediate = immediate, .result = kRsp};
  };
  std::vector<Instruction> prologue = {{.opcode = general::kMov, .inputs = {kRsp}, .result = kRax},
                                       change_rsp(general::Alu::Sub, code.frame_bytes),
                                       change_rsp(general::Alu::And, -kVectorBytes)};
  // Windows grows a stack only one page at a time.
  for (int32_t place = code.frame_bytes - kPageBytes / 2; place > 0; place -= kPageBytes / 2)
    prologue.push_back({.opcode = general::kCmpImmediate, .address = Address{kRsp} + place});
  prologue.insert(prologue.end(), saves.begin(), saves.end());
  body.insert(body.begin(), prologue.begin(), prologue.end());

  for (const Instruction& save : std::views::reverse(saves)) {
    const Register place = save.inputs[0] == kRax ? kRsp : save.inputs[0];
    body.push_back({.opcode = general::kMov, .address = save.address, .result = place});
  }
  body.insert(body.end(), {{vector::kZeroUpper, 16}, {general::kRet, 4}});
  body.insert(body.end(), allocated.rare.begin(), allocated.rare.end());
  return body;
}

}  // namespace

std::vector<Instruction> allocate_registers(Code& code) { return with_frame(Allocator(code).run(), code); }

}  // namespace canter::cpu::x86
