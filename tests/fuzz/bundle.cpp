// An input is a .canter file, or else an index, which gets a container with the right checksums. No code is run.
#include "refusal.h"
#include "runtime/model/container.h"
#include "runtime/model/file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace canter;
  using namespace canter::bundle;
  std::string file(reinterpret_cast<const char*>(data), size);
  if (!file.starts_with(kMagic.substr(0, 2))) {
    static const std::string kData(256, '\1');
    DataLayout layout;
    layout.place(kData);
    write_container(std::exchange(file, {}), layout, [&](std::string_view bytes) { file += bytes; });
  }
  allow_refusal([&] {
    Bundle bundle = read_bundle({std::as_bytes(std::span(file))});
    const size_t variant = choose_variant(bundle, "", runtime::cpu_device().info());
    const Model model(std::move(bundle), variant, [](const RoutineStep&) { return Routine(); }, runtime::cpu_device());
    for (const bundle::Function& function : model.functions()) {
      if (const std::optional<Lengths>& lengths = function.entry().lengths) {
        Ints values;
        for (const Range range : lengths->bucket) values.push_back(range.most);
        const auto choice = function.choose(values);
        for (const auto& slot : choice.bucket->slots()) choice.bucket->sizing()->padding(slot.port, values);
      } else {
        model.find(function.name, std::span(function.parameters, function.parameter_count));
      }
    }
  });
  return 0;
}
