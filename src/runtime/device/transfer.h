// Between device buffers and host arrays, which give each element of a type under 8 bits a byte of its own.
#pragma once

#include "abi/program.h"

namespace canter {

// Fills `buffer` from a host array. Its strides may be negative or zero; none at all means row-major. Only the low
// bits of a narrow element count, but any byte other than 0 is true.
void copy_from_host(const TensorSpec& spec, const void* host, const Ints& byte_strides, std::byte* buffer);

// Fills a row-major host array. Narrow elements are zero-extended, as NumPy's extension types keep them.
void copy_to_host(const TensorSpec& spec, const std::byte* buffer, void* host);

}  // namespace canter
