// dispatch(). Each subgroup runs up to the workgroup's next barrier before another starts, and within it each
// invocation runs alone for as long as it can. That is the order least like a real device's lockstep.
#include <algorithm>
#include <bit>

#include "abi/spirv_extensions.h"
#include "support/error.h"
#include "testing/interpreter/arithmetic.h"
#include "testing/interpreter/invocation.h"

namespace canter::interpreter {
namespace {

constexpr uint64_t kSharedBase = uint64_t{1} << 63U;

using Matrix = std::vector<Slot>;  // Row by row.

double number_in(Slot element, const Type& type) {
  if (type.op == spv::OpTypeInt) return static_cast<double>(with_sign(element.bits, type.bits));
  if (type.bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(element.bits));
  return decode_float(type.is_bfloat ? DType::BF16 : DType::F16, element.bits);
}

uint32_t word_for(double number, const Type& type) {
  return type.op == spv::OpTypeInt ? static_cast<int64_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number));
}

class Subgroup {
 public:
  Subgroup(Machine& machine, const Module& module, Region& shared, std::span<Invocation> members)
      : machine_(machine), module_(module), shared_(shared), members_(members) {}

  // Returns the return, or the workgroup's barrier, at which all members wait.
  const Instruction& run() {
    while (true) {
      const Instruction& instruction = members_[0].run();
      for (Invocation& member : members_.subspan(1)) {
        if (&member.run() != &instruction) fail(ErrorKind::Internal, "a subgroup diverges where it must stay together");
      }
      const bool is_barrier = instruction.op == spv::OpControlBarrier;
      if (instruction.op == spv::OpReturn || (is_barrier && uniform(instruction.operands[0]) != spv::ScopeSubgroup))
        return instruction;
      if (!module_.fixes_subgroups) fail(ErrorKind::Internal, "it counts on subgroups that it has not asked for");
      execute(instruction);
    }
  }

 private:
  const Type& type_of(uint32_t id) const { return *module_.values[id].type; }

  uint64_t uniform(uint32_t id) const {
    const uint64_t value = members_[0][id].bits;
    for (Invocation& member : members_) {
      if (member[id].bits != value || member[id].undefined != 0)
        fail(ErrorKind::Internal, "a subgroup's members differ in an operand that they must share");
    }
    return value;
  }

  // A matrix that nothing has written is the constant of zeros.
  Matrix& matrix(uint32_t id) {
    const Type& type = type_of(id).op == spv::OpTypePointer ? *type_of(id).element : type_of(id);
    const Slot filler = {.undefined = all_if(type_of(id).op == spv::OpTypePointer)};
    return matrices_.try_emplace(id, type.length * type.columns, filler).first->second;
  }

  void execute(const Instruction& instruction) {
    const std::span<const uint32_t> operands = instruction.operands;
    switch (instruction.op) {
      case spv::OpControlBarrier:
        ++machine_.clock;
        for (Invocation& member : members_) member.shared_accessor().after_subgroup = machine_.clock;
        break;
      case spv::OpGroupNonUniformShuffleXor: shuffle(instruction); break;
      case spv::OpLoad: matrix(instruction.result) = matrix(operands[0]); break;
      case spv::OpStore: matrix(operands[0]) = matrix(operands[1]); break;
      case spirv::kOpMatrixLoad: transfer(instruction.result, operands[0], operands.subspan(1), false); break;
      case spirv::kOpMatrixStore: transfer(operands[1], operands[0], operands.subspan(2), true); break;
      case spirv::kOpMatrixMulAdd: multiply_add(instruction); break;
      default: elementwise(instruction);
    }
  }

  void shuffle(const Instruction& instruction) {
    const uint64_t mask = uniform(instruction.operands[2]);
    if (mask >= members_.size()) fail(ErrorKind::Internal, "it shuffles past the end of its subgroup");
    for (size_t i = 0; i < members_.size(); ++i)
      members_[i][instruction.result] = members_[i ^ mask][instruction.operands[1]];
  }

