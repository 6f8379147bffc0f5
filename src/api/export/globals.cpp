#include "api/export/globals.h"

#include <map>
#include <set>
#include <unordered_map>

#include "api/export/entry_point.h"
#include "compiler/graph/ir/builder.h"

namespace canter::bundler {
namespace {

bool is_call_of(const Node& node, std::string_view target) {
  return node.op == Op::CustomCall && node.attributes.text("call_target_name") == target;
}

class Threader {
 public:
  using State = std::map<int, Value>;  // The current value of each global.

  explicit Threader(Module& module) : module_(module), globals_(globals_of(module)) {
    for (int i = 0; i < std::ssize(globals_); ++i) places_.emplace(globals_[i].name, i);
  }

  const std::vector<Global>& globals() const { return globals_; }

  // Adds the globals that the region's calls of `target` name.
  void collect(const Region& region, std::string_view target, std::set<int>& into) const {
    walk(region, [&](const Node& node) {
      if (is_call_of(node, target)) into.insert(place_of(node));
    });
  }

  // Removes the region's loads and stores, and makes it return the globals `returned` too.
  void thread(Region& region, State state, const std::set<int>& returned) {
    for (Node* node : std::exchange(region.nodes, {})) {
      follow_replacements(node->operands);
      if (is_call_of(*node, kGlobalLoad)) {
        node->replacement = {state.at(place_of(*node))};
      } else if (is_call_of(*node, kGlobalStore)) {
        state[place_of(*node)] = node->operands[0];
      } else {
        if (!node->regions.empty()) thread_through(*node, state);
        region.nodes.push_back(node);
      }
    }
    follow_replacements(region.results);
    for (const int global : returned) region.results.push_back(state.at(global));
  }

 private:
  int place_of(const Node& node) const {
    const Attribute* symbol = node.attributes.find("global");
    const std::string name =
        symbol != nullptr && symbol->as<std::string>() != nullptr ? *symbol->as<std::string>() : "";
    const auto found = places_.find(name);
    if (found == places_.end()) fail_at(node, ErrorKind::Invalid, fmt::format("there is no global @{}", name));
    const Global& global = globals_[found->second];
    const bool stores = is_call_of(node, kGlobalStore);
    const std::vector<Type> operands = types_of(node.operands);
    if ((stores ? operands : node.types) != std::vector{global.type} || !(stores ? node.types : operands).empty()) {
      fail_at(node, ErrorKind::Invalid, fmt::format("the global @{} is a {}", name, to_string(global.type)));
    }
    if (stores && !global.is_mutable) {
      fail_at(node, ErrorKind::Invalid, fmt::format("the global @{} is stored to, but is not mutable", name));
    }
    return found->second;
  }

  // What a loop or a branch stores becomes its carries or its results. What it only loads, it captures.
  void thread_through(Node& node, State& state) {
    const bool loops = node.op == Op::While;
    std::set<int> stored;
    for (const Region& region : node.regions) {
      collect(region, kGlobalStore, stored);
      const bool may_store = node.op == Op::If || node.op == Op::Case || (loops && &region == &node.regions.back());
      if (!stored.empty() && !may_store) {
        fail_at(node, ErrorKind::Unsupported,
                "a global can be stored to only in a function, a loop's body or a branch");
      }
    }
    for (Region& region : node.regions) {
      State inner = state;
      for (const int global : loops ? stored : std::set<int>()) {
        inner[global] = Builder(module_, region).parameter(globals_[global].type);
      }
      thread(region, std::move(inner), loops && &region == node.regions.data() ? std::set<int>() : stored);
    }
    for (const int global : stored) {
      if (loops) node.operands.push_back(state.at(global));
      state[global] = node.result(static_cast<int>(node.types.size()));
      node.types.push_back(globals_[global].type);
    }
  }

  Module& module_;
  std::vector<Global> globals_;
  std::unordered_map<std::string, int> places_;
};

}  // namespace

GlobalPorts pass_globals(Module& module) {
  Function& function = module.functions[0];
  Threader threader(module);
  std::set<int> stored;
  threader.collect(function.body, kGlobalStore, stored);
  std::set<int> used = stored;
  threader.collect(function.body, kGlobalLoad, used);
  if (used.empty()) return {};
  Threader::State state;
  for (const int global : used) {
    state[global] = Builder(module, function.body).parameter(threader.globals()[global].type);
  }
  threader.thread(function.body, std::move(state), stored);
  function.parameter_attributes.resize(function.body.parameters.size());
  function.result_attributes.resize(function.body.results.size());
  return {{used.begin(), used.end()}, {stored.begin(), stored.end()}};
}

void build_in_globals(Module& module) {
  const GlobalPorts ports = pass_globals(module);
  const std::vector<Global> globals = globals_of(module);
  Function& function = module.functions[0];
  function.body.results.resize(function.body.results.size() - ports.results.size());
  function.result_attributes.resize(function.body.results.size());
  for (auto place = ports.parameters.rbegin(); place != ports.parameters.rend(); ++place) {
    const Global& global = globals[*place];
    if (global.is_external) {
      fail(ErrorKind::Invalid, "the global @{} is external; give its value with `canter compile --weights`",
           global.name);
    }
    const Literal zeros(global.type, std::vector<std::byte>(byte_width(global.type.dtype)));
    build_in(function, function.body.parameters.size() - 1, Op::Constant, {{"value", global.value.value_or(zeros)}});
  }
}

}  // namespace canter::bundler
