#include "compiler/emit/x86/builder.h"

#include <cstring>

#include "compiler/kernel/index.h"

namespace canter::cpu::x86 {

Builder::Builder() {
  code_.blocks.emplace_back();
  for (Register& parameter : code_.parameters) parameter = new_register({Bank::General});
}

Register Builder::new_register(VirtualRegister description) {
  code_.registers.push_back(description);
  return static_cast<Register>(code_.registers.size()) - 1;
}

size_t Builder::KeyHash::operator()(const Key& key) const {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), sizeof(key)});
}

Register& Builder::known_result(const Instruction& instruction, const Instruction& comparison) {
  const auto kind = [](const Instruction& each) {
    return each.opcode.code << 12 | each.opcode.digit << 8 | (each.opcode.w ? 0x80 : 0) |
           static_cast<int>(each.opcode.prefix) << 4 | each.width % 16;
  };
  const auto word = [](Register name) { return static_cast<int32_t>(name); };
  const Address& address = instruction.address;
  return known_results_[{current_, kind(instruction), word(instruction.inputs[0]), word(instruction.inputs[1]),
                         instruction.immediate + address.displacement, word(address.base), word(address.index),
                         address.scale, kind(comparison), word(comparison.inputs[0]), word(comparison.inputs[1]),
                         comparison.immediate}];
}

Register Builder::add(const Instruction& instruction) {
  const bool reads_memory = instruction.has_address() && instruction.opcode.code != general::kLea.code;
  if (instruction.opcode.result != Bank::General || reads_memory || instruction.convention != nullptr)
    return append(instruction);
  Register& known = known_result(instruction);
  if (known == kNoRegister) known = append(instruction);
  return known;
}

Register Builder::add_after(const Instruction& comparison, const Instruction& instruction) {
  Register& known = known_result(instruction, comparison);
  if (known != kNoRegister) return known;
  append(comparison);
  return known = append(instruction);
}

Register Builder::append(Instruction instruction) {
  const Bank bank = instruction.opcode.result;
  if (bank != Bank::None)
    instruction.result = new_register({bank, static_cast<uint8_t>(bank == Bank::Vector ? instruction.width : 8)});
  return code_.blocks[current_].instructions.emplace_back(instruction).result;
}

Register Builder::variable(Bank bank, int bytes) {
  return new_register({bank, static_cast<uint8_t>(bank == Bank::Vector ? width_for(bytes) : 8), /*is_variable=*/true});
}

Register Builder::variable_like(Register value) {
  return variable(code_.registers[value].bank, code_.registers[value].bytes);
}

Register Builder::variable_from(Register first) {
  const Register name = variable_like(first);
  assign(name, first);
  return name;
}

void Builder::assign(Register variable, Register value) {
  append({.opcode = kCopy, .inputs = {value}, .result = variable});
  known_result({.opcode = kCopy, .inputs = {variable}}) = value;
}

Register Builder::read(Register variable) {
  const VirtualRegister description = code_.registers[variable];
  Register& known = known_result({.opcode = kCopy, .inputs = {variable}});
  if (known == kNoRegister) known = append({kCopy.giving(description.bank), description.bytes, {variable}});
  return known;
}

Register Builder::constant(Instruction load, std::span<const uint8_t> bytes) {
  code_.constants.resize(kernel::round_up(std::ssize(code_.constants), std::ssize(bytes)));
  load.address = Address{kRip} + std::ssize(code_.constants);
  code_.constants.insert(code_.constants.end(), bytes.begin(), bytes.end());
  code_.constant_sources.push_back({load});
  const Bank bank = load.opcode.result;
  return new_register({.bank = bank,
                       .bytes = static_cast<uint8_t>(bank == Bank::Vector ? load.width : 8),
                       .constant = static_cast<int>(code_.constant_sources.size()) - 1});
}

Register Builder::word_constant(const Opcode& load, int width, uint64_t word) {
  Register& known = words_[{load.result, width * 16 + load.fixed_bytes, word}];
  if (known != kNoRegister) return known;
  known = constant({load, width}, std::bit_cast<std::array<uint8_t, 8>>(word));
  std::optional<Instruction>& shortcut = code_.constant_sources.back().shortcut;
  if (load.result == Bank::Vector && word == 0) shortcut = {vector::bit_xor(4), 16};
  if (load.result == Bank::General && fits_immediate(static_cast<int64_t>(word)))
    shortcut = {.opcode = general::kMovImmediate, .immediate = static_cast<int32_t>(word)};
  return known;
}

Register Builder::general_constant(int64_t value) { return word_constant(general::kMov, 8, value); }

Register Builder::mask_constant(uint64_t bits) { return word_constant(mask::kMove, 16, bits); }

Register Builder::splat_constant(int64_t element, int size, int width) {
  uint64_t word = static_cast<uint64_t>(element) & (~uint64_t{0} >> (64 - 8 * size));
  for (int filled = size; filled < 8; filled *= 2) word |= word << (8 * filled);
  return word_constant(vector::broadcast(size == 8 ? 8 : 4), width, word);
}

Register Builder::vector_constant(std::span<const int> elements, int size, int width) {
  std::vector<uint8_t> bytes(width);
  for (size_t i = 0; i < elements.size(); ++i) {
    const int64_t element = elements[i];
    std::memcpy(&bytes[i * size], &element, size);
  }
  Register& known = vectors_[bytes];
  if (known == kNoRegister) known = constant({vector::kMove, width}, bytes);
  return known;
}

int Builder::new_block() { return new_block(code_.blocks[current_].is_rare); }

int Builder::new_block(bool is_rare) {
  const int number = static_cast<int>(code_.blocks.size());
  code_.blocks.push_back({.is_rare = is_rare});
  following_.push_back(std::exchange(following_[current_], number));
  return number;
}

Code Builder::finish() && {
  std::vector<BasicBlock> ordered;
  std::vector<int> places(code_.blocks.size());
  for (int block = 0; block >= 0; block = following_[block]) {
    places[block] = static_cast<int>(ordered.size());
    ordered.push_back(std::move(code_.blocks[block]));
  }
  for (BasicBlock& block : ordered) {
    if (block.jump) block.jump->target = places[block.jump->target];
  }
  code_.blocks = std::move(ordered);
  return std::move(code_);
}

}  // namespace canter::cpu::x86
