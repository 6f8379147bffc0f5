#include "compiler/graph/reader/reader.h"

#include <set>

#include "compiler/graph/reader/bytecode/bytecode.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/syntax.h"
#include "compiler/graph/reader/text/text.h"

namespace canter {

Module read_module(std::string_view data, std::string_view file_name) {
  return is_bytecode(data) ? read_bytecode(data, file_name) : read_text(data, file_name);
}

std::vector<std::string> public_functions(const Module& module) {
  std::set<std::string_view> hidden;
  for (const Attribute& item : module_list(module, kPrivateFunctions)) {
    if (const auto* name = item.as<std::string>()) hidden.insert(*name);
  }
  std::vector<std::string> names;
  for (const Function& function : module.functions) {
    if (!hidden.contains(function.name)) names.push_back(function.name);
  }
  return names;
}

Type read_type(std::string_view text) {
  text::Syntax syntax(text);
  Type type = syntax.type();
  if (!syntax.done()) syntax.expected("the end of the type");
  return type;
}

Literal read_elements(std::string_view text, const Type& type) {
  text::Scanner scanner(text);
  std::vector<std::byte> bytes;
  int64_t count = 0;
  for (; !scanner.done(); ++count) {
    if (count > 0) scanner.expect(",");
    text::append_number(scanner, type.dtype, bytes);
  }
  if (count != 1 && count != type.size()) {
    fail(ErrorKind::Invalid, "a {} needs one element or {}, found {}", to_string(type), type.size(), count);
  }
  return {type, std::move(bytes)};
}

}  // namespace canter
