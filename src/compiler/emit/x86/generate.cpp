#include "compiler/emit/x86/generate.h"

#include "compiler/emit/x86/passes.h"
#include "compiler/emit/x86/select/selector.h"

namespace canter::cpu::x86 {

bool generates_for(const Target& target) {
  const auto choice = target.overrides.find("emit.llvm");
  return target.cpu.is_x86_64_v4 && (choice == target.overrides.end() || choice->second == 0);
}

Generated generate(const Procedure& procedure, const Target& target) {
  Generated generated;
  try {
    Code code = Selector(procedure, target).run(generated.imports);
    combine(code);
    propagate_copies(code);
    const std::vector<Instruction> instructions = allocate_registers(code);
    generated.code = encode(instructions, code.constants);
  } catch (const Declined& declined) {
    generated.declined = declined.reason;
  }
  return generated;
}

}  // namespace canter::cpu::x86
