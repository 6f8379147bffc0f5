// Setting LLVM up, describing targets, and running its code generator.
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "compiler/emit/llvm/codegen.h"
#include "compiler/emit/llvm/emit.h"
#include "compiler/emit/llvm/targets.h"
#include "support/error.h"
#include "support/os/machine.h"
#include "support/os/memory.h"

namespace canter::cpu {
namespace {

constexpr const char* kX86 = "x86_64-unknown-linux-gnu";
constexpr const char* kArm = "aarch64-unknown-linux-gnu";

// LLVM 21 changed many parameters from text to a Triple.
auto triple_argument(const std::string& triple) {
#if LLVM_VERSION_MAJOR >= 21
  return llvm::Triple(triple);
#else
  return triple;
#endif
}

// The copy of LLVM in this library is private, so its options are ours to set. Most turn off passes that find nothing
// to do in code that is already hoisted and vectorised.
constexpr std::pair<const char*, const char*> kLlvmOptions[] = {
    {"combiner-tokenfactor-inline-limit", "8"},
    {"disable-lsr", "true"},
    {"disable-cgp", "true"},
    {"disable-machine-sink", "true"},
    {"disable-constant-hoisting", "true"},
    {"disable-tail-duplicate", "true"},
    {"disable-early-taildup", "true"},
    {"disable-x86-domain-reassignment", "true"},
    {"enable-misched", "false"},
    {"enable-post-misched", "false"},
    {"enable-shrink-wrap", "false"},
    {"x86-cmov-converter", "false"},
    {"x86-machine-combiner", "false"},
    {"pre-RA-sched", "source"},  // The emitter's order needs few registers.
};

// Passes for x86 that have no option to turn them off, or that still ask for their analyses when they are off.
// clang-format off
constexpr std::string_view kIdlePasses[] = {
    // For what kernels do not have: library calls, exceptions, atomics, garbage collection and debug information.
    "atomic-expand", "callbrprepare", "cfi-instr-inserter", "dwarf-eh-prepare", "expand-memcmp", "expand-reductions",
    "fixup-statepoint-caller-saved", "funclet-layout", "gc-analysis", "gc-lowering", "indirectbr-expand",
    "livedebugvalues", "mergeicmps", "objc-arc-contract", "partially-inline-libcalls", "remove-loads-into-fake-uses",
    "removeredundantdebugvalues", "replace-with-veclib", "scoped-noalias-aa", "shadow-stack-gc-lowering",
    "stackmap-liveness", "tbaa", "x86-cf-opt", "x86-dyn-alloca-expander", "x86-partial-reduction",
    // Instrumentation and hardening that we never ask for.
    "fentry-insert", "kcfi", "machine-sanmd", "patchable-function", "post-inline-ee-instrument",
    "pseudo-probe-inserter", "regallocscoringpass", "safe-stack", "stack-frame-layout", "x86-lvi-load", "x86-lvi-ret",
    "x86-return-thunks", "x86-seses", "x86-slh", "xray-instrumentation",
    // Optimisations that are off, or that gain nothing here.
    "early-ifcvt", "machine-latecleanup", "machine-scheduler", "machinelicm", "opt-phis", "post-RA-sched",
    "postra-machine-sink", "shrink-wrap", "stack-coloring", "x86-cmov-conversion", "x86-domain-reassignment",
    "x86-optimize-leas",
};
// clang-format on

class Pipeline final : public llvm::legacy::PassManager {
 public:
  explicit Pipeline(const Target& target) : is_x86_(target.cpu.is_x86()) {}

  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (is_x86_ && info != nullptr && std::ranges::count(kIdlePasses, std::string_view(info->getPassArgument())) > 0) {
      left_out_.emplace_back(pass);
    } else {
      PassManager::add(pass);
    }
  }

 private:
  bool is_x86_;
  std::vector<std::unique_ptr<llvm::Pass>> left_out_;
};

void set_up_llvm() {
  for (const auto& [name, value] : kLlvmOptions) {
    if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name)) option->addOccurrence(0, name, value);
  }
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { fail(ErrorKind::Internal, "LLVM: {}", reason); });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

