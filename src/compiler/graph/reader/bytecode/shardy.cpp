// Shardy's attributes, as the text that MLIR would print for them. Only programs for several devices look inside.
#include <fmt/format.h>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/reader/bytecode/entries.h"

namespace canter::bytecode {
namespace {

// clang-format off
enum Code : uint8_t {
  kManualAxes = 0, kMeshAxis = 1, kMesh = 2, kSubAxis = 3, kAxis = 4, kDimension = 5, kSharding = 6, kShardings = 7,
  kUnreducedSharding = 15, kUnreducedShardings = 16, kOtherwiseUnreducedSharding = 17,
};
enum VhloCode : uint8_t { kVhloSubAxis = 21, kVhloAxis, kVhloGroups, kVhloMeshAxis, kVhloMesh };
// clang-format on

std::string quoted(std::string_view name) {
  std::string text = "\"";
  for (const char c : name)
    text += c == '"' || c == '\\' || c < ' ' ? fmt::format("\\{:02X}", c & 0xFF) : std::string(1, c);
  return text + '"';
}

std::string sized_axis(const std::string& name, Cursor& cursor) {
  return fmt::format("{}={}", name, cursor.signed_varint());
}

std::string sub_axis(Cursor& cursor) {
  const int64_t before = cursor.signed_varint();
  return fmt::format(":({}){}", before, cursor.signed_varint());
}

std::string mesh_text(const std::string& axes, const std::string& ids) {
  return fmt::format("<[{}]{}>", axes, ids.empty() ? "" : ", device_ids=[" + ids + "]");
}

}  // namespace

std::string Entries::counted_text(Cursor& cursor) {
  Cursor ahead = cursor;
  member(ahead);
  return text(cursor);
}

Attribute Entries::shardy_attribute(Cursor& cursor) {
  const auto name = [&] { return quoted(lookup(file_.strings, cursor.varint(), "string")); };
  const auto joined = [&](const std::function<std::string()>& item) {
    std::vector<std::string> items(cursor.count());
    for (std::string& it : items) it = item();
    return fmt::format("{}", fmt::join(items, ", "));
  };
  const auto part = [&] { return counted_text(cursor); };
  const uint64_t code = cursor.varint();
  switch (code) {
    case kManualAxes: return "{" + joined([&] { return quoted(part()); }) + "}";
    case kMeshAxis: return sized_axis(name(), cursor);
    case kMesh: {
      const std::string axes = joined(part);
      return mesh_text(axes, joined([&] { return std::to_string(cursor.signed_varint()); }));
    }
    case kSubAxis: return sub_axis(cursor);
    case kAxis: {
      const std::string axis = name();
      const auto [index, is_part] = cursor.flagged();
      const auto* suffix = is_part ? attribute(index).as<std::string>() : nullptr;
      return suffix != nullptr && suffix->size() < 64 ? axis + *suffix : axis;
    }
    case kDimension: {
      const std::string axes = joined(part);
      return fmt::format("{{{}{}}}", axes, cursor.byte() != 0 ? "" : axes.empty() ? "?" : ", ?");
    }
    case kShardings:
    case kUnreducedShardings: return "[" + joined(part) + "]";
    case kSharding:
    case kUnreducedSharding:
    case kOtherwiseUnreducedSharding: {
      const bool is_inline = lookup(file_.attributes, Cursor(cursor).varint(), "attribute").dialect == "sdy";
      std::string all = is_inline ? "<mesh" + part() : "<@" + quoted(part());
      all += ", [" + joined(part) + "]";
      joined(part);  // The axes that it must stay replicated over.
      if (code != kSharding)
        all += (code == kUnreducedSharding ? ", unreduced={" : ", unreduced=other{") + joined(part) + "}";
      return all + ">";
    }
    default: return {};
  }
}

// Replica groups that are given as axes of a mesh read as the sharding of a vector along those axes.
Attribute Entries::mesh_axes_attribute(Cursor& cursor, uint64_t code) {
  const auto items = [&] {
    const auto* all = member(cursor).as<std::vector<Attribute>>();
    std::vector<std::string> texts;
    for (const Attribute& it : all != nullptr ? *all : std::vector<Attribute>()) {
      texts.push_back(it.as<std::string>() != nullptr ? *it.as<std::string>() : "");
    }
    return fmt::format("{}", fmt::join(texts, ", "));
  };
  switch (code) {
    case kVhloSubAxis: return sub_axis(cursor);
    case kVhloAxis: {
      const std::string name = quoted(counted_text(cursor));
      return cursor.varint() != 0 ? name + counted_text(cursor) : name;
    }
    case kVhloMeshAxis: return sized_axis(quoted(counted_text(cursor)), cursor);
    case kVhloMesh: {
      const std::string axes = items();
      const auto [index, has_ids] = cursor.flagged();
      const Literal* ids = has_ids ? attribute(index).as<Literal>() : nullptr;
      const bool is_list = ids != nullptr && ids->type().dtype == DType::I64 && ids->type().size() <= kMaxMembers;
      return "mesh" + mesh_text(axes, is_list ? fmt::format("{}", fmt::join(ids->integers(), ", ")) : "");
    }
    case kVhloGroups: {
      const std::string mesh = counted_text(cursor);
      return fmt::format("<{}, [{{{}}}]>", mesh.starts_with("mesh<") ? mesh : "@" + quoted(mesh), items());
    }
    default: return {};
  }
}

}  // namespace canter::bytecode
