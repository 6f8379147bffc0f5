#include "compiler/graph/reader/bytecode/bytecode.h"

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/reader/bytecode/entries.h"
#include "compiler/graph/reader/bytecode/op_forms.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/globals.h"

namespace canter {
namespace bytecode {
namespace {

using Role = OpForm::Role;

// The parts that an op may have.
enum Part : uint8_t {
  kAttributes = 1,
  kResults = 2,
  kOperands = 4,
  kSuccessors = 8,
  kRegions = 16,
  kUseOrders = 32,
  kPropertyIndex = 64,
};

[[noreturn]] void damaged(const char* what) { fail(ErrorKind::Invalid, "the bytecode is damaged: {}", what); }

// The order of each value's uses means nothing to us.
void skip_use_orders(Cursor& cursor, size_t values) {
  for (uint64_t n = values > 1 ? cursor.count() : 1; n > 0; --n) {
    if (values > 1) cursor.varint();
    for (uint64_t uses = cursor.flagged().value; uses > 0; --uses) cursor.varint();
  }
}

class Reader {
 public:
  Reader(const Container& file, Module& module) : file_(file), module_(module), entries_(file, module) {
    for (const OpName& name : file.op_names)
      forms_.push_back(file.is_unconverted ? unconverted_form(name) : form_of(name));
  }

  void read() {
    Cursor cursor(file_.ops);
    Scope scope;
    read_block(cursor, scope, 0, nullptr);
  }

 private:
  // The values that an op may use, by number. A region reserves numbers for its own when it starts.
  using Scope = Values;

  // `region` is null for a block of a module, which holds no values.
  void read_block(Cursor& cursor, Scope& scope, size_t next_value, Region* region) {
    const auto [ops, has_parameters] = cursor.flagged();
    if (has_parameters) {
      if (region == nullptr) damaged("a module has parameters");
      read_parameters(cursor, *region);
      for (Value parameter : region->parameters) lookup(scope, next_value++, "value") = parameter;
    }
    bool returned = false;
    for (uint64_t n = 0; n < ops; ++n) {
      if (returned) damaged("an op follows a return");
      const uint64_t name = cursor.varint();
      const OpForm& form = lookup(forms_, name, "op name");
      Node* node = read_op(cursor, scope, form, file_.op_names[name]);
      if ((region != nullptr) != (form.role == Role::Node || form.role == Role::Return))
        damaged("an op is out of place");
      if (form.role == Role::Node) {
        if (!form.global_op.empty()) resolve_global_op(form.global_op, node->attributes);
        normalize_attributes(*node);
        region->nodes.push_back(node);
        for (int i = 0; i < std::ssize(node->types); ++i) lookup(scope, next_value++, "value") = node->result(i);
      } else if (form.role == Role::Return) {
        region->results = std::move(node->operands);
        returned = true;
      } else if (form.role == Role::Function) {
        if (!node->regions.empty()) add_function(module_, function_from(*node), is_public(*node));
      } else if (form.role == Role::Mesh) {
        append_to_module_list(module_, kMeshes, std::move(node->attributes));
      } else if (form.role == Role::Global) {
        add_global(module_, std::move(node->attributes));
      } else if (form.role == Role::Module) {
        add_module_attributes(module_, std::move(node->attributes));
      }
    }
    if (region != nullptr && !returned) damaged("a region does not end in a return");
  }

  void read_parameters(Cursor& cursor, Region& region) {
    for (uint64_t n = cursor.count(); n > 0; --n) {
      const auto [type, has_location] =
          file_.format >= kOptionalLocations ? cursor.flagged() : Cursor::Flagged{cursor.varint(), true};
      Builder(module_, region, has_location ? entries_.location(cursor.varint()) : nullptr)
          .parameter(entries_.type(type));
    }
    if (file_.format >= kUseListOrders && cursor.byte() != 0) skip_use_orders(cursor, region.parameters.size());
  }

