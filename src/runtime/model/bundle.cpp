#include "runtime/model/bundle.h"

#include "support/error.h"

namespace canter::bundle {
namespace {

// A result's formulas are those of one bucket, so they are not shown.
std::string callers_ports(const std::vector<Port>& ports, bool are_results) {
  std::string text;
  for (const Port& port : ports) {
    if (port.variable != kFromCaller) continue;
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", port.name, port.name.empty() ? "" : ": ");
    for (size_t i = 0; i < port.spec.shape.size(); ++i) {
      text += !port.varies(i) ? fmt::format("{}x", port.spec.shape[i])
              : are_results   ? "?x"
                              : "[" + port.sizes[i] + "]x";
    }
    text += info(port.spec.dtype).name;
  }
  return text;
}

}  // namespace

std::string to_string(const TensorSpec& spec) {
  std::string text;
  for (const int64_t size : spec.shape) text += fmt::format("{}x", size);
  return text.append(info(spec.dtype).name);
}

std::string to_string(const Entry& entry) {
  std::string ranges;
  for (const auto& [name, range] : entry.lengths ? entry.lengths->symbols : Symbols()) {
    ranges += fmt::format("{} {}={}..{}", ranges.empty() ? " for" : ",", name, range.least, range.most);
  }
  return fmt::format("{}({}) -> ({}){}", entry.name, callers_ports(entry.parameters, false),
                     callers_ports(entry.results, true), ranges);
}

std::vector<TensorSpec> Entry::parameters_of_code() const {
  std::vector<TensorSpec> specs;
  for (const Port& port : parameters) specs.push_back(port.spec);
  if (lengths) specs.push_back({DType::I32, {std::ssize(lengths->table)}});
  return specs;
}

void check_spec(const TensorSpec& spec) {
  constexpr double kMostElements = 0x1p48;
  if (spec.dtype >= DType::Token || spec.shape.size() > kMostDimensions) {
    fail(ErrorKind::Invalid, "no tensor has dtype {} and rank {}", static_cast<int>(spec.dtype), spec.shape.size());
  }
  double elements = 1;
  for (const int64_t size : spec.shape) {
    if (size < 0) fail(ErrorKind::Invalid, "a tensor cannot have the size {}", size);
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (elements > kMostElements) fail(ErrorKind::Exhausted, "a {} has more than 2^48 elements", to_string(spec));
}

}  // namespace canter::bundle
