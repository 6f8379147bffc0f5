#include "runtime/model/check.h"

#include <algorithm>
#include <bit>
#include <set>

#include "runtime/model/probe.h"
#include "support/error.h"

namespace canter::bundle {
namespace {

constexpr uint64_t kMostBytes = uint64_t{1} << 56;
constexpr uint32_t kLargestAlignment = 4096;

void require(bool holds, const char* fault) {
  if (!holds) fail(ErrorKind::Invalid, "{}", fault);
}

void check_ports(const std::vector<Port>& ports, const std::vector<Variable>& variables) {
  for (const Port& port : ports) {
    check_spec(port.spec);
    if (!port.sizes.empty() || !port.factors.empty()) {
      check_spec({port.spec.dtype, port.extents});
      require(port.variable == kFromCaller && port.sizes.size() == port.spec.shape.size() && !port.factors.empty() &&
                  port.factors.size() == port.extents.size() && product(port.extents) == product(port.spec.shape),
              "a tensor's run-time sizes are malformed");
    }
    if (port.variable == kFromCaller) continue;
    require(port.variable >= 0 && port.variable < std::ssize(variables), "a function uses a variable that is missing");
    const TensorSpec& spec = variables[port.variable].spec;
    require(port.spec.dtype == spec.dtype && port.spec.shape == spec.shape, "a function mistakes a variable's type");
  }
}

void check_entry(const Entry& entry, const std::vector<Variable>& variables) {
  check_ports(entry.parameters, variables);
  check_ports(entry.results, variables);
  require(entry.result_aliases.size() == entry.results.size(), "a function's aliases do not match its results");
  for (size_t i = 0; i < entry.results.size(); ++i) {
    const Port& result = entry.results[i];
    const int alias = entry.result_aliases[i];
    if (result.variable != kFromCaller) {
      require(alias >= 0 && variables[result.variable].is_mutable, "a function writes a variable that it may not");
    }
    if (alias == -1) continue;
    require(alias >= 0 && alias < std::ssize(entry.parameters) && entry.parameters[alias].variable == result.variable &&
                buffer_bytes(entry.parameters[alias].spec) == buffer_bytes(result.spec),
            "a result is an alias of a parameter that does not match it");
  }
}

// The buckets of a function are called alike.
void check_bucket(const Entry& entry, const Entry* before) {
  const auto is_fixed = [](const Port& port) { return port.sizes.empty(); };
  if (!entry.lengths) {
    require(std::ranges::all_of(entry.parameters, is_fixed) && std::ranges::all_of(entry.results, is_fixed),
            "a function has sizes that vary, but no lengths");
    return;
  }
  require(entry.lengths->bucket.size() == entry.lengths->symbols.size(), "a bucket does not match its lengths");
  require(entry.lengths->is_first || (before != nullptr && before->lengths && to_string(*before) == to_string(entry) &&
                                      before->lengths->symbols.size() == entry.lengths->symbols.size()),
          "a bucket does not match its function");
}

bool is_inside(const schema::Address& address, const Entry& entry, const Code& code) {
  const auto in_port = [&](const std::vector<Port>& ports) {
    return address.index < ports.size() && address.offset <= buffer_bytes(ports[address.index].spec);
  };
  switch (address.space) {
    case schema::Space::Argument:
      if (!entry.lengths || address.index != entry.parameters.size()) return in_port(entry.parameters);
      return address.offset <= entry.lengths->table.size() * sizeof(int32_t);
    case schema::Space::Result: return in_port(entry.results);
    case schema::Space::Arena: return address.offset <= code.program.arena_bytes;
    case schema::Space::Constant:
      return address.index < code.constants.size() && address.offset <= code.constants[address.index].bytes.size();
    case schema::Space::Code: return address.index < code.program.pieces.size();
    case schema::Space::Import: return address.index < code.program.imports.size();
    case schema::Space::Interrupt: return true;
    case schema::Space::Prepared:
      return address.index < code.program.preparations.size() &&
             address.offset <= code.program.preparations[address.index].bytes;
  }
  return false;
}

void check_steps(const std::vector<schema::Step>& steps, const Entry& entry, const Code& code) {
  for (const schema::Step& step : steps) {
    require(is_well_formed(step, code.program), "a step is malformed");
    for (const schema::Address& address : step.addresses)
      require(is_inside(address, entry, code), "a step has a bad address");
    std::ranges::for_each(step.specs, check_spec);
    for (const schema::Body& body : step.bodies) check_steps(body.steps, entry, code);
  }
}

void check_preparation(const schema::Preparation& preparation, const Entry& entry, const Code& code,
                       const std::vector<Variable>& variables) {
  require(preparation.bytes <= kMostBytes, "a function asks for too much memory");
  check_steps({preparation.step}, entry, code);
  for (const schema::Address& address : preparation.step.addresses) {
    if (address.space != schema::Space::Argument) continue;
    const int variable =
        address.index < entry.parameters.size() ? entry.parameters[address.index].variable : kFromCaller;
    require(variable != kFromCaller && !variables[variable].is_mutable, "a preparation reads what may change");
  }
}

void check_code(const Code& code, const Entry& entry, const std::vector<Variable>& variables) {
  const schema::Code& program = code.program;
  require(std::max(program.arena_bytes, program.scratch_bytes) <= kMostBytes, "a function asks for too much memory");
  for (const schema::MachineCode& piece : program.pieces) {
    require(piece.entry < piece.image.size() && std::has_single_bit(piece.alignment) &&
                piece.alignment <= kLargestAlignment,
            "a piece of machine code is malformed");
  }
  check_steps(program.steps, entry, code);
  for (const schema::Preparation& it : program.preparations) check_preparation(it, entry, code, variables);
}

}  // namespace

void check_interface(const Bundle& bundle) {
  std::set<std::string_view> names;
  for (const Variable& variable : bundle.variables) {
    check_spec(variable.spec);
    require(names.insert(variable.name).second, "two variables have one name");
    require(!variable.initial || variable.initial->bytes.size() == buffer_bytes(variable.spec),
            "a variable's value has the wrong size");
  }
  const Entry* before = nullptr;
  for (const Entry& entry : bundle.entries) {
    check_entry(entry, bundle.variables);
    check_bucket(entry, std::exchange(before, &entry));
  }
}

void check_variant(const Bundle& bundle, const Variant& variant) {
  require(variant.code.size() == bundle.entries.size(), "a variant does not have code for each function");
  for (size_t i = 0; i < variant.code.size(); ++i) check_code(variant.code[i], bundle.entries[i], bundle.variables);
  if (variant.probe) check_code(*variant.probe, {.results = {{.spec = verdict_spec()}}, .result_aliases = {-1}}, {});
}

}  // namespace canter::bundle
