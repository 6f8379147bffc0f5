#include "compiler/loops/words.h"

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

// Element `number` of those of `type` in a word.
Expr part_of(Expr word, Scalar type, int64_t number) {
  const int bits = bits_of(type);
  return bitcast(cast(word >> (number * bits), kernel::integer_of(bits)), type);
}

// The word whose elements `parts` are, if there is one.
Expr common_word(const Exprs& parts) {
  const Expr low = parts[0].is(Kind::Bitcast) ? parts[0][0] : parts[0];
  if (!low.is(Kind::Cast) || low[0]->type != Scalar::I32) return {};
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (parts[i] != part_of(low[0], parts[0]->type, i)) return {};
  }
  return low[0];
}

kernel::Stores with_word_stores(const kernel::Stores& stores, WordBuffers buffers) {
  kernel::Stores merged;
  std::vector<bool> is_taken(stores.size());
  for (size_t i = 0; i < stores.size(); ++i) {
    if (is_taken[i]) continue;
    const kernel::Store& store = stores[i];
    const int per_word = 4 / bytes_of(store.value->type);
    const bool is_narrow = per_word > 1 && buffers.contains(store.buffer);
    Exprs parts;
    for (const size_t place : is_narrow ? find_run(stores, i, per_word) : std::vector<size_t>()) {
      parts.push_back(stores[place].value);
      is_taken[place] = true;
    }
    if (parts.empty()) {
      merged.push_back(store);
    } else {
      merged.push_back({store.buffer, floor_div(store.index, per_word), pack_word(parts), store.guard});
    }
  }
  return merged;
}

void use_word_stores(Block& block, WordBuffers buffers) {
  for (Statement& statement : block) {
    if (statement.form == Statement::Form::Write) statement.stores = with_word_stores(statement.stores, buffers);
    for (Block& body : statement.bodies) use_word_stores(body, buffers);
  }
}

}  // namespace

kernel::Substitution word_loads(WordBuffers buffers) {
  return kernel::Substitution([buffers](Expr node, std::span<const Expr> args) -> Expr {
    if (!is_load(node) || !buffers.contains(node->imm)) return {};
    const LoadView view(node);
    const int per_word = node.is(Kind::LoadNibble) ? 8 : 4 / bytes_of(node->type);
    // The neighbours of an element that the shader writes may be another invocation's.
    if (per_word <= 1 || view.is_written) return {};
    const Expr place = floor_mod(args[0], per_word);
    if (!place.is(Kind::Const)) return {};
    const Expr word =
        load(view.buffer, Scalar::I32, kernel::ceil_div(view.size, per_word), floor_div(args[0], per_word));
    return node.is(Kind::LoadNibble) ? (word >> (4 * place->imm)) & 15 : part_of(word, node->type, place->imm);
  });
}

Expr pack_word(const Exprs& parts) {
  if (parts.size() == 1) return bits(parts[0]);
  if (const Expr word = common_word(parts)) return word;
  if (std::ranges::all_of(parts, [](Expr part) { return part == part.like(0); }))
    return parts[0].pool().constant(Scalar::I32, 0);
  // Padding is chosen once for the word.
  const auto is_same_choice = [&](Expr part) { return part.is(Kind::Select) && part[0] == parts[0][0]; };
  if (!parts[0].is(Kind::Select) || !std::ranges::all_of(parts, is_same_choice))
    return make(Kind::Pack, Scalar::I32, parts);
  Exprs chosen;
  Exprs others;
  for (Expr part : parts) {
    chosen.push_back(part[1]);
    others.push_back(part[2]);
  }
  return select(parts[0][0], pack_word(chosen), pack_word(others));
}

void use_whole_words(Block& block, WordBuffers buffers) {
  kernel::Substitution loads = word_loads(buffers);
  substitute(block, loads);
  use_word_stores(block, buffers);
}

std::vector<size_t> find_run(const kernel::Stores& stores, size_t first, int count) {
  const kernel::Store& start = stores[first];
  if (!floor_mod(start.index, count).is_constant(0)) return {};
  std::vector<size_t> places = {first};
  for (size_t i = first + 1; i < stores.size() && std::ssize(places) < count; ++i) {
    const kernel::Store& store = stores[i];
    const bool is_alike =
        store.buffer == start.buffer && store.guard == start.guard && store.value->type == start.value->type;
    if (is_alike && store.index == start.index + std::ssize(places)) places.push_back(i);
  }
  return std::ssize(places) == count ? places : std::vector<size_t>();
}

}  // namespace canter::gpu