const llvm::Target& find_backend(const std::string& triple) {
  static std::once_flag common;
  static std::once_flag x86;
  static std::once_flag arm;
  std::call_once(common, set_up_llvm);
  if (triple == kX86) {
    std::call_once(x86, [] {
      LLVMInitializeX86TargetInfo();
      LLVMInitializeX86Target();
      LLVMInitializeX86TargetMC();
      LLVMInitializeX86AsmPrinter();
    });
  } else {
    std::call_once(arm, [] {
      LLVMInitializeAArch64TargetInfo();
      LLVMInitializeAArch64Target();
      LLVMInitializeAArch64TargetMC();
      LLVMInitializeAArch64AsmPrinter();
    });
  }
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple_argument(triple), error);
  if (backend == nullptr) fail(ErrorKind::Internal, "LLVM: {}", error);
  return *backend;
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(const std::string& triple, const std::string& name,
                                                const std::string& features) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      find_backend(triple).createMCSubtargetInfo(triple_argument(triple), name, features));
}

void set_feature(CpuFeatures& cpu, std::string_view name, bool is_on) {
  cpu.features += fmt::format("{}{}{}", cpu.features.empty() ? "" : ",", is_on ? '+' : '-', name);
}

CpuFeatures host_cpu() {
  CpuFeatures cpu{.triple = llvm::Triple(llvm::sys::getProcessTriple()).isX86() ? kX86 : kArm,
                  .name = llvm::sys::getHostCPUName().str()};
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  std::ranges::sort(features);
  for (const std::string& feature : features) cpu.features += (cpu.features.empty() ? "" : ",") + feature;
  // LLVM infers these from the core's name, though the system may have them off.
  constexpr std::pair<const char*, int> kArmCapabilities[] = {{"dotprod", 20}, {"i8mm", 64 + 13}, {"bf16", 64 + 14}};
  for (const auto& [name, bit] : kArmCapabilities) {
    if (cpu.triple == kArm) set_feature(cpu, name, os::has_arm_capability(bit));
  }
  cpu.l2_bytes = os::l2_cache_bytes().value_or(cpu.l2_bytes);
  return cpu;
}

CpuFeatures known_cpu(const std::string& name) {
  if (name.empty() || name == "native") return host_cpu();
  if (name == "aarch64") return {.triple = kArm, .name = "generic"};
  for (const char* triple : {kX86, kArm}) {
    if (describe(triple, "", "")->isCPUStringValid(name)) return {.triple = triple, .name = name};
  }
  fail(ErrorKind::Invalid, "there is no CPU named '{}'; try x86-64-v2, x86-64-v3, x86-64-v4 or aarch64", name);
}

// As in "aarch64+dotprod" or "native+noamx-tile".
CpuFeatures named_cpu(const std::string& name) {
  llvm::SmallVector<llvm::StringRef> parts;
  llvm::StringRef(name).split(parts, '+');
  CpuFeatures cpu = known_cpu(parts[0].str());
  for (llvm::StringRef feature : llvm::drop_begin(parts)) {
    const bool is_on = !feature.consume_front("no");
    const auto is_named = [&](const llvm::SubtargetFeatureKV& known) { return feature == known.Key; };
    if (std::ranges::none_of(describe(cpu.triple, "", "")->getAllProcessorFeatures(), is_named))
      fail(ErrorKind::Invalid, "the CPU '{}' asks for '{}', which is none of LLVM's features", name, feature.str());
    set_feature(cpu, feature, is_on);
  }
  // The schedules are for Neon. LLVM would still use these here and there, and many systems have them off.
  for (const char* scalable : {"sve", "sme"}) {
    if (cpu.triple == kArm) set_feature(cpu, scalable, false);
  }
  return cpu;
}

struct DotRow {
  const char* features;
  DotInstruction dot;
  int words = 1;
};

