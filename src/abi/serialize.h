// Programs as bytes, for caches and files.
#pragma once

#include <string>
#include <string_view>

#include "abi/program.h"

namespace canter {

// The program, with a format version and a checksum.
std::string serialize(const Program& program);

// Throws an Invalid error if the bytes are damaged, cut short or of another format version. The checksum guards against
// accidents only: a program is machine code, and must come from a source that is trusted.
Program deserialize(std::string_view bytes);

}  // namespace canter
