#include "compiler/kernel/kernel.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <map>

#include "compiler/kernel/floats.h"

namespace canter::kernel {
namespace {

// BF16 is converted by integer arithmetic, of which a round trip saves some.
int cast_cost(Expr node) {
  if (node->type == Scalar::BF16) return 8;
  if (node[0]->type != Scalar::BF16) return 1;
  return node[0].is(Kind::Cast) ? 0 : 2;
}

}  // namespace

Exprs roots_of(const Stores& stores) {
  Exprs roots;
  for (const Store& store : stores) roots.insert(roots.end(), {store.index, store.value, store.guard});
  return roots;
}

Stores substitute(const Stores& stores, Substitution& substitution) {
  Stores result;
  for (const Store& store : stores) {
    result.push_back({store.buffer, substitution(store.index), substitution(store.value), substitution(store.guard)});
  }
  return result;
}

int64_t Kernel::points() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.var.extent();
  return count;
}

bool Kernel::is_parallel() const {
  return std::ranges::all_of(axes, [](const Axis& axis) { return axis.order == Axis::Order::Parallel; });
}

std::vector<size_t> short_axes(const std::vector<Axis>& axes) {
  std::vector<size_t> found;
  int64_t copies = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    if (axes[i].order == Axis::Order::Serial || copies * axes[i].var.extent() > kUnrolledPoints) continue;
    copies *= axes[i].var.extent();
    found.push_back(i);
  }
  return found;
}

Kernel import_kernel(const Kernel& kernel, std::shared_ptr<Pool> pool, const std::vector<int>& buffers) {
  Kernel copy = kernel;
  copy.pool = std::move(pool);
  auto rename = [&](int64_t buffer) { return buffers.empty() ? static_cast<int>(buffer) : buffers[buffer]; };
  Substitution import([&](Expr node, std::span<const Expr> args) {
    if (args.empty()) return import_leaf(*copy.pool, node);
    return make(node->kind, node->type, args, is_load(node) ? rename(node->imm) : node->imm, node->ints);
  });
  for (Axis& axis : copy.axes) axis.var = import(axis.var);
  copy.tile = import(kernel.tile);
  copy.stores = substitute(kernel.stores, import);
  for (Store& store : copy.stores) store.buffer = rename(store.buffer);
  if (!buffers.empty()) copy.demand = {};
  return copy;
}

bool reads_only_what_it_writes(const Kernel& kernel, int read, int written) {
  const auto store = std::ranges::find(kernel.stores, written, &Store::buffer);
  if (store == kernel.stores.end()) return false;
  const auto is_read = [&](Expr node) { return is_load(node) && node->imm == read; };
  return std::ranges::all_of(post_order(roots_of(kernel.stores)), [&](Expr node) {
    // A reduction may be shared among threads, which would all read what one of them writes.
    if (node.is(Kind::Reduce) && read != written) return std::ranges::none_of(post_order({node}), is_read);
    if (!is_read(node)) return true;
    return node.is(Kind::Load) && node[0] == store->index && bytes_of(node->type) == bytes_of(store->value->type);
  });
}

int cost_of(Expr node) {
  switch (node->kind) {
    case Kind::Const:
    case Kind::Var:
    case Kind::Placeholder:
    case Kind::Sum:
    case Kind::Bitcast:
    case Kind::Result: return 0;
    case Kind::Div:
    case Kind::UDiv:
    case Kind::Rem:
    case Kind::URem:
    case Kind::Sqrt: return 6;
    case Kind::FloorDiv:
    case Kind::FloorMod:
    case Kind::LoadNibble: return 3;
    case Kind::Math: return 20;
    case Kind::Cast: return cast_cost(node);
    default: return 1;
  }
}

int code_size(const Exprs& roots) {
  int size = 0;
  for (Expr node : post_order(roots)) {
    const int instructions = node.is(Kind::Cast) ? cast_cost(node) : std::min(cost_of(node), 3);
    size += node.is(Kind::Math) ? 30 : instructions;
  }
  return size;
}

