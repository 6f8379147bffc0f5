#include "runtime/model/safetensors.h"

#include "refusal.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace canter;
  allow_refusal([&] {
    const bundle::Safetensors file("input", {std::as_bytes(std::span(data, size))});
    const std::string_view bytes = file.tensor("total.a", {DType::F32, {3}}).text();
    expect(bytes.size() == 12 && std::string(bytes) == bytes, "a tensor lies inside the file");
  });
  return 0;
}
