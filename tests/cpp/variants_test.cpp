// Which of a file's variants a GPU takes.
#include <gtest/gtest.h>

#include <filesystem>

#include "api/export/bundler.h"
#include "api/probe/probe.h"
#include "compiler/target/gpus.h"
#include "runtime/model/file.h"
#include "runtime/routines/registry.h"
#include "testing/run.h"

namespace canter::bundle {
namespace {

Bundle compile_product(std::string_view type, const std::string& path) {
  const std::string source = fmt::format(R"(!t = tensor<64x64x{}>
    func.func @main(%a: !t) -> !t {{
      %0 = stablehlo.dot %a, %a : (!t, !t) -> !t
      return %0 : !t
    }})",
                                         type);
  return bundler::bundle_module(source, "test",
                                {.gpus = {"arc", "rdna3", "nvidia"}, .output = path, .targets = {"vulkan"}});
}

std::string chosen(const Bundle& bundle, const GpuFeatures& features) {
  return bundle.variants[choose_variant(bundle, "", {.gpu = features})].name;
}

TEST(Variants, AGpuTakesItsOwnOrOneWithItsMatricesOrThePortableOne) {
  const Bundle halves = compile_product("f16", "unwritten");
  EXPECT_EQ(chosen(halves, described_gpu("nvidia")), "nvidia");
  EXPECT_EQ(chosen(halves, described_gpu("arc")), "arc");
  EXPECT_EQ(chosen(halves, described_gpu("xe2")), "vulkan");
  GpuFeatures unknown = described_gpu("nvidia");
  unknown.family.clear();
  EXPECT_TRUE(uses_matrices(halves.variants[choose_variant(halves, "", {.gpu = unknown})]));
  unknown.subgroup_size = 64;
  EXPECT_EQ(chosen(halves, unknown), "vulkan");
}

TEST(Variants, OnlyThoseWithMatricesHaveAProbe) {
  for (const std::string_view type : {"f16", "f32"}) {
    for (const Variant& variant : compile_product(type, "unwritten").variants)
      EXPECT_EQ(variant.probe.has_value(), type == "f16" && (variant.name == "rdna3" || variant.name == "nvidia"));
  }
}

TEST(Variants, TheProbePassesOnEachGpu) {
  for (const GpuFeatures& features : gpus_to_interpret()) {
    if (!features.has_matrices()) continue;
    const Program probe = compile_probe(features);
    int32_t verdict = 0;
    interpreter::run(probe, std::array<void*, 1>{&verdict}, {features});
    EXPECT_EQ(verdict, 1) << features.family;
    EXPECT_NE(probe.target.find("cooperativeMatrixInt8"), std::string::npos);
  }
}

// It claims to be another GPU, and hands its work to the real one.
class Pretender final : public runtime::Device {
 public:
  explicit Pretender(const GpuFeatures& features) : Device({.model = "a pretender", .gpu = features}) {}

  runtime::DeviceStatistics statistics() override { return real_.statistics(); }
  std::shared_ptr<runtime::Buffer> allocate(size_t bytes) override { return real_.allocate(bytes); }
  void upload(runtime::Handle to, const void* from, size_t bytes) override { real_.upload(to, from, bytes); }
  void download(runtime::Handle from, void* to, size_t bytes) override { real_.download(from, to, bytes); }
  void copy(runtime::Handle to, runtime::Handle from, size_t bytes) override { real_.copy(to, from, bytes); }

  std::unique_ptr<runtime::Executable> load(Program program, const RoutineResolver& resolver,
                                            const runtime::ExternalConstants& constants) override {
    const bool is_probe = program.parameters.empty();
    if (is_probe) fail(ErrorKind::Unsupported, "the driver rejected it");
    loaded = program.code.at(0)->image;
    return real_.load(std::move(program), resolver, constants);
  }

  Bytes loaded;

 private:
  runtime::Device& real_ = runtime::open_device("vulkan");
};

TEST(Variants, AFailedProbeLeavesThePortableOne) {
  const std::string path = testing::TempDir() + "variants.canter";
  const Bundle bundle = compile_product("f16", path);
  write_bundle(bundle, path);
  Pretender device(described_gpu("nvidia"));
  testing::internal::CaptureStderr();
  load_model(path, "", prepare_routine, device);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("not using the cooperative matrices of a pretender"),
            std::string::npos);
  EXPECT_TRUE(device.loaded == schema::to_program(bundle.variants[0].code[0].program).code.at(0)->image);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace canter::bundle
