#include "compiler/graph/reader/npy.h"

#include "refusal.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace canter;
  const auto raw_type = static_cast<DType>(size % static_cast<size_t>(DType::Token));
  std::optional<Literal> value;
  allow_refusal([&] { value = read_npy({reinterpret_cast<const char*>(data), size}, raw_type); });
  if (value) expect(read_npy(write_npy(*value), raw_type) == *value, "what we write reads back the same");
  return 0;
}
