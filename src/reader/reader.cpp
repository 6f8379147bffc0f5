#include "reader/reader.h"

#include "reader/bytecode/bytecode.h"
#include "reader/text/text.h"

namespace canter {

Module read_module(std::string_view data, std::string_view file_name) {
  return is_bytecode(data) ? read_bytecode(data, file_name) : read_text(data, file_name);
}

}  // namespace canter
