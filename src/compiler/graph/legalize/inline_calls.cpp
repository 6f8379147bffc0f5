#include <unordered_map>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

// The op that we run in place of a composite's decomposition.
std::optional<Op> native_op(const Node& node) {
  if (node.op != Op::Composite || node.operands.size() != 1) return std::nullopt;
  const std::string& name = node.attributes.text("name");
  const Type& input = node.operands[0].type();
  if (name == "chlo.erf" && node.types.size() == 1 && node.type() == input && is_float(input.dtype)) return Op::Erf;
  if (name == "chlo.top_k" && node.types.size() == 2 && input.rank() > 0 && node.type().is_static()) {
    Type values = input;
    values.shape.back() = node.type().rank() > 0 ? node.type().shape.back() : 0;
    const bool fits = node.type() == values && node.types[1] == Type(DType::I32, values.shape);
    if (fits && values.shape.back() <= input.shape.back()) return Op::TopK;
  }
  return std::nullopt;
}

// The names of the functions that the node runs.
std::vector<std::string_view> callees(const Node& node) {
  if (node.op == Op::Call) return {node.attributes.text("callee")};
  if (node.op == Op::Composite && !native_op(node)) return {node.attributes.text("decomposition")};
  std::vector<std::string_view> names;
  const Attribute* called = node.op == Op::CustomCall ? node.attributes.find("called_computations") : nullptr;
  if (const auto* list = called != nullptr ? called->as<std::vector<Attribute>>() : nullptr) {
    for (const Attribute& item : *list) {
      if (const auto* name = item.as<std::string>()) names.emplace_back(*name);
    }
  }
  return names;
}

bool has_file(const SourceLocation* location) { return location != nullptr && !location->file.empty(); }

class Inliner {
 public:
  Inliner(Module& module, Shardy shardy) : module_(module), shardy_(shardy) {
    for (Function& function : module.functions) functions_.emplace(function.name, Callee{&function});
  }

  void run(Function& entry) {
    Callee& root = functions_.at(entry.name);
    measure(root, 0);
    root.copies = 1;
    for (auto caller = finished_.rbegin(); caller != finished_.rend(); ++caller) {
      for (Callee* callee : (*caller)->calls) callee->copies += (*caller)->copies;
    }
    expand(entry.body, 0);
  }

 private:
  struct Callee {
    Function* function = nullptr;
    int64_t ops = 0;     // With its own calls inlined. Zero until it is measured.
    int64_t copies = 0;  // How many more times its body is needed.
    bool active = false;
    std::vector<Callee*> calls;
  };

  static void check_depth(const Node& node, int depth) {
    if (depth <= kMaxDepth) return;
    fail_at(node, ErrorKind::Exhausted, fmt::format("calls and regions nest more than {} deep", kMaxDepth));
  }

  // Finds the call graph and the size of the result before anything is copied.
  void measure(Callee& caller, int depth) {
    caller.active = true;
    caller.ops = 1;
    walk(caller.function->body, [&](Node& node) {
      ++caller.ops;
      for (std::string_view name : callees(node)) {
        const auto found = functions_.find(name);
        if (found == functions_.end()) fail_at(node, ErrorKind::Invalid, fmt::format("there is no function @{}", name));
        Callee& callee = found->second;
        if (callee.active) fail_at(node, ErrorKind::Unsupported, fmt::format("@{} is recursive; use a loop", name));
        check_depth(node, depth);
        if (callee.ops == 0) measure(callee, depth + 1);
        caller.ops += callee.ops;
        caller.calls.push_back(&callee);
      }
      if (caller.ops > kMaxOps) {
        fail_at(node, ErrorKind::Exhausted, fmt::format("the program has more than {} ops once inlined", kMaxOps));
      }
    });
    caller.active = false;
    finished_.push_back(&caller);
  }

  // A copy of the function's body. The last caller gets the original.
  Region take_body(std::string_view name) {
    Callee& callee = functions_.at(name);
    Region& body = callee.function->body;
    if (--callee.copies == 0) return std::move(body);
    Region unused;
    return Builder(module_, unused).region(types_of(body.parameters), [&](Builder& builder, const Values& arguments) {
      return builder.inline_region(body, arguments);
    });
  }

  void expand(Region& region, int depth) {
    std::vector<Node*> nodes;
    nodes.swap(region.nodes);
    for (Node* node : nodes) append(*node, region, depth);
    follow_replacements(region.results);
  }

  Values splice(Region body, const Node& call, Region& into, int depth) {
    for (size_t i = 0; i < call.operands.size(); ++i) body.parameters[i].node->replacement = {call.operands[i]};
    // JAX shares a function among its callers, and gives its ops no place of their own.
    walk(body, [&](Node& node) {
      if (has_file(call.location) && !has_file(node.location)) node.location = call.location;
    });
    for (Node* node : body.nodes) append(*node, into, depth + 1);
    follow_replacements(body.results);
    return std::move(body.results);
  }

  void append(Node& node, Region& into, int depth) {
    check_depth(node, depth);
    follow_replacements(node.operands);
    if (const std::optional<Op> op = native_op(node)) {
      node.op = *op;
      node.attributes = {};
      node.regions.clear();
      if (*op == Op::TopK) node.attributes.set("k", node.type().shape.back());
    }
    const bool shards = node.op == Op::ManualComputation || node.op == Op::Reshard || node.op == Op::ShardingConstraint;
    switch (shards && shardy_ == Shardy::Keep ? Op::Parameter : node.op) {
      case Op::Call:
      case Op::Composite: node.replacement = splice(take_body(callees(node)[0]), node, into, depth); return;
      case Op::ManualComputation:
        if (types_of(node.regions[0].parameters) != types_of(node.operands) ||
            types_of(node.regions[0].results) != node.types) {
          fail_at(node, ErrorKind::Unsupported, "the program is split over several devices, and Canter runs on one");
        }
        [[fallthrough]];
      case Op::NamedComputation: node.replacement = splice(std::move(node.regions[0]), node, into, depth); return;
      case Op::AsyncStart:  // A future is the tuple of its values.
        node.operands = splice(std::move(node.regions[0]), node, into, depth);
        node.regions.clear();
        node.op = Op::Tuple;
        break;
      case Op::Cast:
      case Op::PropagationBarrier:
      case Op::Reshard:
      case Op::ShardingConstraint: node.replacement = node.operands; return;
      case Op::ShardingGroup: return;
      case Op::CustomCall:
        for (std::string_view name : callees(node)) node.regions.push_back(take_body(name));
        node.attributes.erase("called_computations");
        break;
      default: break;
    }
    for (Region& region : node.regions) expand(region, depth + 1);
    into.nodes.push_back(&node);
  }

  Module& module_;
  Shardy shardy_;
  std::unordered_map<std::string_view, Callee> functions_;
  std::vector<Callee*> finished_;  // Each function comes after those that it calls.
};

}  // namespace

void inline_calls(Module& module, std::string_view entry, Shardy shardy) {
  Function* function = module.find_function(entry);
  if (function == nullptr) {
    std::string names;
    for (const Function& other : module.functions) names += " @" + other.name;
    fail(ErrorKind::Invalid, "the program has no function @{}; it has{}", entry, names.empty() ? " none" : names);
  }
  Inliner(module, shardy).run(*function);
  Function inlined = std::move(*function);
  module.functions.clear();
  module.functions.push_back(std::move(inlined));
}

}  // namespace canter
