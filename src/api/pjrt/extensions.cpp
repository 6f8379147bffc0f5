// The Layouts and Shardings extensions. Without them, hosts get the same facts by converting the whole program to HLO.
#include <algorithm>
#include <string>

#include "api/pjrt/buffer.h"
#include "api/pjrt/executable.h"
#include "api/pjrt/table.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

constexpr int kLayoutsType = 4;
constexpr int kShardingsType = 19;

struct DefaultLayoutArgs : Call<void> {
  int type;
  List<int64_t> shape;
  const Layout* layout;
};

using LayoutsQuery = Query<ExecutableHandle, CountedList<const Layout*>>;

OwnedList<char> layout_text(const Layout* layout) {
  std::string text = "{";
  for (size_t i = reinterpret_cast<uintptr_t>(layout) - 1; i-- > 0;) text += std::to_string(i) + (i > 0 ? "," : "");
  return hand_over(text + "}");
}

CountedList<const Layout*> counted(const std::vector<const Layout*>& layouts) {
  return {layouts.size(), layouts.data()};
}

}  // namespace

const Layout* row_major(size_t rank) {
  return reinterpret_cast<const Layout*>(rank + 1);  // NOLINT(performance-no-int-to-ptr)
}

const Extension* extensions() {
  // With one partition there is nothing to shard, which null lists say.
  static const struct {
    Extension base;
    void *parameters, *results;
  } shardings = {{sizeof shardings, kShardingsType, nullptr},
                 entry_point([](TextsArgs& args) { args.object->parameters.shardings.describe(args); }),
                 entry_point([](TextsArgs& args) { args.object->results.shardings.describe(args); })};

  static void* const default_layout =
      entry_point([](DefaultLayoutArgs& args) { args.layout = row_major(args.shape.size); });
  static const struct {
    Extension base;
    void *destroy, *serialize, *client_default, *buffer, *topology_default, *results, *parameters;
  } layouts = {
      {sizeof layouts, kLayoutsType, &shardings.base},
      entry_point([](Header& /*args*/) {}),
      entry_point([](Query<const Layout, OwnedList<char>>& query) { query.answer = layout_text(query.object); }),
      default_layout,
      entry_point(
          [](Query<Buffer, const Layout*>& query) { query.answer = row_major(query.object->spec().shape.size()); }),
      default_layout,
      entry_point([](LayoutsQuery& query) { query.answer = counted(query.object->results.layouts); }),
      entry_point([](LayoutsQuery& query) { query.answer = counted(query.object->parameters.layouts); }),
  };
  return &layouts.base;
}

}  // namespace canter::pjrt
