// encode(). Every jump takes four bytes for its distance, so one pass suffices.
#include <algorithm>
#include <cstring>

#include "compiler/emit/x86/passes.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

// Within its bank.
int number_of(Register name) { return static_cast<int>(name >= kXmm0 ? name - kXmm0 : name % 16); }

// The numbers that an instruction's fields hold. Prefixes carry their upper bits.
struct Fields {
  int reg = 0, vvvv = 0, rm = 0, index = 0;

  explicit Fields(const Instruction& instruction) : reg(instruction.opcode.digit) {
    const Register* operand = instruction.inputs.data();
    bool is_result_next = instruction.result != kNoRegister && !instruction.opcode.is_tied;
    for (const char field : instruction.opcode.fields) {
      const bool is_memory = field == 'm' && instruction.has_address();
      const Register name = std::exchange(is_result_next, false) ? instruction.result : *operand++;
      expect((name == kNoRegister) == is_memory, "an instruction has the operands of its opcode");
      (field == 'r' ? reg : (field == 'v' ? vvvv : rm)) = number_of(name);
    }
    if (!instruction.has_address()) return;
    rm = instruction.address.base == kRip ? 0 : number_of(instruction.address.base);
    index = number_of(instruction.address.index);
  }
};

class Encoder {
 public:
  MachineCode run(const std::vector<Instruction>& instructions, const std::vector<uint8_t>& constants) && {
    bytes_.reserve(8 * instructions.size() + constants.size() + kVectorBytes);
    for (const Instruction& instruction : instructions) {
      if (instruction.opcode.role != Role::Label) {
        encode(instruction);
        continue;
      }
      pad_to(instruction.width);
      labels_.resize(std::max<size_t>(labels_.size(), instruction.immediate + 1));
      labels_[instruction.immediate] = size();
    }
    pad_to(kVectorBytes);
    for (const Reference& jump : jumps_) patch(jump, labels_[jump.target]);
    for (const Reference& use : constant_uses_) patch(use, size() + use.target);
    const auto data = std::as_bytes(std::span(constants));
    bytes_.insert(bytes_.end(), data.begin(), data.end());
    return {.image = std::move(bytes_)};
  }

 private:
  // Four bytes that will hold the distance from the end of their instruction to a label or a constant.
  struct Reference {
    int32_t place, end, target;
  };

  int32_t size() const { return static_cast<int32_t>(bytes_.size()); }
  void put(int64_t value, int count = 1) {
    for (int i = 0; i < count; ++i) bytes_.push_back(static_cast<std::byte>(value >> (8 * i)));
  }

  void patch(const Reference& reference, int32_t target) {
    const int32_t distance = target - reference.end;
    std::memcpy(&bytes_[reference.place], &distance, sizeof(distance));
  }

  void pad_to(int alignment) {
    // The no-ops of one to eight bytes, lowest byte first.
    constexpr std::array<int64_t, 8> kNops = {0x90, 0x9066, 0x1F0F, 0x401F0F, 0x441F0F, 0x441F0F66, 0x801F0F, 0x841F0F};
    for (int64_t left = kernel::round_up(size(), alignment) - size(); left > 0; left -= 8) {
      const int count = static_cast<int>(std::min<int64_t>(left, 8));
      put(kNops[count - 1], count);
    }
  }

  void put_prefixes(const Instruction& instruction, const Fields& fields) {
    const Opcode& opcode = instruction.opcode;
    const int escape = opcode.code >> 8;
    const int map = escape == 0x0F ? 1 : (escape == 0x38 ? 2 : 3);
    const int prefix = static_cast<int>(opcode.prefix);
    const int w = opcode.w || instruction.width == 8 ? 1 : 0;
    const int x = instruction.has_address() ? fields.index >> 3 & 1 : fields.rm >> 4;
    const int rxb = (fields.reg >> 3 & 1) << 2 | x << 1 | (fields.rm >> 3 & 1);
    const int length = instruction.width / 32;
    const int w_vvvv_pp = w << 7 | (~fields.vvvv & 15) << 3 | prefix;
    switch (opcode.encoding) {
      case Encoding::Legacy:
        if (prefix != 0) put(std::array{0x66, 0xF3, 0xF2}[prefix - 1]);
        // With this prefix, a register's low byte has the register's own number.
        if (!opcode.fields.empty()) put(0x40 | w << 3 | rxb);
        if (escape != 0) put(0x0F);
        break;
      case Encoding::Vex:
        put(0xC4);
        put((~rxb & 7) << 5 | map);
        put(w_vvvv_pp | length << 2);
        break;
      case Encoding::Evex:
        put(0x62);
        put((~rxb & 7) << 5 | (~fields.reg & 16) | map);
        put(w_vvvv_pp | 4);
        put((instruction.zeroes ? 0x80 : 0) | length << 5 | (instruction.broadcasts ? 0x10 : 0) |
            (~(fields.vvvv | fields.index) & 16) >> 1 | static_cast<int>(instruction.mask));
        break;
    }
  }

  void put_address(const Instruction& instruction, const Fields& fields) {
    constexpr int kHasSib = 4, kRelative = 5;  // As r/m. The first is also the index that is none.
    const Opcode& opcode = instruction.opcode;
    const Address& address = instruction.address;
    const int reg = (fields.reg & 7) << 3;
    if (address.base == kRip) {
      put(reg | kRelative);
      constant_uses_.push_back({size(), size() + 4 + opcode.immediate_bytes, address.displacement});
      return put(0, 4);
    }
    // EVEX counts a short displacement in units of what it accesses.
    const int accessed = instruction.broadcasts ? opcode.broadcast_bytes : opcode.memory_bytes(instruction.width);
    const int unit = opcode.encoding == Encoding::Evex ? accessed : 1;
    const int32_t units = address.displacement / unit;
    const bool is_short = address.displacement % unit == 0 && units == static_cast<int8_t>(units);
    const int base = fields.rm & 7;
    const int mod = address.displacement == 0 && base != kRelative ? 0 : (is_short ? 1 : 2);
    const bool has_index = address.index != kNoRegister;
    put(mod << 6 | reg | (has_index ? kHasSib : base));
    if (has_index || base == kHasSib)
      put(std::countr_zero(static_cast<unsigned>(address.scale)) << 6 | (has_index ? fields.index & 7 : kHasSib) << 3 |
          base);
    if (mod == 1) put(units);
    if (mod == 2) put(address.displacement, 4);
  }

  void encode(const Instruction& instruction) {
    const Opcode& opcode = instruction.opcode;
    const Fields fields(instruction);
    put_prefixes(instruction, fields);
    put(opcode.code & 0xFF);
    if (opcode.role == Role::Jump) {
      jumps_.push_back({size(), size() + 4, instruction.immediate});
      put(0, 4);
    } else if (instruction.has_address()) {
      put_address(instruction, fields);
    } else if (!opcode.fields.empty()) {
      put(0xC0 | (fields.reg & 7) << 3 | (fields.rm & 7));
    }
    put(instruction.immediate, opcode.immediate_bytes);
  }

  Bytes bytes_;
  std::vector<int32_t> labels_;
  std::vector<Reference> jumps_, constant_uses_;
};

}  // namespace

MachineCode encode(const std::vector<Instruction>& instructions, const std::vector<uint8_t>& constants) {
  return Encoder().run(instructions, constants);
}

}  // namespace canter::cpu::x86