Work work_of(const Kernel& kernel) {
  Exprs roots = roots_of(kernel.stores);
  for (const Axis& axis : kernel.axes) roots.push_back(axis.var);
  const Exprs nodes = post_order(roots);
  Exprs vars;
  std::ranges::copy_if(nodes, std::back_inserter(vars), [](Expr node) { return node.is(Kind::Var); });
  auto points = [&](Expr node) {
    double count = 1;
    for (Expr var : vars) count *= node.uses(var) ? static_cast<double>(var.extent()) : 1;
    return count;
  };

  Work work;
  std::map<int64_t, double> bytes_read;
  for (Expr node : nodes) {
    const double count = points(node) * (node.is(Kind::Reduce) ? static_cast<double>(Reduction(node).points()) : 1);
    work.operations += count * cost_of(node);
    if (is_load(node)) {
      const double width = node.is(Kind::Load) ? bytes_of(node->type) : 0.5;
      const double touched = std::min(count, static_cast<double>(LoadView(node).size)) * width;
      bytes_read[node->imm] = std::max(bytes_read[node->imm], touched);
    } else if (is_real(node->type) && cost_of(node) > 0 && !node.is(Kind::Select) && !is_half_cast(node)) {
      work.flops += count;
    }
    if (node.is(Kind::WideMul) && !is_real(node->type)) work.flops += 2 * count;  // An integer product and its sum.
  }
  for (const auto& [buffer, bytes] : bytes_read) work.bytes += bytes;
  for (const Store& store : kernel.stores) {
    const auto count = static_cast<double>(kernel.points() * (kernel.tile ? kernel.tile.extent() : 1));
    work.operations += count;
    work.bytes += count * bytes_of(store.value->type);
  }
  return work;
}

Fingerprint fingerprint(std::span<const int64_t> words) {
  const XXH128_hash_t hash = XXH3_128bits(words.data(), words.size_bytes());
  return {hash.low64, hash.high64};
}

Fingerprint fingerprint(const Kernel& kernel) {
  std::vector<int64_t> words = {kernel.buffer_count, kernel.in_place ? 1 : 0, kernel.tile ? kernel.tile->imm : -1,
                                kernel.tile ? kernel.tile.extent() : 0, std::ssize(kernel.axes)};
  for (const Axis& axis : kernel.axes) {
    words.insert(words.end(), {axis.var->imm, axis.var.extent(), static_cast<int64_t>(axis.order)});
  }
  for (const Limits& limits : kernel.demand.outputs) {
    words.insert(words.end(), {kernel.demand.table, kernel.demand.table_size, std::ssize(limits)});
    for (const Limit& limit : limits) words.insert(words.end(), {limit.stride, limit.extent, limit.entry});
  }
  std::vector<int64_t> numbers(kernel.pool->size());
  int64_t count = 0;
  for (Expr node : post_order(roots_of(kernel.stores))) {
    numbers[node->id] = count++;
    words.insert(words.end(), {static_cast<int64_t>(node->kind), static_cast<int64_t>(node->type), node->imm,
                               std::ssize(node->args), std::ssize(node->ints)});
    for (Expr arg : node->args) words.push_back(numbers[arg->id]);
    words.insert(words.end(), node->ints.begin(), node->ints.end());
  }
  for (const Store& store : kernel.stores) {
    words.insert(words.end(),
                 {store.buffer, numbers[store.index->id], numbers[store.value->id], numbers[store.guard->id]});
  }
  return fingerprint(words);
}

std::string to_string(const Stores& stores, ExprPrinter& printer, const std::string& indent) {
  std::string text;
  for (const Store& store : stores) {
    const std::string index = printer.print(store.index, text, indent);
    const std::string value = printer.print(store.value, text, indent);
    const std::string guard = store.guard.is_constant(1) ? "" : " if " + printer.print(store.guard, text, indent);
    text += fmt::format("{}buffer{}[{}] = {}{}\n", indent, store.buffer, index, value, guard);
  }
  return text;
}

std::string to_string(const Kernel& kernel) {
  constexpr std::array kOrders = {"parallel", "distinct", "serial"};
  std::string text = kernel.in_place ? "in place," : "";
  for (const Axis& axis : kernel.axes) {
    text += fmt::format(" {} i{} < {}", kOrders[static_cast<size_t>(axis.order)], axis.var->imm, axis.var.extent());
  }
  for (size_t buffer = 0; buffer < kernel.demand.outputs.size(); ++buffer) {
    for (const auto& [stride, extent, entry] : kernel.demand.outputs[buffer]) {
      text += fmt::format("\n  buffer{} is needed where byte / {} % {} < length{}", buffer, stride, extent, entry);
    }
  }
  ExprPrinter printer;
  return text + "\n" + to_string(kernel.stores, printer, "  ");
}

}  // namespace canter::kernel