constexpr DotRow kArmDots[] = {
    {"+dotprod", kDotI8},
    {"+dotprod", kDotU8U8},
    {"+dotprod", kDotU4},
    {"+i8mm", kDotU8},
    {"+bf16", kDotBf16},
    {"+i8mm", kDotI8, kArmMatrixWords},
    {"+i8mm", kDotU8, kArmMatrixWords},
    {"+i8mm", kDotU8U8, kArmMatrixWords},
    {"+bf16", kDotBf16, kArmMatrixWords},
};

constexpr DotRow kAmxDots[] = {
    {"+amx-int8", kDotI8, kAmxWords},
    {"+amx-int8", kDotU8, kAmxWords},
    {"+amx-int8", kDotU8U8, kAmxWords},
    {"+amx-bf16", kDotBf16, kAmxWords},
};

void add_dot(Target& target, DotInstruction dot, int words = 1) {
  dot.k *= words;
  target.dots.push_back(dot);
  if (bit_width(dot.lhs) == bit_width(dot.rhs) && dot.lhs != dot.rhs) target.dots.push_back(dot.mirrored());
}

// One thread's LLVM. Setting its passes up takes about as long as compiling a small kernel, so it is used again.
class Generator {
 public:
  Generator(const Target& target, Effort effort) : passes_(target) {
    const auto level = effort == Effort::Quick ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less;
    std::string features = target.cpu.features;
    if (target.tuning.has_slow_gathers) features += ",+prefer-no-gather,+prefer-no-scatter";
    if (!target.cpu.is_x86()) features += ",+reserve-x18";  // macOS and Windows keep it for themselves.
    machine_.reset(find_backend(target.cpu.triple)
                       .createTargetMachine(triple_argument(target.cpu.triple), target.cpu.name, features, {},
                                            llvm::Reloc::PIC_, llvm::CodeModel::Small, level));
    if (target.cpu.is_x86()) machine_->setFastISel(true);
    context_.setDiscardValueNames(true);
    expect(!machine_->addPassesToEmitFile(passes_, stream_, nullptr, llvm::CodeGenFileType::ObjectFile),
           "LLVM writes objects");
  }

  // Its context keeps every constant that it has seen.
  bool has_grown_large() const { return uses_ > 500; }

  MachineCode generate(const Procedure& procedure, const Target& target, std::vector<std::string>& imports,
                       std::string* listing) {
    ++uses_;
    llvm::Module module("kernel", context_);
    module.setDataLayout(machine_->createDataLayout());
    module.setTargetTriple(triple_argument(target.cpu.triple));
    imports = emit_procedure(module, procedure, target);
    if (!procedure.stack_slots.empty()) {
      llvm::legacy::PassManager registers;
      registers.add(llvm::createSROAPass());
      registers.add(llvm::createEarlyCSEPass());
      registers.run(module);
    }
    if (target.cpu.is_x86()) divide_between_selectors(module);
    if (listing != nullptr) llvm::raw_string_ostream(*listing) << module;
    object_.clear();
    passes_.run(module);
    return link_object(object_);
  }

 private:
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::SmallVector<char, 0> object_;
  llvm::raw_svector_ostream stream_{object_};
  Pipeline passes_;
  int uses_ = 0;
};

class IdleGenerators {
 public:
  std::unique_ptr<Generator> take(const Target& target, Effort effort) {
    {
      const std::lock_guard lock(mutex_);
      if (auto found = idle_.extract({target.cpu.name + target.cpu.features, effort})) return std::move(found.mapped());
    }
    return std::make_unique<Generator>(target, effort);
  }

  void put(const Target& target, Effort effort, std::unique_ptr<Generator> generator) {
    if (generator->has_grown_large()) {
      generator.reset();
      os::trim_heap();  // Its many small blocks leave holes, which would otherwise stay resident.
      return;
    }
    const std::lock_guard lock(mutex_);
    idle_.emplace(std::pair(target.cpu.name + target.cpu.features, effort), std::move(generator));
  }

