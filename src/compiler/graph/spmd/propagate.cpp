#include "compiler/graph/spmd/propagate.h"

#include <algorithm>
#include <numeric>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/spmd/factors.h"
#include "compiler/graph/spmd/requests.h"

namespace canter::spmd {
namespace {

using Shardings = std::vector<Sharding>;

bool can_add(Splits splits, const Split& split, const Splits& context) {
  splits.insert(splits.end(), context.begin(), context.end());
  splits.push_back(split);
  return are_independent(splits);
}

// Cuts `sharding` further where `other` does, in the dimensions that are open. Returns whether it changed.
bool adopt(Sharding& sharding, const Sharding& other, const Splits& context, const std::vector<bool>& is_open = {}) {
  bool changed = false;
  for (size_t i = 0; i < sharding.dimensions.size(); ++i) {
    const Split& finer = other.dimensions[i];
    Splits rest = sharding.all();
    if ((!is_open.empty() && !is_open[i]) || finer == rest[i] || !refines(finer, rest[i])) continue;
    rest[i] = {};
    if (!can_add(std::move(rest), finer, context)) continue;
    sharding.dimensions[i] = finer;
    changed = true;
  }
  return changed;
}

// A wish for parts that are not of one size is let go.
Sharding even(Sharding sharding, const Type& type) {
  for (size_t i = 0; i < type.shape.size(); ++i) {
    if (type.shape[i] % sharding.dimensions[i].count != 0) sharding.dimensions[i] = {};
  }
  return sharding;
}

Sharding exact(const Sharding& sharding, const Type& type) {
  if (even(sharding, type) == sharding) return sharding;
  Ints counts;
  for (const Split& split : sharding.dimensions) counts.push_back(split.count);
  fail(ErrorKind::Invalid, "a {} cannot be cut into {} equal shards", to_string(type), to_string(counts));
}

// Deals the splits that a node's operands have to its factors.
class FactorChoice {
 public:
  FactorChoice(const Node& node, const Shardings& given, const Splits& context)
      : factors_(factors_of(node)), splits_(factors_.count), divisors_(factors_.count), is_kept_(factors_.count) {
    const auto is_same_sum = [&](const Sharding& it) {
      return it.partial == given[0].partial && it.combiner == Op::Add;
    };
    if (factors_.is_linear && std::ranges::all_of(given, is_same_sum)) carried_ = given[0].partial;
    for (size_t i = 0; i < node.operands.size(); ++i) note_sizes(factors_.operands[i], node.operands[i].type(), false);
    for (size_t i = 0; i < node.types.size(); ++i) note_sizes(factors_.results[i], node.types[i], true);
    // Splits that the results keep come first, and among them those of large operands, which cost most to move.
    Ints order = sequence(std::ssize(given));
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-node.operands[i].type().size(), i); });
    for (const bool kept : {true, false}) {
      for (const int64_t i : order) take(factors_.operands[i], given[i], kept, context);
    }
  }

  Shardings operands() const { return shardings(factors_.operands, carried_); }

  Shardings results() const {
    Split partial = carried_;
    for (size_t i = 0; i < splits_.size(); ++i) partial = is_kept_[i] ? partial : partial * splits_[i];
    Shardings all = shardings(factors_.results, unordered(partial));
    for (Sharding& it : all) it.combiner = partial.is_whole() ? Op::Add : factors_.combiner;
    return all;
  }

 private:
  void note_sizes(const Ints& factors, const Type& type, bool is_result) {
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i] == kUncut) continue;
      divisors_[factors[i]] = type.quantization ? 1 : std::gcd(divisors_[factors[i]], type.shape[i]);
      if (is_result) is_kept_[factors[i]] = true;
    }
  }

  void take(const Ints& factors, const Sharding& given, bool kept, const Splits& context) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const Split& split = given.dimensions[i];
      const int64_t factor = factors[i];
      if (factor == kUncut || is_kept_[factor] != kept || divisors_[factor] % split.count != 0) continue;
      if (split == splits_[factor] || !refines(split, splits_[factor])) continue;
      Splits rest = splits_;
      rest[factor] = carried_;
      if (can_add(std::move(rest), split, context)) splits_[factor] = split;
    }
  }

  Shardings shardings(const std::vector<Ints>& lists, const Split& partial) const {
    Shardings all;
    for (const Ints& factors : lists) {
      Sharding& sharding = all.emplace_back(Sharding{{}, partial});
      for (const int64_t factor : factors) sharding.dimensions.push_back(factor == kUncut ? Split() : splits_[factor]);
    }
    return all;
  }

  Factors factors_;
  Splits splits_;
  Ints divisors_;  // What divides every size that the factor has.
  std::vector<bool> is_kept_;
  Split carried_;  // The partial sum that passes through.
};

