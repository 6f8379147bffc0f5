#include "runtime/model/bundle.h"

#include "support/error.h"

namespace canter::bundle {
namespace {

std::string callers_ports(const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    if (port.variable != kFromCaller) continue;
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", port.name, port.name.empty() ? "" : ": ",
                        to_string(port.spec));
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
  return fmt::format("{}({}) -> ({})", entry.name, callers_ports(entry.parameters), callers_ports(entry.results));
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