 private:
  std::mutex mutex_;
  std::multimap<std::pair<std::string, Effort>, std::unique_ptr<Generator>> idle_;
};

IdleGenerators& idle_generators() {
  static auto& generators = *new IdleGenerators;  // Never destroyed: LLVM's own globals may go first.
  return generators;
}

}  // namespace

Target cpu_target(const std::string& name) {
  Target target = {.cpu = named_cpu(name)};
  CpuFeatures& cpu = target.cpu;
  const auto description = describe(cpu.triple, cpu.name, cpu.features);
  const auto has = [&](const char* features) { return description->checkFeatures(features); };
  const auto add_dots = [&](std::span<const DotRow> rows) {
    for (const DotRow& row : rows) {
      if (has(row.features)) add_dot(target, row.dot, row.words);
    }
  };
  if (cpu.triple == kArm) {
    cpu.registers = 32;
    cpu.has_fma = cpu.has_f16_conversions = true;
    add_dots(kArmDots);
    return target;
  }
  if (!has("+sse4.2")) fail(ErrorKind::Unsupported, "the CPU '{}' has no SSE 4.2, which Canter needs", cpu.name);
  target.tuning = std::ranges::find_if(kX86Microarchitectures, has, &Microarchitecture::features)->tuning;
  cpu.has_avx2 = has("+avx2");
  cpu.has_avx512 = has("+avx512f,+avx512bw,+avx512dq,+avx512vl");
  cpu.is_x86_64_v4 = cpu.has_avx512 && has("+bmi2,+lzcnt,+popcnt");
  cpu.has_byte_permutes = has("+avx512vbmi");
  cpu.has_fma = has("+fma");
  cpu.has_f16_conversions = has("+f16c");
  cpu.has_bf16_narrowing = cpu.has_avx512 && has("+avx512bf16");
  cpu.vector_bytes = cpu.has_avx512 ? 64 : (has("+avx") ? 32 : 16);
  cpu.registers = cpu.has_avx512 ? 32 : 16;

  const bool has_integer_vectors = cpu.vector_bytes == 16 || cpu.has_avx2;
  if (has_integer_vectors) target.dots = {kDotI16, kDotU4};
  if (has(cpu.has_avx512 ? "+avx512vnni" : "+avxvnni")) add_dot(target, kDotU8);
  if (cpu.has_avx512 && has("+avx512bf16") && target.tuning.bf16_dot_speedup > 1) add_dot(target, kDotBf16);
  if (has_integer_vectors) add_dots(kAmxDots);
  return target;
}

std::vector<std::string> unknown_llvm_options() {
  std::vector<std::string> names;
  for (const auto& [name, value] : kLlvmOptions) {
    if (!llvm::cl::getRegisteredOptions().contains(name)) names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> enabled_features(const Target& target) {
  const auto cpu = describe(target.cpu.triple, target.cpu.name, target.cpu.features);
  std::vector<std::string> names;
  for (const llvm::SubtargetFeatureKV& feature : cpu->getAllProcessorFeatures()) {
    if (cpu->hasFeature(feature.Value)) names.emplace_back(feature.Key);
  }
  return names;
}

MachineCode generate_with_llvm(const Procedure& procedure, const Target& target, Effort effort,
                               std::vector<std::string>& imports, std::string* listing) {
  // A generator that fails may be in any state, and is not even destroyed.
  Generator* generator = idle_generators().take(target, effort).release();
  MachineCode code = generator->generate(procedure, target, imports, listing);
  idle_generators().put(target, effort, std::unique_ptr<Generator>(generator));
  return code;
}

void prepare_generators(const Procedure& sample, const Target& target, Effort effort, int count) {
  for (int i = 0; i < count; ++i) {
    auto generator = std::make_unique<Generator>(target, effort);
    std::vector<std::string> imports;
    generator->generate(sample, target, imports, nullptr);
    idle_generators().put(target, effort, std::move(generator));
  }
}

}  // namespace canter::cpu
