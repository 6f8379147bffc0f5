#include "compiler/graph/reader/bytecode/bytecode.h"

#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  canter::read_and_lower(data, size, canter::read_bytecode);
  return 0;
}
