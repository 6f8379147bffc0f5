// The contract between the compiler and the runtime's routines: their names, buffers and configs.
// A routine's buffers are its operands and then its results. A complex one has an extra last dimension of 2, and one of
// 4-bit integers has bytes.
#pragma once

#include <cstdint>
#include <string_view>

namespace canter::routine_name {

// Orders each row (the last dimension) of operand 0, which is u32 or u64, stably and ascending. Each result takes the
// first elements in that order, as many as it has room for. The config has a letter for each result: 'v' for the
// values of the next operand, or 'i' for the places that they had, as i32.
constexpr std::string_view kSort = "canter.sort";

// The config is the specification's fft_type followed by the number of dimensions to transform, such as "RFFT2".
constexpr std::string_view kFft = "canter.fft";

// Only a GPU's back end sees this one, and makes a shader of it. It transforms each row of a matrix forwards. Its
// operands are the real and imaginary parts, and then those of e^(-2 pi i k / length); its results are the two parts.
constexpr std::string_view kRowFft = "canter.row_fft";
constexpr int64_t kRowFftLargestRadix = 16;  // The length has no larger prime factor.
constexpr int64_t kRowFftMostBytes = 16384;  // Of one part of a row: the shared memory that Vulkan promises.

// These work on each matrix of a batch. The config is "real" or "complex".
// A = L L^H, from A's lower triangle. L is all NaN if A is not positive definite.
constexpr std::string_view kCholesky = "canter.cholesky";
// X with L X = B, from L's lower triangle and B.
constexpr std::string_view kLowerSolve = "canter.lower_solve";
// R with the Householder vectors below it, and their scales, as LAPACK's geqrf gives them.
constexpr std::string_view kQr = "canter.qr";
// The first columns of Q, from the results of kQr.
constexpr std::string_view kReflectorProduct = "canter.reflector_product";

// Ends the call with an error. The config is a list of messages, each ended by a zero byte, and operand 0, an i32,
// picks one. Any other operands are not read. They are there so that the plan keeps them intact until this step.
constexpr std::string_view kFail = "canter.fail";

// Calls a function of the host. The config is its id, in decimal.
constexpr std::string_view kCallback = "canter.callback";

// Calls the callback of the C API's context, and gives it the config.
constexpr std::string_view kCallHost = "canter.call_host";

// Any other name is an XLA FFI target.

}  // namespace canter::routine_name

// An FFI call's config is a protobuf message with these fields.
namespace canter::ffi_field {

enum Call : uint8_t { kBuffer = 1, kEntry };           // A buffer for each operand and result; entries sorted by name.
enum Buffer : uint8_t { kDType = 1, kSize, kSameAs };  // kSameAs is the result that an aliased operand is.
enum Entry : uint8_t { kName = 1, kElementType, kScalar, kArray, kText, kDictionary };  // A dictionary is a Call.

}  // namespace canter::ffi_field
