// Tokens, transfers and collectives.
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

bool is_token(const Type& type) { return type.dtype == DType::Token && !type.tuple; }

void check_tensors_then_token(const Node& node, const Types& types) {
  require(node,
          !types.empty() && is_token(types.back()) &&
              std::none_of(types.begin(), types.end() - 1, [](const Type& type) { return type.dtype == DType::Token; }),
          "it passes tensors and then one token, found {}", types);
}

// The attribute `name` if it is a matrix of device ids. Groups may also be given as mesh axes, which we do not read.
const Literal* id_matrix(const Node& node, const char* name) {
  const Attribute* given = node.attributes.find(name);
  require(node, given != nullptr, "the attribute {} is missing", name);
  const Literal* ids = given->as<Literal>();
  if (ids != nullptr) {
    require(node, ids->type().rank() == 2 && ids->type().dtype == DType::I64 && ids->type().size() <= kMaxMembers,
            "{} must be a matrix of i64, found {}", name, ids->type());
  }
  return ids;
}

bool has_repeats(Ints ids) {
  std::ranges::sort(ids);
  return std::ranges::adjacent_find(ids) != ids.end();
}

// Returns the size of each group, or kDynamic if the attribute does not say.
int64_t check_groups(const Node& node) {
  const bool global = node.attributes.flag("use_global_device_ids");
  require(node, !global || node.attributes.integer("channel_id") > 0,
          "use_global_device_ids needs a positive channel_id");
  const Literal* groups = id_matrix(node, "replica_groups");
  if (groups == nullptr) return kDynamic;
  Ints ids = groups->integers();
  require(node, !global || !ids.empty(), "use_global_device_ids needs replica_groups");
  require(node, node.op != Op::AllToAll || !ids.empty(), "replica_groups must not be empty");
  if (node.op == Op::AllReduce || node.op == Op::CollectiveReduce)
    std::erase(ids, -1);  // Their groups may differ in size.
  const int64_t bound = node.op == Op::CollectiveBroadcast ? INT64_MAX : std::ssize(ids);
  require(node, !has_repeats(ids) && std::ranges::all_of(ids, [&](int64_t id) { return id >= 0 && id < bound; }),
          "replica_groups must list each replica once, found {}", ids);
  return ids.empty() ? kDynamic : groups->type().shape[1];
}

void check_pairs(const Node& node) {
  const Literal* pairs = id_matrix(node, "source_target_pairs");
  require(node, pairs != nullptr && pairs->type().shape[1] == 2, "source_target_pairs must have two columns");
  const Ints ids = pairs->integers();
  for (size_t column : {0, 1}) {
    Ints ends;
    for (size_t i = column; i < ids.size(); i += 2) ends.push_back(ids[i]);
    require(node, !has_repeats(ends) && std::ranges::all_of(ends, [](int64_t id) { return id >= 0; }),
            "the sources, and the targets, must be distinct and not negative, found {}", ends);
  }
}

void check_transfer(const Node& node) {
  constexpr int64_t kDeviceToDevice = 1, kDeviceToHost = 2, kHostToDevice = 3;
  const int64_t host = node.op == Op::Send ? kDeviceToHost : kHostToDevice;
  const int64_t wanted = node.attributes.flag("is_host_transfer") ? host : kDeviceToDevice;
  const int64_t type = node.attributes.integer("channel_type");
  require(node, type == wanted || type == 0, "the channel's type must be {}, found {}", wanted, type);
  const Attribute* pairs = node.attributes.find("source_target_pairs");
  if (pairs != nullptr && pairs->as<Literal>() != nullptr && pairs->as<Literal>()->type().size() > 0) check_pairs(node);
}

// The shape that a collective gives to an operand; `declared` is the result's.
Ints exchanged_shape(const Node& node, Ints shape, const Ints& declared, int64_t group_size) {
  const int64_t rank = std::ssize(shape);
  if (node.op == Op::AllGather || node.op == Op::ReduceScatter) {
    const bool gathers = node.op == Op::AllGather;
    const int64_t along = dimension(node, gathers ? "all_gather_dim" : "scatter_dimension", rank);
    const int64_t after = along < std::ssize(declared) ? declared[along] : kDynamic;
    const auto [part, whole] = gathers ? std::pair(shape[along], after) : std::pair(after, shape[along]);
    require(node, part == kDynamic || whole == kDynamic || (part > 0 && whole > 0 && whole % part == 0),
            "a size of {} is not made of parts of size {}", whole, part);
    shape[along] = group_size == 1 && after == kDynamic ? shape[along] : kDynamic;
  } else if (node.op == Op::AllToAll) {
    const int64_t count = node.attributes.integer("split_count");
    int64_t& split = shape[dimension(node, "split_dimension", rank)];
    int64_t& joined = shape[dimension(node, "concat_dimension", rank)];
    require(
        node,
        count > 0 && count <= INT16_MAX && compatible(count, group_size) && (split == kDynamic || split % count == 0),
        "split_count must be the groups' size and divide {}, found {}", split, count);
    if (split != kDynamic) split /= count;
    if (joined != kDynamic) joined *= count;
  }
  return shape;
}

Types collective(const Node& node) {
  Values inputs = node.operands;
  if (node.attributes.flag("has_dynamic_root") && !inputs.empty()) {
    const Value roots = inputs.back();
    inputs.pop_back();
    require(node, roots.type() == Type(DType::I32, {std::ssize(inputs)}),
            "the roots must be one i32 for each input, found {}", roots);
  }
  require(node, !inputs.empty() && inputs.size() == node.types.size(),
          "it needs inputs and a result for each, found {} -> {}", inputs, node.types);
  const int64_t group_size = check_groups(node);
  Types results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type element = node.regions.empty() ? inputs[i].type() : combiner(node, node.regions[0], {inputs[i]})[0];
    results.push_back(element.with_shape(exchanged_shape(node, inputs[i].shape(), node.types[i].shape, group_size)));
  }
  return results;
}

void check_infeed_layout(const Node& node) {
  const Attribute* given = node.attributes.find("layout");
  const auto* layouts = given != nullptr ? given->as<std::vector<Attribute>>() : nullptr;
  if (layouts == nullptr || layouts->empty()) return;
  require(node, layouts->size() + 1 == node.types.size(), "it needs a layout for each tensor, found {}",
          layouts->size());
  for (const Attribute& layout : *layouts) {
    const auto* order = layout.as<std::vector<Attribute>>();
    require(node,
            order != nullptr &&
                std::ranges::all_of(*order, [](const Attribute& item) { return item.integer().has_value(); }),
            "a layout must list dimensions, found {}", to_string(layout));
  }
}

}  // namespace

Types communication(const Node& node) {
  if (node.op == Op::Send || node.op == Op::Recv) check_transfer(node);
  switch (node.op) {
    case Op::Infeed: check_infeed_layout(node); [[fallthrough]];
    case Op::Recv: check_tensors_then_token(node, node.types); return node.types;
    case Op::Outfeed:
    case Op::Send: check_tensors_then_token(node, types_of(node.operands)); [[fallthrough]];
    case Op::AfterAll:
    case Op::CreateToken: return {Type(DType::Token, {})};
    case Op::PartitionId:
    case Op::ReplicaId: return {Type(DType::U32, {})};
    case Op::CollectivePermute: check_pairs(node); return types_of(node.operands);
    default: return collective(node);
  }
}

}  // namespace canter::rules
