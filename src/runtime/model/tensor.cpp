#include "runtime/model/tensor.h"

#include "runtime/model/bundle.h"
#include "support/error.h"

namespace canter::bundle {

// These numbers are in the C API and in files, so a new type goes after the last.
static_assert(static_cast<int>(DType::U2) == CANTER_U2 && static_cast<int>(DType::F4E2M1FN) == CANTER_F4E2M1FN &&
              static_cast<int>(DType::F8E3M4) == CANTER_F8E3M4 && static_cast<int>(DType::F16) == CANTER_F16 &&
              static_cast<int>(DType::C128) == CANTER_C128);

TensorSpec spec_of(const canter_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype > CANTER_C128) fail(ErrorKind::Invalid, "{} is not a dtype", tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > kMostDimensions) fail(ErrorKind::Invalid, "{} is not a rank", tensor.rank);
  if (tensor.rank > 0 && tensor.shape == nullptr) fail(ErrorKind::Invalid, "the shape is null");
  TensorSpec spec{static_cast<DType>(tensor.dtype), {tensor.shape, tensor.shape + tensor.rank}};
  check_spec(spec);
  return spec;
}

void refuse_tensor(const std::string& what, const canter_tensor& given, const canter_tensor& wanted) {
  if (same_type(given, wanted)) fail(ErrorKind::Invalid, "{} has null data", what);
  std::string found;
  try {
    found = "is " + to_string(spec_of(given));
  } catch (const Error& error) {
    found = error.what();
  }
  fail(ErrorKind::Invalid, "{} must be {}, but {}", what, to_string(spec_of(wanted)), found);
}

}  // namespace canter::bundle
