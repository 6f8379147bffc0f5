// A procedure as x86-64 instructions: first on any number of virtual registers, and then on the machine's own.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/emit/x86/opcodes.h"

namespace canter::cpu::x86 {

// The machine's own come first: the masks, then from 16 the general registers, and from 32 the vectors. Mask 0 cannot
// mask anything, so it stands for no register.
using Register = uint32_t;
constexpr Register kNoRegister = 0, kRip = 8, kXmm0 = 32, kFirstVirtual = 64;
constexpr Register kRax = 16, kRcx = 17, kRdx = 18, kRbx = 19, kRsp = 20, kRbp = 21, kRsi = 22, kRdi = 23, kR12 = 28;

constexpr bool is_virtual(Register name) { return name >= kFirstVirtual; }

// Some of the machine's registers.
using RegisterSet = uint64_t;
constexpr RegisterSet bit(Register name) { return RegisterSet{1} << name; }
constexpr Register first_of(RegisterSet set) { return std::countr_zero(set); }

constexpr int kBanks = 3;
constexpr std::array<RegisterSet, kBanks> kAllocatable = {0xFFFF0000 & ~bit(kRsp), 0xFFFFFFFF00000000, 0xFE};
constexpr RegisterSet allocatable(Bank bank) { return kAllocatable[static_cast<size_t>(bank)]; }
constexpr RegisterSet kCalleeSaved = bit(kRbx) | bit(kRbp) | 0xF * bit(kR12);
constexpr std::array kParameters = {kRdi, kRsi, kRdx, kRcx};

constexpr int kVectorBytes = 64;

// With kRsp as its base it is in the frame, and with kRip among the constants.
struct Address {
  Register base = kNoRegister;
  Register index = kNoRegister;
  int32_t scale = 1;
  int32_t displacement = 0;

  Address operator+(int64_t bytes) const { return {base, index, scale, static_cast<int32_t>(displacement + bytes)}; }
};

constexpr int kMostInputs = 4;

// Of an instruction that works on particular registers, such as a call. They are not encoded.
struct Convention {
  std::array<Register, kMostInputs> inputs;  // kNoRegister for an ordinary one. Those come first.
  Register result;
  RegisterSet clobbers;  // With all of the above.
};

struct Instruction {
  static constexpr int kMostUses = kMostInputs + 3;

  Opcode opcode;
  int width = 8;  // In bytes.
  std::array<Register, kMostInputs> inputs = {};
  Address address;  // If it has a base, it is the last input.
  Register mask = kNoRegister;
  bool zeroes = false;      // The lanes that the mask leaves out.
  bool broadcasts = false;  // One element at the address.
  int32_t immediate = 0;
  const Convention* convention = nullptr;
  Register result = kNoRegister;

  bool has_address() const { return address.base != kNoRegister; }
  int input_count() const;
  // All that it reads, the inputs first.
  std::array<Register, kMostUses> uses() const {
    return {inputs[0], inputs[1], inputs[2], inputs[3], mask, address.base, address.index};
  }
  void for_each_use(const auto& change) {
    for (Register& input : inputs) change(input);
    for (Register* use : {&mask, &address.base, &address.index}) change(*use);
  }

  // Lets the last two inputs change places.
  void commute();
  // Reads the last input from where `load` does, if there is such a form of the instruction.
  bool fold(const Instruction& load);
};

// Jumps go forwards, but for the one that closes a loop. A loop is entered only by falling into its first block.
struct BasicBlock {
  struct Jump {
    Condition condition;
    int target;
  };

  std::vector<Instruction> instructions;
  std::optional<Jump> jump;
  bool is_rare = false;  // The block before it usually jumps to the one after it.
};

struct VirtualRegister {
  Bank bank = Bank::None;
  uint8_t bytes = 8;
  bool is_variable = false;  // Copies may write it again and again. All others are written once.
  int constant = -1;         // In Code::constant_sources. Nothing writes a constant.
};

struct ConstantSource {
  Instruction load;
  std::optional<Instruction> shortcut;  // That gives it without reading memory. Its inputs are its own result.
};

struct Code {
  std::vector<BasicBlock> blocks;
  std::vector<VirtualRegister> registers = std::vector<VirtualRegister>(kFirstVirtual);
  std::array<Register, kParameters.size()> parameters = {};
  std::vector<ConstantSource> constant_sources;
  std::vector<uint8_t> constants;
  int32_t frame_bytes = 0;

  // More of the frame, aligned to its size or to a vector.
  Address reserve(int64_t bytes);
};

}  // namespace canter::cpu::x86
