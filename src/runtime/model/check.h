// Whether a bundle that was read holds together. What its machine code does is beyond any check.
#pragma once

#include "runtime/model/bundle.h"

namespace canter::bundle {

// The variables and the entries.
void check_interface(const Bundle& bundle);

// A variant of a bundle whose interface has been checked.
void check_variant(const Bundle& bundle, const Variant& variant);

}  // namespace canter::bundle
