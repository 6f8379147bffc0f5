#include <algorithm>
#include <cstdio>
#include <deque>

#include "api/cli/commands.h"
#include "api/cli/loaded_call.h"
#include "compiler/graph/reader/npy.h"
#include "support/os/output_file.h"
#include "support/reproducer.h"

namespace canter::cli {
namespace {

constexpr int64_t kMostPrinted = 1000;  // A larger tensor shows only the ends of each dimension.
constexpr int64_t kEdge = 3;

void print_elements(const Literal& value, size_t dimension, int64_t index, std::string& out) {
  const Ints& shape = value.type().shape;
  if (dimension == shape.size()) {
    out += element_to_string(value, index);
    return;
  }
  const std::string separator = dimension + 1 == shape.size() ? ", " : ",\n" + std::string(dimension + 1, ' ');
  const int64_t length = shape[dimension];
  out += '[';
  for (int64_t i = 0; i < length; ++i) {
    if (i > 0) out += separator;
    if (i == kEdge && length > 2 * kEdge && value.type().size() > kMostPrinted) {
      out += "..." + separator;
      i = length - kEdge;
    }
    print_elements(value, dimension + 1, index * length + i, out);
  }
  out += ']';
}

void print(const Literal& value) {
  std::string out = to_string(value.type()) + "\n";
  if (value.type().size() == 0) {
    out += "[]";
  } else {
    print_elements(value, 0, 0, out);
  }
  std::puts(out.c_str());
}

// Every file is written before any is replaced, so that an error leaves them all as they were.
void save(const std::vector<Literal>& results, const std::vector<std::string>& paths) {
  std::deque<OutputFile> files;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string contents = write_npy(results[i]);
    if (paths[i] == "-") {
      std::fwrite(contents.data(), 1, contents.size(), stdout);
    } else {
      files.emplace_back(paths[i]).write(contents);
    }
  }
  for (OutputFile& file : files) file.commit(OutputFile::Durability::Memory);
}

void check_outputs(const RunOptions& options, std::string_view function, const std::vector<Type>& results) {
  const size_t tensors = std::ranges::count_if(results, [](const Type& type) { return type.dtype != DType::Token; });
  if (options.outputs.empty() || options.outputs.size() == tensors) return;
  fail(ErrorKind::Invalid, "{} returns {}, so it needs {} --output, found {}", function, to_string(results), tensors,
       options.outputs.size());
}

std::vector<Literal> run_compiled(const RunOptions& options) {
  if (options.evaluator) fail(ErrorKind::Invalid, "--evaluator needs StableHLO, which a compiled file does not keep");
  LoadedCall call(options.program, false);
  check_outputs(options, "the function", call.result_types());
  call.run(trace_observer());
  return call.results();
}

std::vector<Literal> run_source(const RunOptions& options) {
  const Source source = read_source(options.program.file);
  std::vector<Literal> results;
  with_reproducer(source.data, [&] {
    Invocation invocation = bind_inputs(read_function(source, options.program.function), options.program.inputs);
    check_outputs(options, "@" + invocation.function().name, types_of(invocation.function().body.results));
    results = execute(std::move(invocation), options.evaluator, runtime::open_device(options.program.device));
  });
  return results;
}

}  // namespace

int run(const RunOptions& options) {
  std::vector<Literal> results = is_compiled_file(options.program.file) ? run_compiled(options) : run_source(options);
  std::erase_if(results, [](const Literal& value) { return value.type().dtype == DType::Token; });
  if (options.outputs.empty()) {
    std::ranges::for_each(results, print);
  } else {
    save(results, options.outputs);
  }
  return 0;
}

}  // namespace canter::cli
