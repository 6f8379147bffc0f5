#include "api/cli/expectation.h"

#include <cmath>

namespace canter::cli {
namespace {

constexpr int64_t kMostShown = 4;

// The number of floats from one to the other. Infinities and NaNs are close only to themselves.
uint64_t ulp_distance(DType dtype, uint64_t a, uint64_t b) {
  const double x = decode_float(dtype, a);
  const double y = decode_float(dtype, b);
  if (a == b || (std::isnan(x) && std::isnan(y))) return 0;
  if (!std::isfinite(x) || !std::isfinite(y)) return UINT64_MAX;
  a = encode_float(dtype, std::fabs(x));
  b = encode_float(dtype, std::fabs(y));
  return std::signbit(x) != std::signbit(y) ? a + b : std::max(a, b) - std::min(a, b);
}

struct Tolerance {
  bool in_ulps = false;
  uint64_t fewest_ulps = 0;
  uint64_t most_ulps = 0;
  double absolute = 0;
};

// The ops and the custom calls of the same names have different defaults.
Tolerance tolerance_of(const Node& check) {
  const Attributes& attributes = check.attributes;
  const std::string& name = attributes.text("call_target_name");
  const bool is_op = attributes.flag("is_check_op");
  const auto ulps = [&](const char* bound, uint64_t fallback) -> uint64_t {
    return attributes.find(bound) != nullptr ? attributes.integer(bound) : fallback;
  };
  if (name == "check.expect_close")
    return {true, ulps("min_ulp_difference", 0), ulps("max_ulp_difference", is_op ? 1 : 3)};
  if (name == "check.expect_eq" || name == "check.expect_eq_const") return {};
  if (name == "check.eq") return {.absolute = 1e-4};
  if (name != "check.expect_almost_eq" && name != "check.expect_almost_eq_const") {
    fail(ErrorKind::Unsupported, "{}: {}: Canter does not know this check", to_string(check.location), name);
  }
  return {.absolute = attributes.find("tolerance") != nullptr ? attributes.real("tolerance") : is_op ? 1e-4 : 1e-3};
}

// Each element's parts, as real numbers in a row.
Literal parts_of(const Literal& value) {
  const Type& type = value.type();
  return value.dense().with_type(Type(part_type(type.dtype), {type.size() * (is_complex(type.dtype) ? 2 : 1)}));
}

bool matches(const Tolerance& tolerance, const Literal& a, const Literal& b, int64_t first, int64_t parts) {
  const DType dtype = a.type().dtype;
  if (!is_float(dtype)) return a.bits(first) == b.bits(first);
  uint64_t ulps = 0;
  bool near = true;
  for (int64_t i = first; i < first + parts; ++i) {
    const uint64_t distance = ulp_distance(dtype, a.bits(i), b.bits(i));
    ulps = std::max(ulps, distance);
    near = near && (distance == 0 || std::fabs(a.real(i) - b.real(i)) <= tolerance.absolute);
  }
  return tolerance.in_ulps ? ulps >= tolerance.fewest_ulps && ulps <= tolerance.most_ulps : near;
}

}  // namespace

bool is_check(const Node& node) {
  return node.op == Op::CustomCall && node.attributes.text("call_target_name").starts_with("check.");
}

void require_match(const Node& check, const Literal& actual, const Literal& expected) {
  const Type& type = actual.type();
  const std::string place = fmt::format("{}: {}", to_string(check.location), check.attributes.text("call_target_name"));
  if (type.dtype != expected.type().dtype || type.shape != expected.type().shape) {
    fail(ErrorKind::Invalid, "{}: it compares a {} with a {}", place, to_string(type), to_string(expected.type()));
  }
  const Tolerance tolerance = tolerance_of(check);
  const Literal a = parts_of(actual);
  const Literal b = parts_of(expected);
  const int64_t parts = is_complex(type.dtype) ? 2 : 1;
  int64_t wrong = 0;
  std::string shown;
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    if (matches(tolerance, a, b, i * parts, parts) || ++wrong > kMostShown) continue;
    shown +=
        fmt::format("\n  element {}: {} against {}", i, element_to_string(actual, i), element_to_string(expected, i));
  }
  if (wrong > 0) fail(ErrorKind::Invalid, "{}: {} of {} elements differ{}", place, wrong, type.size(), shown);
}

}  // namespace canter::cli
