// How a padded function tells the later stages which elements of its results count.
#pragma once

#include <string_view>

namespace canter {

// An attribute of the parameter that lists the run-time lengths, as i32. It has the extent of each: the most it can be.
constexpr std::string_view kLengthTable = "canter.length_table";

// An attribute of a result or a Materialize, with two integers for each length: `outer`, and its entry in the table.
// Seen as an array of [outer, extent, rest], the result counts only below that length along its second dimension.
constexpr std::string_view kLengths = "canter.lengths";

}  // namespace canter
