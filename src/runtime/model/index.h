// The index of a .canter file: a bundle as a protobuf message, with its large arrays in the data section.
#pragma once

#include "runtime/model/bundle.h"
#include "runtime/model/container.h"

namespace canter::bundle {

// `data` comes to refer to the bundle's memory.
std::string write_index(const Bundle& bundle, DataLayout& data);

// Fields that this release does not know are skipped. The result is not yet checked; see check.h.
Bundle read_index(std::string_view index, const Blob& data);

}  // namespace canter::bundle