  // `layout` is the operands for the order and the stride.
  void transfer(uint32_t id, uint32_t pointer, std::span<const uint32_t> layout, bool stores) {
    const Type& type = type_of(id);
    const uint64_t start = uniform(pointer);
    const bool is_row_major = uniform(layout[0]) == spirv::kRowMajor;
    const uint64_t stride = uniform(layout[1]) * type_of(pointer).element->bytes;
    const uint64_t size = type.element->bytes;
    const uint64_t alignment = std::min<uint64_t>(16, (is_row_major ? type.columns : type.length) * size);
    if (start == kOutOfBounds || start % alignment != 0 || stride % alignment != 0)
      fail(ErrorKind::Internal, "a matrix in memory is out of bounds or not aligned");

    Accessor accessor = members_[0].shared_accessor();
    accessor.stamp.time = machine_.clock;
    accessor.stamp.invocation = Stamp::kSeveral;
    Matrix& elements = matrix(id);
    for (size_t i = 0; i < elements.size(); ++i) {
      const size_t row = i / type.columns;
      const size_t column = i % type.columns;
      const uint64_t offset = start + (is_row_major ? row * stride + column * size : column * stride + row * size);
      if (stores) {
        shared_.write(offset, size, elements[i], accessor);
      } else {
        elements[i] = shared_.read(offset, size, accessor);
      }
    }
  }

  std::vector<double> numbers_in(uint32_t id) {
    std::vector<double> numbers;
    for (const Slot element : matrix(id)) numbers.push_back(number_in(element, *type_of(id).element));
    return numbers;
  }

  void multiply_add(const Instruction& instruction) {
    const std::span<const uint32_t> operands = instruction.operands;
    const Type& type = type_of(instruction.result);
    const size_t depth = type_of(operands[0]).columns;
    const Matrix& lhs = matrix(operands[0]);
    const Matrix& rhs = matrix(operands[1]);
    const std::vector<double> a = numbers_in(operands[0]);
    const std::vector<double> b = numbers_in(operands[1]);
    Matrix& sums = matrix(instruction.result) = matrix(operands[2]);
    for (size_t i = 0; i < sums.size(); ++i) {
      double sum = number_in(sums[i], *type.element);
      for (size_t k = 0; k < depth; ++k) {
        const size_t left = i / type.columns * depth + k;
        const size_t right = k * type.columns + i % type.columns;
        sum += a[left] * b[right];
        sums[i].undefined |= all_if((lhs[left].undefined | rhs[right].undefined) != 0);
      }
      sums[i].bits = word_for(sum, *type.element);
    }
  }

  void elementwise(const Instruction& instruction) {
    const Matrix& others = matrix(instruction.operands[1]);
    Matrix& results = matrix(instruction.result) = matrix(instruction.operands[0]);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = {compute({instruction.op, false, 32, 32}, results[i].bits, others[i].bits, 0, machine_.device),
                    all_if((results[i].undefined | others[i].undefined) != 0)};
    }
  }

  Machine& machine_;
  const Module& module_;
  Region& shared_;
  std::span<Invocation> members_;
  std::map<uint32_t, Matrix> matrices_;  // By the id of a value or a variable.
};

void run_workgroup(Machine& machine, std::span<Invocation> invocations, std::span<Subgroup> subgroups) {
  while (true) {
    const Instruction& instruction = subgroups[0].run();
    for (Subgroup& subgroup : subgroups.subspan(1)) {
      if (&subgroup.run() != &instruction) fail(ErrorKind::Internal, "only some invocations reach a barrier");
    }
    if (instruction.op == spv::OpReturn) return;
    const bool orders_buffers =
        (invocations[0][instruction.operands[2]].bits & spv::MemorySemanticsUniformMemoryMask) != 0;
    ++machine.clock;
    for (Invocation& invocation : invocations) {
      invocation.shared_accessor().after_group = machine.clock;
      if (orders_buffers) invocation.buffer_accessor().after_group = machine.clock;
    }
  }
}

}  // namespace

void dispatch(Machine& machine, const Module& module, const PushConstants& constants, int64_t workgroups) {
  const auto size = module.fixes_subgroups ? static_cast<uint32_t>(machine.device.features.subgroup_size) : 1;
  if (size == 0 || module.invocations % size != 0) fail(ErrorKind::Internal, "its subgroups cannot all be full");
  std::vector<std::byte> shared_bytes(module.shared_bytes);
  Region shared(shared_bytes, kSharedBase, true, machine.races);
  std::vector<Invocation> invocations(module.invocations, {machine, module, shared});
  std::vector<Subgroup> subgroups;
  for (uint32_t first = 0; first < module.invocations; first += size)
    subgroups.emplace_back(machine, module, shared, std::span(invocations).subspan(first, size));

  for (uint32_t workgroup = 0; workgroup < workgroups; ++workgroup) {
    ++machine.groups;
    ++machine.clock;
    for (uint32_t i = 0; i < module.invocations; ++i) {
      const Stamp stamp = {0, machine.groups, static_cast<uint16_t>(i / size), static_cast<uint16_t>(i)};
      invocations[i].start(stamp, workgroup, size, constants);
    }
    run_workgroup(machine, invocations, subgroups);
  }
}

}  // namespace canter::interpreter
