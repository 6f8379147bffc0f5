#include "compiler/graph/spmd/collectives.h"

#include <fmt/format.h>

#include "abi/device_routines.h"
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/spmd/exchanges.h"
#include "compiler/graph/spmd/requests.h"

namespace canter::spmd {
namespace {

// The rows of the attribute, without the -1s that fill short ones.
Groups rows_of(const Node& node, const char* name) {
  const Attribute* attribute = node.attributes.find(name);
  if (attribute == nullptr) return {};
  const Literal* matrix = attribute->as<Literal>();
  if (matrix == nullptr)
    fail_at(node, ErrorKind::Unsupported, fmt::format("Canter does not read this form of {}", name));
  Groups rows(matrix->type().size() == 0 ? 0 : matrix->type().shape.at(0));
  for (int64_t i = 0; i < matrix->type().size(); ++i) {
    if (matrix->integer(i) != -1) rows[i / matrix->type().shape.back()].push_back(matrix->integer(i));
  }
  return rows;
}

// Rows of replicas, partitions or devices, whichever the op means, as rows of devices.
Groups device_rows(const Node& node, Groups rows, Grid grid) {
  const bool has_channel = node.attributes.find("channel_id") != nullptr && node.attributes.integer("channel_id") > 0;
  const bool is_flat = node.attributes.flag("use_global_device_ids");
  const bool joins = has_channel && !is_flat && find_attribute(node.op, "use_global_device_ids") != nullptr;
  const bool of_partitions = has_channel && !is_flat && !joins;
  const int64_t bound = is_flat ? grid.devices() : of_partitions ? grid.partitions : grid.replicas;
  if (rows.empty() && node.attributes.find("source_target_pairs") == nullptr) rows = {sequence(bound)};
  Groups devices;
  for (const Ints& row : rows) {
    if (std::ranges::any_of(row, [&](int64_t id) { return id < 0 || id >= bound; })) {
      fail_at(node, ErrorKind::Invalid,
              fmt::format("it names {}, but the program has {} {}", to_string(row), bound,
                          is_flat         ? "devices"
                          : of_partitions ? "partitions"
                                          : "replicas"));
    }
    for (int64_t other = 0; other < grid.devices() / bound; ++other) {
      if (other == 0 || !joins) devices.emplace_back();
      for (const int64_t id : row) {
        devices.back().push_back(is_flat         ? id
                                 : of_partitions ? other * grid.partitions + id
                                                 : id * grid.partitions + other);
      }
    }
  }
  return devices;
}

Combine combine_of(const Node& node) {
  if (node.regions.empty()) return combine_with(Op::Add);
  if (const Op op = combiner_op(node.regions[0]); op != Op::Parameter) return combine_with(op);
  const auto apply = [&region = node.regions[0]](Builder& builder, Value a, Value b) {
    std::vector<Region> copy;
    copy.push_back(builder.region(types_of(region.parameters), [&](Builder& inner, const Values& pair) {
      return inner.inline_region(region, pair);
    }));
    return builder.node(Op::Map, {a, b}, {a.type()}, {{"dimensions", sequence(a.type().rank())}}, std::move(copy))
        ->result();
  };
  return {apply};
}

class Lowering {
 public:
  Lowering(Module& module, Grid grid) : grid_(grid), exchanges_(module), requests_(module, grid) {}

  void run(Module& module) {
    rewrite(module, [&](Builder& builder, Node& node) { return lower(builder, node); });
    exchanges_.finish();
  }

 private:
  std::optional<Values> lower(Builder& builder, const Node& node) {
    using enum Op;
    switch (node.op) {
      case PartitionId:
      case ReplicaId: return Values{own_id(builder, node.op)};
      case CollectivePermute: return Values{permute(builder, node)};
      case Send:
      case Recv:
      case Infeed:
      case Outfeed: return transfer(builder, node);
      case AllGather:
      case AllReduce:
      case AllToAll:
      case CollectiveBroadcast:
      case CollectiveReduce:
      case CrossReplicaSum:
      case ReduceScatter: break;
      default: return std::nullopt;
    }
    const Groups groups = groups_of(node);
    Values results;
    for (size_t i = 0; i < node.types.size(); ++i) {
      results.push_back(lower_one(builder, node, i, groups));
      if (results.back().shape() != node.types[i].shape) refuse_shape(node, i, groups);
    }
    return results;
  }

  [[noreturn]] static void refuse_shape(const Node& node, size_t i, const Groups& groups) {
    fail_at(node, ErrorKind::Invalid,
            fmt::format("groups of {} devices do not make a {} from a {}", groups[0].size(), to_string(node.types[i]),
                        to_string(node.operands[i].type())));
  }

  Value own_id(Builder& builder, Op op) {
    Ints ids = sequence(grid_.devices());
    for (int64_t& id : ids) id = op == Op::ReplicaId ? id / grid_.partitions : id % grid_.partitions;
    return builder.convert(exchanges_.per_device(builder, ids), DType::U32);
  }

