#include "reader/reader.h"

#include "reader/bytecode/bytecode.h"

namespace canter {

Module read_module(std::string_view data, std::string_view file_name) {
  if (!is_bytecode(data)) fail(ErrorKind::Invalid, "{}: this is not MLIR bytecode", file_name);
  return read_bytecode(data, file_name);
}

}  // namespace canter
