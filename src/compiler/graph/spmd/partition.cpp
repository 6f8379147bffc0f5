#include "compiler/graph/spmd/partition.h"

#include <algorithm>

#include "abi/device_routines.h"
#include "abi/routines.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/spmd/collectives.h"
#include "compiler/graph/spmd/exchanges.h"
#include "compiler/graph/spmd/factors.h"
#include "compiler/graph/spmd/propagate.h"

namespace canter::spmd {
namespace {

constexpr std::string_view kAliasAttribute = "tf.aliasing_output";

// Moves one value from one sharding to another.
class Resharder {
 public:
  Resharder(Builder& builder, Exchanges& exchanges, const Splits& context, Value value, Sharding sharding)
      : builder_(builder), exchanges_(exchanges), context_(context), value_(value), now_(std::move(sharding)) {}

  Value to(const Sharding& wanted) {
    if (now_.partial != wanted.partial || now_.combiner != wanted.combiner) combine(wanted);
    for (size_t i = 0; i < now_.dimensions.size(); ++i) {
      if (refines(wanted.dimensions[i], now_.dimensions[i])) continue;
      now_.partial.is_whole() && unordered(now_.dimensions[i]) == wanted.partial ? spread(i) : unshard(i, wanted);
    }
    slice(wanted);
    if (now_.partial == wanted.partial) return value_;
    Ints is_first;
    for (const int64_t tile : wanted.partial.tiles) is_first.push_back(tile == 0 ? 1 : 0);
    return exchanges_.keep_on(builder_, value_, is_first);
  }

 private:
  // The devices that differ only in a split that has just been taken out of the current sharding.
  Groups groups_of(const Split& split) const {
    Splits others = now_.all();
    others.insert(others.end(), context_.begin(), context_.end());
    return groups_along(split, others);
  }

  // A dimension that is whole now, and that is wanted cut by the same groups of devices as `split`.
  std::optional<size_t> destination(const Split& split, const Sharding& wanted) const {
    for (size_t i = 0; i < now_.dimensions.size(); ++i) {
      if (now_.dimensions[i].is_whole() && unordered(wanted.dimensions[i]) == unordered(split)) return i;
    }
    return std::nullopt;
  }

  void combine(const Sharding& wanted) {
    if (now_.partial.is_whole()) return;
    const Combine op = combine_with(std::exchange(now_.combiner, Op::Add));
    const Split partial = std::exchange(now_.partial, {});
    if (const std::optional<size_t> i = destination(partial, wanted)) {
      value_ = exchanges_.reduce_scatter(builder_, value_, *i, groups_of(wanted.dimensions[*i]), op);
      now_.dimensions[*i] = wanted.dimensions[*i];
    } else {
      value_ = exchanges_.all_reduce(builder_, value_, groups_of(partial), op);
    }
  }

  void unshard(size_t dimension, const Sharding& wanted) {
    const std::optional<size_t> next = destination(now_.dimensions[dimension], wanted);
    const Split split = std::exchange(now_.dimensions[dimension], {});
    const Groups groups = groups_of(split);
    if (next && wanted.dimensions[*next] == split) {
      value_ = Exchanges::all_to_all(builder_, value_, *next, dimension, groups);
      now_.dimensions[*next] = split;
    } else {
      value_ = Exchanges::all_gather(builder_, routine_name::kUnshard, value_, dimension, groups);
    }
  }

  // Tiles among zeros are terms that add up to the whole.
  void spread(size_t dimension) {
    const Split split = std::exchange(now_.dimensions[dimension], {});
    now_.partial = unordered(split);
    Ints offsets = split.tiles;
    for (int64_t& offset : offsets) offset *= value_.shape()[dimension];
    Values start(value_.shape().size(), exchanges_.per_device(builder_, {0}));
    start[dimension] = exchanges_.per_device(builder_, offsets);
    Type whole = value_.type();
    whole.shape[dimension] *= split.count;
    value_ = builder_.dynamic_update_slice(builder_.splat(whole, 0), value_, start);
  }

  void slice(const Sharding& wanted) {
    if (now_.dimensions == wanted.dimensions) return;
    Ints sizes = value_.shape();
    Values start;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int64_t parts = wanted.dimensions[i].count / now_.dimensions[i].count;
      sizes[i] /= parts;
      Ints offsets = parts > 1 ? wanted.dimensions[i].tiles : Ints{0};
      for (int64_t& offset : offsets) offset = offset % parts * sizes[i];
      start.push_back(exchanges_.per_device(builder_, offsets));
    }
    value_ = builder_.dynamic_slice(value_, start, std::move(sizes));
  }

  Builder& builder_;
  Exchanges& exchanges_;
  const Splits& context_;
  Value value_;
  Sharding now_;
};

// Gives every value its local type, and puts in the exchanges.
class Localizer {
 public:
  Localizer(Module& module, Grid grid, const Choices& choices)
      : module_(module), grid_(grid), choices_(choices), exchanges_(module) {}

  void run() {
    localize(module_.functions[0].body, false);
    exchanges_.finish();
  }

 private:
  struct Scope {
    const Splits& context;
    std::unordered_multimap<Value, std::pair<Sharding, Value>, ValueHash> moved;
  };

