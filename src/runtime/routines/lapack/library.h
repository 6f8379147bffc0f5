// The system's LAPACK, opened when a program first needs it.
#pragma once

#include <string>

namespace canter::lapack {

// The file that holds it: CANTER_LAPACK, or one of the usual names. Throws, saying what to install, if there is none.
std::string library_name();

// The Fortran function, such as "dgetrf".
void* find_function(const std::string& name);

}  // namespace canter::lapack