  Node* read_op(Cursor& cursor, Scope& scope, const OpForm& form, const OpName& name) {
    const uint8_t parts = cursor.byte();
    Node* node = module_.new_node(form.op);
    node->location = entries_.location(cursor.varint());
    if (form.role == Role::Unknown) refuse(name, node->location);
    if ((parts & kAttributes) != 0) {
      const auto* attributes = entries_.attribute(cursor.varint()).as<Attributes>();
      if (attributes == nullptr) damaged("an op's attributes are not a dictionary");
      node->attributes = *attributes;
    }
    if ((parts & kPropertyIndex) != 0) {
      read_properties(Cursor(lookup(file_.properties, cursor.varint(), "property list")), form, node->attributes);
    }
    if ((parts & kResults) != 0) {
      for (uint64_t n = cursor.count(); n > 0; --n) node->types.push_back(entries_.type(cursor.varint()));
    }
    if ((parts & kOperands) != 0) {
      node->operands.resize(cursor.count());
      for (Value& operand : node->operands) {
        operand = lookup(scope, cursor.varint(), "value");
        if (!operand) damaged("a value is used before it is defined");
      }
    }
    if ((parts & kSuccessors) != 0) damaged("an op branches to another block");
    if ((parts & kUseOrders) != 0) skip_use_orders(cursor, node->types.size());
    if ((parts & kRegions) != 0) read_regions(cursor, scope, form, *node);
    return node;
  }

  [[noreturn]] static void refuse(const OpName& name, const SourceLocation* location) {
    const bool portable = name.dialect == "vhlo" || name.dialect == "sdy";
    fail(ErrorKind::Unsupported, "{}{}.{}: {}", location != nullptr ? to_string(location) + ": " : "", name.dialect,
         name.name,
         portable
             ? "Canter does not know this op"
             : "only portable bytecode is stable; serialise the module as a portable artifact, or print it as text");
  }

  void read_properties(Cursor cursor, const OpForm& form, Attributes& attributes) {
    if (form.role == Role::Module) {
      if (const auto [index, named] = cursor.flagged(); named) attributes.set("sym_name", entries_.attribute(index));
    }
    attributes.entries().reserve(attributes.entries().size() + form.properties.size());
    for (std::string_view name : form.properties) {
      const bool optional = name.ends_with('?');
      const auto [index, present] = optional ? cursor.flagged() : Cursor::Flagged{cursor.varint(), true};
      if (present) attributes.set(name.substr(0, name.size() - (optional ? 1 : 0)), entries_.attribute(index));
    }
  }

  void read_regions(Cursor& outer, Scope& outer_scope, const OpForm& form, Node& node) {
    const Nesting nesting(depth_);
    const auto [count, isolated] = outer.flagged();
    const bool has_section = isolated && file_.format >= kNestedSections;
    Cursor section(has_section ? read_section(outer).data : "");
    Cursor& cursor = has_section ? section : outer;
    Scope own_scope;
    Scope& scope = isolated || form.role != Role::Node ? own_scope : outer_scope;
    for (uint64_t n = 0; n < count; ++n) {
      const uint64_t blocks = cursor.varint();
      if (blocks == 0 && form.role != Role::Node) continue;
      if (blocks != 1) fail(ErrorKind::Invalid, "a region must have one block, found {}", blocks);
      const size_t first_value = scope.size();
      scope.resize(first_value + cursor.count());
      read_block(cursor, scope, first_value, form.role == Role::Module ? nullptr : &node.regions.emplace_back());
      scope.resize(first_value);
    }
  }

  const Container& file_;
  Module& module_;
  Entries entries_;
  std::vector<OpForm> forms_;
  int depth_ = 0;
};

Module read(std::string_view data, bool is_unconverted) {
  Container file = read_container(data);
  file.is_unconverted = is_unconverted;
  Module module;
  Reader(file, module).read();
  verify(module);
  return module;
}

// Null unless the module is an envelope.
const std::string* contents_of(const Module& module) {
  if (module.functions.size() != 1 || module.functions[0].body.nodes.size() != 1) return nullptr;
  const Node& call = *module.functions[0].body.nodes[0];
  if (call.op != Op::CustomCall || call.attributes.text("call_target_name") != "canter.envelope") return nullptr;
  const Attribute* config = call.attributes.find("backend_config");
  const std::string* contents = config != nullptr ? config->as<std::string>() : nullptr;
  if (contents == nullptr || !can_read_unconverted(*contents)) damaged("an envelope holds no module that Canter reads");
  return contents;
}

}  // namespace
}  // namespace bytecode

bool is_bytecode(std::string_view data) { return data.starts_with(bytecode::kMagic); }

Module read_bytecode(std::string_view data, std::string_view file_name) {
  try {
    Module module = bytecode::read(data, /*is_unconverted=*/false);
    if (const std::string* contents = bytecode::contents_of(module))
      return bytecode::read(*contents, /*is_unconverted=*/true);
    return module;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", file_name, error.what());
  }
}

std::string without_envelope(std::string_view data) {
  if (!is_bytecode(data)) return std::string(data);
  const Module module = bytecode::read(data, /*is_unconverted=*/false);
  const std::string* contents = bytecode::contents_of(module);
  return contents != nullptr ? *contents : std::string(data);
}

}  // namespace canter