  // Each device's own group.
  Groups groups_of(const Node& node) const {
    Groups groups(grid_.devices());
    size_t longest = 1;
    const auto* axes = node.attributes.find("replica_groups")->as<std::string>();
    for (const Ints& row :
         axes != nullptr ? requests_.read_groups(*axes) : device_rows(node, rows_of(node, "replica_groups"), grid_)) {
      for (const int64_t device : row) groups[device] = row;
      longest = std::max(longest, row.size());
    }
    const bool may_be_ragged = node.op != Op::AllGather && node.op != Op::AllToAll && node.op != Op::ReduceScatter;
    for (size_t device = 0; device < groups.size(); ++device) {
      if (groups[device].empty() ? node.op != Op::CollectiveBroadcast
                                 : groups[device].size() < longest && !may_be_ragged) {
        fail_at(node, ErrorKind::Invalid, fmt::format("replica_groups has no whole group for device {}", device));
      }
      groups[device].resize(longest, -1);
    }
    return groups;
  }

  Value lower_one(Builder& builder, const Node& node, size_t i, const Groups& groups) {
    const Value x = builder.convert(node.operands[i], node.types[i].dtype);
    const auto at = [&](const char* name) { return node.attributes.integer(name); };
    const auto cut = [&](const char* name) {
      if (x.shape()[at(name)] % std::ssize(groups[0]) != 0) refuse_shape(node, i, groups);
      return at(name);
    };
    switch (node.op) {
      case Op::AllGather:
        return Exchanges::all_gather(builder, routine_name::kAllGather, x, at("all_gather_dim"), groups);
      case Op::AllToAll:
        return Exchanges::all_to_all(builder, x, cut("split_dimension"), at("concat_dimension"), groups);
      case Op::ReduceScatter:
        return exchanges_.reduce_scatter(builder, x, cut("scatter_dimension"), groups, combine_of(node));
      case Op::CollectiveBroadcast: return broadcast(builder, x, dynamic_root(builder, node, i), groups);
      case Op::CollectiveReduce: {
        Ints places;
        for (size_t device = 0; device < groups.size(); ++device) places.push_back(position(groups[device], device));
        const Value root = dynamic_root(builder, node, i).value_or(builder.splat({DType::I32, {}}, 0));
        return builder.select(builder.compare("EQ", exchanges_.per_device(builder, places), root),
                              exchanges_.all_reduce(builder, x, groups, combine_of(node)), builder.splat(x.type(), 0));
      }
      default: return exchanges_.all_reduce(builder, x, groups, combine_of(node));
    }
  }

  static std::optional<Value> dynamic_root(Builder& builder, const Node& node, int64_t i) {
    if (!node.attributes.flag("has_dynamic_root")) return std::nullopt;
    return builder.reshape(builder.slice_along(node.operands.back(), 0, i, i + 1), {});
  }

  static Value broadcast(Builder& builder, Value x, std::optional<Value> root, Groups groups) {
    if (!root) {
      for (Ints& group : groups) group.resize(1);
      return Exchanges::receive(builder, routine_name::kPermute, x, groups, x.shape());
    }
    const Value stack = Exchanges::receive(builder, routine_name::kAllGather, x, groups,
                                           concatenated({std::ssize(groups[0])}, x.shape()));
    Values start(stack.shape().size(), builder.splat({DType::I32, {}}, 0));
    start[0] = *root;
    return builder.reshape(builder.dynamic_slice(stack, start, concatenated({1}, x.shape())), x.shape());
  }

  Value permute(Builder& builder, const Node& node) const {
    Groups sources(grid_.devices(), {-1});
    for (const Ints& pair : device_rows(node, rows_of(node, "source_target_pairs"), grid_))
      sources[pair[1]] = {pair[0]};
    return Exchanges::receive(builder, routine_name::kPermute, node.operands[0], sources, node.type().shape);
  }

  Values transfer(Builder& builder, const Node& node) const {
    const bool sends = node.op == Op::Send || node.op == Op::Outfeed;
    Ints config = {node.op == Op::Infeed    ? routine_name::kInfeedChannel
                   : node.op == Op::Outfeed ? routine_name::kOutfeedChannel
                                            : node.attributes.integer("channel_id")};
    if (const Groups pairs = rows_of(node, "source_target_pairs"); !pairs.empty()) {
      config.resize(1 + grid_.devices(), -1);
      for (const Ints& pair : device_rows(node, pairs, grid_)) config[1 + pair[sends ? 0 : 1]] = pair[sends ? 1 : 0];
    }
    // Calls with side effects keep their order, so the tokens need not pass through.
    Values results =
        builder
            .node(Op::CustomCall, {node.operands.begin(), node.operands.end() - 1},
                  {node.types.begin(), node.types.end() - 1},
                  {{"call_target_name", std::string(sends ? routine_name::kEnqueue : routine_name::kDequeue)},
                   {"config", fmt::format("{}", fmt::join(config, " "))},
                   {"has_side_effect", true}})
            ->results();
    results.push_back(node.operands.back());
    return results;
  }

  Grid grid_;
  Exchanges exchanges_;
  RequestReader requests_;
};

}  // namespace

void lower_collectives(Module& module, Grid grid) { Lowering(module, grid).run(module); }

}  // namespace canter::spmd