class Propagator {
 public:
  Propagator(const Module& module, Grid grid) : requests_(module, grid), grid_(grid) {}

  Choices run(const Function& function) {
    Split replicas = {grid_.replicas, grid_.replicas > 1 ? sequence(grid_.devices()) : Ints()};
    for (int64_t& tile : replicas.tiles) tile /= grid_.partitions;
    const Splits context = grid_.replicas > 1 ? Splits{replicas} : Splits();
    const Region& body = function.body;
    Shardings parameters;
    for (size_t i = 0; i < body.parameters.size(); ++i) {
      const Type& type = body.parameters[i].type();
      parameters.push_back(at_edge(function.parameter_attributes[i], type, replicated(type), context));
    }
    Shardings results = visit(body, parameters, context);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = at_edge(function.result_attributes[i], body.results[i].type(), results[i].combined(), context);
    }
    choices_.results[&body] = std::move(results);
    return std::move(choices_);
  }

 private:
  Sharding at_edge(const Attributes& attributes, const Type& type, Sharding found, const Splits& context) const {
    if (attributes.find("mhlo.sharding") != nullptr && attributes.text("mhlo.sharding") != "{replicated}") {
      fail(ErrorKind::Unsupported, "Canter reads Shardy's shardings, not GSPMD's; turn jax_use_shardy_partitioner on");
    }
    if (attributes.find("sdy.sharding") == nullptr) return found;
    const Request request = requests_.read(attributes.text("sdy.sharding"), {type})[0];
    Sharding sharding = exact(request.whole(), type);
    adopt(sharding, found, context, request.is_open);
    return sharding;
  }

  Shardings shardings_of(const Values& values) const {
    Shardings all;
    for (const Value value : values) all.push_back(choices_.values.at(value));
    return all;
  }

  static Shardings all_replicated(const std::vector<Type>& types) {
    Shardings all;
    for (const Type& type : types) all.push_back(replicated(type));
    return all;
  }

  // Returns the shardings that the region's results have by themselves.
  Shardings visit(const Region& region, const Shardings& parameters, const Splits& context) {
    choices_.contexts[&region] = context;
    for (size_t i = 0; i < parameters.size(); ++i) choices_.values[region.parameters[i]] = parameters[i];
    for (Node* node : region.nodes) {
      Shardings operands = shardings_of(node->operands);
      const Shardings results = choose(*node, operands, context);
      choices_.operands[node] = std::move(operands);
      for (int i = 0; i < std::ssize(results); ++i) choices_.values[node->result(i)] = results[i];
    }
    return shardings_of(region.results);
  }

  // Changes `operands` to what the node needs, and returns what it gives.
  Shardings choose(const Node& node, Shardings& operands, const Splits& context) {
    switch (node.op) {
      case Op::While: return loop(node, operands, context);
      case Op::If:
      case Op::Case: return branches(node, operands, context);
      case Op::ManualComputation: return manual(node, operands, context);
      case Op::OptimizationBarrier: return operands;
      case Op::Reshard:
      case Op::ShardingConstraint: return operands = {constrained(node, operands[0], context)};
      default: break;
    }
    for (const Region& region : node.regions) {
      visit(region, all_replicated(types_of(region.parameters)), context);
      choices_.results[&region] = all_replicated(types_of(region.results));
    }
    const FactorChoice choice(node, operands, context);
    operands = choice.operands();
    return choice.results();
  }

  std::vector<Request> read(const Node& node, const char* name, const std::vector<Type>& types,
                            const AxisNames& manual = {}) const {
    try {
      return requests_.read(node.attributes.text(name), types, manual);
    } catch (const Error& error) {
      fail_at(node, error.kind(), error.what());
    }
  }

  Sharding constrained(const Node& node, const Sharding& given, const Splits& context) const {
    const Request request = read(node, "sharding", node.types)[0];
    Sharding sharding = even(request.whole(), node.type());
    for (Split& split : sharding.dimensions) split = can_add({}, split, context) ? split : Split();
    if (!can_add({}, sharding.partial, context)) sharding.partial = {};
    adopt(sharding, given, context, request.is_open);
    return sharding;
  }

  // A carry takes on the splits that the body gives it.
  Shardings loop(const Node& node, Shardings& carries, const Splits& context) {
    for (Sharding& carry : carries) carry = carry.combined();
    for (bool changed = true; std::exchange(changed, false);) {
      const Shardings after = visit(node.regions[1], carries, context);
      for (size_t i = 0; i < carries.size(); ++i) changed |= adopt(carries[i], after[i], context);
    }
    visit(node.regions[0], carries, context);
    choices_.results[node.regions.data()] = {Sharding()};
    return choices_.results[&node.regions[1]] = carries;
  }

  Shardings branches(const Node& node, Shardings& operands, const Splits& context) {
    operands = {Sharding()};
    Shardings results = all_replicated(node.types);
    for (const Region& branch : node.regions) {
      const Shardings own = visit(branch, {}, context);
      for (size_t i = 0; i < results.size(); ++i) adopt(results[i], own[i], context);
    }
    for (const Region& branch : node.regions) choices_.results[&branch] = results;
    return results;
  }

  Shardings manual(const Node& node, Shardings& operands, Splits context) {
    const AxisNames names = RequestReader::axis_names(node.attributes.text("manual_axes"));
    std::vector<Request> ins = read(node, "in_shardings", types_of(node.operands), names);
    std::vector<Request> outs = read(node, "out_shardings", node.types, names);
    const Region& body = node.regions[0];
    if (!ins.empty() || !outs.empty()) {
      const Splits& axes = (ins.empty() ? outs : ins).back().manual_axes;
      context.insert(context.end(), axes.begin(), axes.end());
    }
    if (!are_independent(context)) fail_at(node, ErrorKind::Invalid, "an axis is manual twice over");
    // Settles the automatic part of each request, given the values that cross at it.
    const auto cross = [&](std::vector<Request>& requests, const Shardings& given, const std::vector<Type>& outer,
                           const Values& inner) {
      if (inner.size() != outer.size()) fail_at(node, ErrorKind::Invalid, "its region does not match its signature");
      std::pair<Shardings, Shardings> both;
      for (size_t i = 0; i < requests.size(); ++i) {
        Request& request = requests[i];
        if (even(request.manual, outer[i]) != request.manual ||
            local_type(outer[i], request.manual) != inner[i].type()) {
          fail_at(node, ErrorKind::Invalid,
                  fmt::format("a {} is not a shard of a {}", to_string(inner[i].type()), to_string(outer[i])));
        }
        adopt(request.automatic, even(given[i], inner[i].type()), context, request.is_open);
        request.automatic = even(request.automatic, inner[i].type());
        both.first.push_back(request.whole());
        both.second.push_back(request.automatic);
      }
      return both;
    };
    Shardings parameters;
    std::tie(operands, parameters) = cross(ins, operands, types_of(node.operands), body.parameters);
    const auto [results, returned] = cross(outs, visit(body, parameters, context), node.types, body.results);
    choices_.results[&body] = returned;
    return results;
  }

  RequestReader requests_;
  Grid grid_;
  Choices choices_;
};

}  // namespace

Choices propagate(const Module& module, Grid grid) { return Propagator(module, grid).run(module.functions[0]); }

}  // namespace canter::spmd
