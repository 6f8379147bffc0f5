// The common part of the StableHLO dialect's own bytecode. Unlike VHLO's it carries no promise of stability, so it is
// read only inside an envelope, which the JAX plugin makes only for versions of jaxlib that it is tested with.
#include <algorithm>
#include <array>

#include "compiler/graph/reader/bytecode/bytecode.h"
#include "compiler/graph/reader/bytecode/entries.h"
#include "compiler/graph/reader/bytecode/op_forms.h"

namespace canter {
namespace bytecode {
namespace {

// clang-format off
enum class StablehloAttribute : uint8_t {
  ComparisonDirection = 2, ComparisonType = 3, Convolution = 4, Dot = 5, Gather = 7, Precision = 8, Scatter = 11,
};
// clang-format on

// The fields of dimension numbers, in order. Those that end in "s", and the gather's map, are lists.
Attribute dimension_numbers(Cursor& cursor, std::initializer_list<std::string_view> names) {
  Attributes fields;
  for (const std::string_view name : names) {
    const bool is_list = name.ends_with('s') || name.ends_with("map");
    fields.set(name, is_list ? Attribute(signed_list(cursor)) : Attribute(cursor.signed_varint()));
  }
  return fields;
}

}  // namespace

Attribute stablehlo_attribute(Cursor& cursor) {
  using enum StablehloAttribute;
  switch (read_code<StablehloAttribute>(cursor)) {
    case ComparisonDirection: return comparison_direction(cursor);
    case ComparisonType: return comparison_type(cursor);
    case Precision: return precision(cursor);
    case Convolution:
      return dimension_numbers(
          cursor, {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions",
                   "kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions",
                   "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"});
    case Dot:
      return dimension_numbers(cursor, {"lhs_batching_dimensions", "rhs_batching_dimensions",
                                        "lhs_contracting_dimensions", "rhs_contracting_dimensions"});
    case Gather:
      return dimension_numbers(cursor, {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                                        "start_indices_batching_dims", "start_index_map", "index_vector_dim"});
    case Scatter:
      return dimension_numbers(
          cursor, {"update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims",
                   "scatter_dims_to_operand_dims", "index_vector_dim"});
  }
  return {};
}

OpForm unconverted_form(const OpName& name) {
  const std::string full = fmt::format("{}.{}", name.dialect, name.name);
  if (full == "builtin.module") return {OpForm::Role::Module};
  if (full == "func.func") return {OpForm::Role::Function};
  if (full == "func.return" || full == "stablehlo.return") return {OpForm::Role::Return};
  // jaxlib would decompose CHLO's other ops, and a result must not depend on the way by which its program came.
  const bool is_named_in_full = full == "func.call" || full == "chlo.erf" || full == "chlo.top_k";
  if (name.dialect != "stablehlo" && !is_named_in_full) return {};
  const std::optional<Op> op = full == "func.call" ? Op::Call : find_op(is_named_in_full ? full : name.name);
  // These two may have attributes of any kind.
  if (!op || op == Op::CustomCall || op == Op::Composite) return {};
  return {OpForm::Role::Node, *op};
}

}  // namespace bytecode

bool can_read_unconverted(std::string_view data) try {
  using namespace bytecode;
  const Container file = read_container(data);
  const auto is_known_op = [](const OpName& name) { return unconverted_form(name).role != OpForm::Role::Unknown; };
  const auto is_known_attribute = [](const Entry& entry) {
    Cursor cursor(entry.data);
    if (entry.is_text) return false;
    if (entry.dialect == "builtin") return is_known_builtin_attribute(cursor);
    return entry.dialect == "stablehlo" && stablehlo_attribute(cursor).as<std::monostate>() == nullptr && cursor.done();
  };
  if (file.format >= kProperties || !std::ranges::all_of(file.op_names, is_known_op) ||
      !std::ranges::all_of(file.attributes, is_known_attribute))
    return false;
  Module module;
  Entries entries(file, module);
  for (size_t i = 0; i < file.types.size(); ++i) {
    if (is_complex(entries.type(i).dtype)) return false;  // jaxlib expands some of their functions.
  }
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace canter
