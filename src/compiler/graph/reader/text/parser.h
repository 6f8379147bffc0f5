// Modules, functions, regions and ops in MLIR text.
#pragma once

#include "compiler/graph/reader/shape_ops.h"
#include "compiler/graph/reader/text/syntax.h"

namespace canter::text {

class Parser : public Syntax {
 public:
  Parser(std::string_view text, std::string_view file_name, Module& module)
      : Syntax(text), file_name_(file_name), module_(module) {}

  void read_file();
  // Moves each op from its place in the text to the one in its loc(...).
  void use_source_locations();
  // The scanner's place.
  SourceLocation here();

 private:
  struct Parameter {
    std::string_view name;
    Type type;
  };
  using Parameters = std::vector<Parameter>;

  using ResultNames = std::vector<std::pair<std::string_view, int64_t>>;  // Each with how many results it stands for.

  // parser.cpp
  void module_item();
  void module_body();
  bool accept_visibility();  // Whether it is public.
  void pretty_function();
  void generic_function();
  void add_function(Function function, const std::vector<Type>& results, bool is_public);
  Region region(Parameters parameters = {});
  void op(Region& region, bool& returned);
  void generic_op(Node& node);
  void optional_properties(Attributes& into);  // "<{name = value}>"
  void define(std::string_view name, Values values);
  void define_results(const Node& node, const ResultNames& names, const Values& results);
  Value operand();
  void operand_list(Node& node);  // "(%a, %b)"
  Parameter parameter();
  Parameters parameter_list();   // "(%a: type, %b: type)"
  void region_list(Node& node);  // "({...}, {...})"
  void function_type(Node& node);
  void check_operand_types(const Node& node, const std::vector<Type>& declared);

  // pretty.cpp
  void pretty_op(Node& node);
  void pretty_items(Node& node, std::string_view close);
  void keyword_value(Node& node, std::string_view keyword);
  void slice_ranges(Node& node);
  void pretty_types(Node& node);
  void pretty_constant(Node& node);
  void pretty_check(Node& node);
  void pretty_return(Node& node);
  void pretty_reduce(Node& node);
  void pretty_while(Node& node);
  void pretty_scan(Node& node);
  void pretty_computation(Node& node);
  void optional_dictionary(Attributes& into);

  // shape_ops.cpp
  static constexpr std::string_view kAssuming = "shape.assuming";
  Values shape_op(Region& into, std::string_view name, bool generic, const SourceLocation* location);
  Values assuming(Region& into, bool generic);
  void generic_shape_op(ShapeOp& op);
  void pretty_shape_op(ShapeOp& op);
  Type scalar_or_tensor_type();
  std::vector<Type> scalar_or_tensor_types();

  // ml_program.cpp
  void pretty_global();
  void pretty_global_use(Node& node);

  std::string_view file_name_;
  Module& module_;
  std::unordered_map<std::string_view, Values> values_;
  std::vector<std::string_view> names_;  // The keys of `values_`, innermost region last.
  std::vector<std::pair<Node*, size_t>> source_locations_;
  size_t counted_ = 0;  // Lines are counted up to here.
  size_t line_start_ = 0;
  int line_ = 1;
};

}  // namespace canter::text
