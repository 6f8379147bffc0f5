#include "runtime/model/host_cpu.h"

#include <algorithm>
#include <array>
#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "support/os/machine.h"

namespace canter::bundle {
namespace {

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };
// The registers that the system must save, as bits of XCR0.
constexpr uint32_t kYmm = 0x6, kZmm = 0xE6, kTiles = 3U << 17, kExtendedRegisters = 1U << 19;
constexpr uint32_t kAmd = 0x80000001;

struct X86Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Register word;
  int bit;
  uint32_t state = 0;
};

// clang-format off
constexpr X86Feature kX86Features[] = {
    {"sse3", 1, 0, kEcx, 0}, {"ssse3", 1, 0, kEcx, 9}, {"sse4.1", 1, 0, kEcx, 19}, {"sse4.2", 1, 0, kEcx, 20},
    {"popcnt", 1, 0, kEcx, 23}, {"movbe", 1, 0, kEcx, 22}, {"avx", 1, 0, kEcx, 28, kYmm},
    {"fma", 1, 0, kEcx, 12, kYmm}, {"f16c", 1, 0, kEcx, 29, kYmm},
    {"bmi", 7, 0, kEbx, 3}, {"bmi2", 7, 0, kEbx, 8}, {"avx2", 7, 0, kEbx, 5, kYmm}, {"gfni", 7, 0, kEcx, 8},
    {"avx512f", 7, 0, kEbx, 16, kZmm}, {"avx512dq", 7, 0, kEbx, 17, kZmm}, {"avx512ifma", 7, 0, kEbx, 21, kZmm},
    {"avx512cd", 7, 0, kEbx, 28, kZmm}, {"avx512bw", 7, 0, kEbx, 30, kZmm}, {"avx512vl", 7, 0, kEbx, 31, kZmm},
    {"avx512vbmi", 7, 0, kEcx, 1, kZmm}, {"avx512vbmi2", 7, 0, kEcx, 6, kZmm}, {"avx512vnni", 7, 0, kEcx, 11, kZmm},
    {"avx512bitalg", 7, 0, kEcx, 12, kZmm}, {"avx512vpopcntdq", 7, 0, kEcx, 14, kZmm},
    {"avx512fp16", 7, 0, kEdx, 23, kZmm}, {"avx512bf16", 7, 1, kEax, 5, kZmm},
    {"avxvnni", 7, 1, kEax, 4, kYmm}, {"avxifma", 7, 1, kEax, 23, kYmm}, {"avxvnniint8", 7, 1, kEdx, 4, kYmm},
    {"avxneconvert", 7, 1, kEdx, 5, kYmm}, {"avxvnniint16", 7, 1, kEdx, 10, kYmm},
    {"amx-bf16", 7, 0, kEdx, 22, kTiles}, {"amx-tile", 7, 0, kEdx, 24, kTiles}, {"amx-int8", 7, 0, kEdx, 25, kTiles},
    {"egpr", 7, 1, kEdx, 21, kExtendedRegisters},  // APX, which no CPU has without AVX10.2.
    {"lzcnt", kAmd, 0, kEcx, 5}, {"sse4a", kAmd, 0, kEcx, 6}, {"xop", kAmd, 0, kEcx, 11, kYmm},
    {"fma4", kAmd, 0, kEcx, 16, kYmm}, {"tbm", kAmd, 0, kEcx, 21},
};

struct ArmFeature {
  std::string_view name;
  int bit;  // For has_arm_capability().
};

constexpr ArmFeature kArmFeatures[] = {
    {"neon", 1}, {"fullfp16", 10}, {"rdm", 12}, {"complxnum", 14}, {"sha3", 17}, {"dotprod", 20}, {"sve", 22},
    {"fp16fml", 23}, {"sve2", 64 + 1}, {"fptoint", 64 + 8}, {"i8mm", 64 + 13}, {"bf16", 64 + 14}, {"cssc", 64 + 34},
    {"mops", 64 + 43},
};
// clang-format on

#ifdef __x86_64__
bool has(const X86Feature& feature) {
  std::array<unsigned, 4> words{};
  if (__get_cpuid_count(feature.leaf, feature.subleaf, words.data(), &words[1], &words[2], &words[3]) == 0)
    return false;
  if ((words[feature.word] >> feature.bit & 1) == 0) return false;
  if (feature.state == 0) return true;
  constexpr X86Feature kSavesState = {"osxsave", 1, 0, kEcx, 27};
  static const bool can_ask = has(kSavesState);
  uint32_t saved = 0;
  if (can_ask) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & feature.state) == feature.state;
}
constexpr auto& kHostFeatures = kX86Features;
#else
bool has(const ArmFeature& feature) { return os::has_arm_capability(feature.bit); }
constexpr auto& kHostFeatures = kArmFeatures;
#endif

}  // namespace

bool is_used_by_code(std::string_view target, std::string_view feature) {
  return target == kX86 ? std::ranges::count(kX86Features, feature, &X86Feature::name) > 0
                        : std::ranges::count(kArmFeatures, feature, &ArmFeature::name) > 0;
}

const std::vector<std::string>& host_features() {
  static const auto& features = *[] {
    auto* found = new std::vector<std::string>;
    for (const auto& feature : kHostFeatures) {
      if (has(feature)) found->emplace_back(feature.name);
    }
    return found;
  }();
  return features;
}

}  // namespace canter::bundle
