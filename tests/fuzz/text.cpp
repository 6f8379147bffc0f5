#include "reader/text/text.h"

#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  canter::read_and_lower(data, size, canter::read_text);
  return 0;
}
