#include "compiler/graph/spmd/requests.h"

#include <algorithm>

#include "compiler/graph/reader/common.h"

namespace canter::spmd {
namespace {

using text::Scanner;

// "x", or "x":(2)4 for a part of it.
std::pair<std::string, Split> read_axis(Scanner& scanner, const std::map<std::string, Split>& mesh) {
  std::string name = scanner.string();
  const auto found = mesh.find(name);
  if (found == mesh.end()) fail(ErrorKind::Invalid, "the mesh has no axis \"{}\"", name);
  Split split = found->second;
  if (!scanner.accept(":")) return {name, split};
  scanner.expect("(");
  const int64_t before = scanner.decimal();
  scanner.expect(")");
  const int64_t size = scanner.decimal();
  if (before < 1 || size < 2 || split.count % before != 0 || split.count / before % size != 0) {
    fail(ErrorKind::Invalid, "({}){} is not a part of the axis \"{}\"", before, size, name);
  }
  for (int64_t& tile : split.tiles) tile = tile / (split.count / before / size) % size;
  split.count = size;
  return {name, split};
}

void extend(Split& split, const Split& axis) {
  if (!are_independent({split, axis})) fail(ErrorKind::Invalid, "it uses an axis twice");
  split = split * axis;
}

}  // namespace

Sharding Request::whole() const {
  Sharding sharding = {manual.dimensions, unordered(manual.partial * automatic.partial)};
  for (size_t i = 0; i < is_open.size(); ++i) sharding.dimensions[i] = sharding.dimensions[i] * automatic.dimensions[i];
  return sharding;
}

RequestReader::RequestReader(const Module& module, Grid grid) : grid_(grid) {
  for (const Attribute& item : module_list(module, kMeshes)) {
    if (const auto* mesh = item.as<Attributes>()) meshes_[mesh->text("sym_name")] = mesh->text("mesh");
  }
}

// <["x"=2, "y"=4], device_ids=[...]>
RequestReader::Mesh RequestReader::read_mesh(Scanner& scanner) const {
  std::vector<std::pair<std::string, int64_t>> axes;
  int64_t devices = 1;
  scanner.expect("<");
  if (scanner.accept("[")) {
    scanner.list("]", [&] {
      std::string name = scanner.string();
      scanner.expect("=");
      const int64_t size = std::clamp<int64_t>(scanner.decimal(), 0, grid_.partitions + 1);
      devices = std::min(devices * size, grid_.partitions + 1);
      axes.emplace_back(std::move(name), size);
    });
  }
  Ints order = sequence(devices);
  if (scanner.accept(",")) {
    scanner.expect_word("device_ids");
    scanner.expect("=");
    order = scanner.integer_list();
  }
  scanner.expect(">");
  if (axes.empty()) return {};  // Every device has all of such a value.
  if (devices != grid_.partitions || !std::ranges::is_permutation(order, sequence(devices))) {
    fail(ErrorKind::Invalid, "its mesh must list each of the program's {} partitions once", grid_.partitions);
  }
  Mesh mesh;
  int64_t stride = devices;
  for (const auto& [name, size] : axes) {
    stride /= size;
    Split& split = mesh[name] = {size, Ints(size > 1 ? grid_.devices() : 0)};
    for (int64_t i = 0; i < std::ssize(split.tiles); ++i) {
      split.tiles[i - i % devices + order[i % devices]] = i % devices / stride % size;
    }
  }
  return mesh;
}

// <@mesh, [{"x", ?}p1, {}], replicated={"y"}, unreduced={"z"}>
Request RequestReader::read_sharding(Scanner& scanner, const Type& type, const AxisNames& manual) const {
  scanner.expect("<");
  Mesh mesh;
  if (scanner.accept_word("mesh")) {
    mesh = read_mesh(scanner);
  } else if (const auto found = meshes_.find(scanner.symbol()); found != meshes_.end()) {
    Scanner definition(found->second);
    mesh = read_mesh(definition);
  } else {
    fail(ErrorKind::Invalid, "its mesh is not defined");
  }
  Request request;
  for (const auto& [name, split] : mesh) {
    (manual.contains(name) ? request.manual_axes : request.other_axes).push_back(split);
  }
  const auto read_axes = [&](Split& by_hand, Split& automatic) {
    bool is_open = false;
    scanner.expect("{");
    scanner.list("}", [&] {
      if (is_open = scanner.accept("?"); is_open) return;
      const auto [name, axis] = read_axis(scanner, mesh);
      if (manual.contains(name) && !automatic.is_whole()) fail(ErrorKind::Invalid, "manual axes must come first");
      extend(manual.contains(name) ? by_hand : automatic, axis);
    });
    return is_open;
  };
  scanner.expect(",");
  scanner.expect("[");
  scanner.list("]", [&] {
    request.is_open.push_back(
        read_axes(request.manual.dimensions.emplace_back(), request.automatic.dimensions.emplace_back()));
    if (!scanner.peek_word().empty()) scanner.word();  // A priority.
  });
  while (scanner.accept(",")) {
    const bool is_unreduced = scanner.word() == "unreduced";
    scanner.expect("=");
    if (!scanner.peek_word().empty()) fail(ErrorKind::Unsupported, "only sums can be left unreduced");
    if (!is_unreduced) {
      scanner.skip_brackets();
      continue;
    }
    scanner.expect("{");
    scanner.list("}", [&] {
      const auto [name, axis] = read_axis(scanner, mesh);
      extend(manual.contains(name) ? request.manual.partial : request.automatic.partial, axis);
    });
  }
  scanner.expect(">");
  request.automatic.partial = unordered(request.automatic.partial);
  if (mesh.empty() && request.is_open.empty()) {
    return {replicated(type), replicated(type), std::vector<bool>(type.shape.size())};
  }
  if (request.is_open.size() != type.shape.size()) fail(ErrorKind::Invalid, "it does not fit a {}", to_string(type));
  if (!are_independent(request.whole().all())) fail(ErrorKind::Invalid, "it uses an axis twice");
  return request;
}

std::vector<Request> RequestReader::read(std::string_view text, const std::vector<Type>& types,
                                         const AxisNames& manual) const try {
  Scanner scanner(text);
  if (Scanner ahead = scanner; ahead.accept("<") && ahead.peek() == '[') scanner = ahead;
  std::vector<Request> requests;
  const auto read_one = [&] {
    if (requests.size() == types.size()) fail(ErrorKind::Invalid, "there are only {} values", types.size());
    requests.push_back(read_sharding(scanner, types[requests.size()], manual));
  };
  if (scanner.accept("[")) {
    scanner.list("]", read_one);
  } else {
    read_one();
  }
  if (requests.size() != types.size()) fail(ErrorKind::Invalid, "there are {} values", types.size());
  return requests;
} catch (const Error& error) {
  fail(error.kind(), "the sharding {}: {}", text, error.what());
}

Groups RequestReader::read_groups(std::string_view text) const {
  Request request = read(text, {Type(DType::F32, {0})})[0];
  const Split& along = request.automatic.dimensions[0];
  std::erase_if(request.other_axes, [&](const Split& axis) { return !are_independent({axis, along}); });
  const Groups each = groups_along(along, request.other_axes);
  std::set<Ints> groups(each.begin(), each.end());
  for (int64_t device = 0; along.is_whole() && device < grid_.devices(); ++device) groups.insert({device});
  return {groups.begin(), groups.end()};
}

AxisNames RequestReader::axis_names(std::string_view text) {
  Scanner scanner(text, std::min(text.find('{'), text.size()));
  AxisNames names;
  scanner.expect("{");
  scanner.list("}", [&] { names.insert(scanner.string()); });
  return names;
}

}  // namespace canter::spmd