  Value moved(Builder& builder, Value value, const Sharding& wanted) {
    const Sharding& own = choices_.values.at(value);
    if (own == wanted) return value;
    for (const Scope& scope : scopes_) {
      for (auto [it, end] = scope.moved.equal_range(value); it != end; ++it) {
        if (it->second.first == wanted) return it->second.second;
      }
    }
    // A value that is combined once serves every later need.
    const bool is_detour = !own.partial.is_whole() && wanted.partial.is_whole() && is_combined(value, own);
    const Value from = is_detour ? moved(builder, value, own.combined()) : value;
    const Value result =
        Resharder(builder, exchanges_, scopes_.back().context, from, is_detour ? own.combined() : own).to(wanted);
    scopes_.back().moved.emplace(value, std::pair(wanted, result));
    return result;
  }

  bool is_combined(Value value, const Sharding& own) const {
    const auto [first, last] = scopes_.back().moved.equal_range(value);
    return std::any_of(first, last, [&](const auto& it) { return it.second.first == own.combined(); });
  }

  void move_all(Builder& builder, Values& values, const std::vector<Sharding>& wanted) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = moved(builder, values[i], wanted[i]);
  }

  void shrink(Value value) {
    Type& type = value.node->types[value.index];
    global_types_.emplace(value, type);
    type = local_type(type, choices_.values.at(value));
  }

  void localize(Region& region, bool is_manual) {
    scopes_.push_back({choices_.contexts.at(&region)});
    std::ranges::for_each(region.parameters, [&](Value parameter) { shrink(parameter); });
    for (Node* node : std::exchange(region.nodes, {})) {
      Builder builder(module_, region, node->location);
      std::vector<Type> before;
      for (const Value operand : node->operands) before.push_back(global_types_.at(operand));
      move_all(builder, node->operands, choices_.operands.at(node));
      const bool is_control = node->op == Op::While || node->op == Op::If || node->op == Op::Case;
      if (!is_control && !node->regions.empty()) combine_captured(builder, *node);
      for (Region& inner : node->regions) localize(inner, is_manual || node->op == Op::ManualComputation);
      std::ranges::for_each(node->results(), [&](Value result) { shrink(result); });
      localize_attributes(*node, before);
      if (!is_manual && is_callback(*node)) call_once(builder, *node);
      region.nodes.push_back(node);
    }
    Builder builder(module_, region);
    move_all(builder, region.results, choices_.results.at(&region));
    scopes_.pop_back();
  }

  // No exchange can run inside a reduction.
  void combine_captured(Builder& builder, const Node& node) {
    for (const Value value : captured_values(node)) moved(builder, value, choices_.values.at(value).combined());
  }

  static bool is_callback(const Node& node) {
    return node.op == Op::CustomCall && node.attributes.text("call_target_name") == routine_name::kCallback;
  }

  // Only each replica's first device calls, and it tells the others. The node is left to pass the results on.
  void call_once(Builder& builder, Node& node) {
    std::vector<Region> branches;
    branches.push_back(builder.region({}, [&](Builder& inner, const Values&) {
      return inner.node(node.op, node.operands, node.types, node.attributes)->results();
    }));
    branches.push_back(builder.region({}, [&](Builder& inner, const Values&) {
      Values zeros;
      for (const Type& type : node.types) zeros.push_back(inner.splat(type, 0));
      return zeros;
    }));
    Ints partitions;
    Groups firsts;
    for (int64_t device = 0; device < grid_.devices(); ++device) {
      partitions.push_back(device % grid_.partitions);
      firsts.push_back({device - partitions.back()});
    }
    node.operands =
        builder.node(Op::Case, {exchanges_.per_device(builder, partitions)}, node.types, {}, std::move(branches))
            ->results();
    for (Value& x : node.operands) x = Exchanges::receive(builder, routine_name::kPermute, x, firsts, x.shape());
    node.op = Op::OptimizationBarrier;
    node.attributes = {};
  }

  Module& module_;
  Grid grid_;
  const Choices& choices_;
  Exchanges exchanges_;
  std::vector<Scope> scopes_;
  std::unordered_map<Value, Type, ValueHash> global_types_;
};

// JAX cannot pair a donated argument with a result whose sharding it leaves to us.
void pair_donors(Function& function) {
  std::vector<bool> is_taken(function.body.results.size());
  for (const Attributes& attributes : function.parameter_attributes) {
    const auto result =
        static_cast<size_t>(attributes.find(kAliasAttribute) ? attributes.integer(kAliasAttribute) : -1);
    if (result < is_taken.size()) is_taken[result] = true;
  }
  for (size_t i = 0; i < function.parameter_attributes.size(); ++i) {
    Attributes& attributes = function.parameter_attributes[i];
    for (size_t j = 0; attributes.flag("jax.buffer_donor") && j < is_taken.size(); ++j) {
      if (is_taken[j] || function.body.results[j].type() != function.body.parameters[i].type()) continue;
      is_taken[j] = true;
      attributes.erase("jax.buffer_donor");
      attributes.set(kAliasAttribute, static_cast<int64_t>(j));
    }
  }
}

}  // namespace

Edges partition(Module& module, std::string_view entry, Grid grid) {
  const std::string name(entry);
  inline_calls(module, name, Shardy::Keep);
  flatten_tuples(module);
  refine_shapes(module, {});
  const Choices choices = propagate(module, grid);
  Edges edges = {.results = choices.results.at(&module.functions[0].body)};
  for (const Value parameter : module.functions[0].body.parameters)
    edges.parameters.push_back(choices.values.at(parameter));
  Localizer(module, grid, choices).run();
  inline_calls(module, name);
  lower_collectives(module, grid);
  pair_donors(module.functions[0]);
  return edges;
}

}  // namespace canter::spmd
