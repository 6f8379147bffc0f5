// Loads, stores and copies.
#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/select/byte_shuffles.h"
#include "compiler/emit/x86/select/selector.h"

namespace canter::cpu::x86 {
namespace {

using kernel::Linear;

bool is_whole_access(int64_t bytes) { return std::has_single_bit(static_cast<uint64_t>(bytes)); }

bool is_scattered(const kernel::Store& store) { return store.index->lanes > 1 && stride_of_lanes(store.index) != 1; }

// An index as a scalar, and what each lane adds to that.
struct SplitIndex {
  explicit SplitIndex(Expr index) {
    Linear sum(index);
    offsets = take_vectors(sum).build();
    common = sum.build();
  }

  Expr common, offsets;
};

}  // namespace

Register Selector::load_bytes(Address address, Bank bank, int64_t bytes) {
  const int size = static_cast<int>(bytes);
  if (bank == Bank::General) return code_.add({general::movzx(size), size == 8 ? 8 : 4, {}, address});
  const int width = width_for(bytes);
  if (!is_whole_access(bytes))
    return code_.add(
        {vector::masked_move(1), width, {}, address, code_.mask_constant(low_bits(size)), /*zeroes=*/true});
  const Opcode partial = size < 4 ? vector::broadcast(size) : vector::load_low(size);
  return code_.add({size < 16 ? partial : vector::kMove, width, {}, address});
}

void Selector::store_bytes(Address address, Bank bank, int64_t bytes, Register data) {
  const int size = static_cast<int>(bytes);
  if (bank == Bank::General) {
    code_.add({general::store(size), size == 8 ? 8 : 4, {data}, address});
  } else if (is_whole_access(bytes)) {
    code_.add({vector::store(size), width_for(bytes), {data}, address});
  } else {
    code_.add({vector::masked_store(1), width_for(bytes), {data}, address, code_.mask_constant(low_bits(size))});
  }
}

// The mask of `lanes` elements of `size` bytes, with none of the register's other lanes.
Register Selector::clean_mask(Register chosen, int lanes, int size) {
  if (lanes * size == width_for(lanes * size)) return chosen;
  return code_.add(mask::kAnd, 32, {chosen, code_.mask_constant(low_bits(lanes))});
}

// A scalar Load may be spread over more `lanes` than its own.
Register Selector::load(Expr node, int lanes) {
  const LoadView view(node);
  const int size = bytes_of(node->type);
  const int width = width_for(size * lanes);
  if (view.prefetch && view.prefetch->lanes == 1) {
    const Address ahead = view.prefetch_buffer ? address(*view.prefetch_buffer, Scalar::I8, view.prefetch)
                                               : address(view.buffer, node->type, view.prefetch);
    code_.add({general::kPrefetchT1, 4, {}, ahead});
  }
  const Access access(node);
  if (access.form == Access::Form::Gather) return gather(node, access.index);
  const bool spreads = access.form == Access::Form::Element && lanes > 1;
  if (const Register variable = access.index.is(Kind::Const) ? variable_at(view.buffer, access.index->imm * size) : 0) {
    const Register held = code_.read(variable);
    return spreads ? broadcast(held, node->type, lanes) : held;
  }

  Address start = address(view.buffer, node->type, access.index);
  if (spreads) return code_.add({vector::broadcast(size), width, {}, start});
  if (access.form != Access::Form::Masked) return load_bytes(start, bank_for(node->type, lanes), int64_t{size} * lanes);
  if (access.is_near) {
    const Register fallback = pointer_to(address(view.buffer, node->type, pool_.index(0)));
    const Register pointer = pointer_to(start);
    start = {choose(test(access.is_near), 8, pointer, fallback)};
  }
  const Register inside = clean_mask(value(access.inside, lanes), lanes, size);
  return code_.add({vector::masked_move(size), width, {}, start, inside, /*zeroes=*/true});
}

// Gives each lane's address when asked. Offsets are cheaper to read back from memory than to extract from a vector.
Selector::LaneAddresses Selector::lane_addresses(int buffer, Scalar type, Expr index) {
  const SplitIndex split(index);
  const int size = bytes_of(type);
  const Address start = address(buffer, type, split.common, /*may_take_index=*/false);
  if (const auto stride = stride_of_lanes(split.offsets); stride && fits_immediate(*stride * size * 2 * index->lanes))
    return [=](int lane) { return start + lane * *stride * size; };

  const int offset_size = element_bytes(split.offsets);
  const int width = width_for(offset_size * index->lanes);
  const Address offsets = code_.reserve(width);
  store_bytes(offsets, Bank::Vector, width, value(split.offsets));
  return [=, this](int lane) {
    const Opcode read = offset_size == 8 ? general::kMov : general::movsx(4);
    return Address{start.base, code_.add({read, 8, {}, offsets + int64_t{lane} * offset_size}), size,
                   start.displacement};
  };
}

Register Selector::gather(Expr node, Expr index) {
  const int buffer = LoadView(node).buffer;
  const SplitIndex split(index);
  if (is_wide(split.offsets)) return by_halves(node);
  const int lanes = node->lanes;
  const int size = bytes_of(node->type);
  if (!target_.tuning.has_slow_gathers && size >= 4 && lanes >= 8) {
    const int offset_size = element_bytes(split.offsets);
    const int width = width_for(std::max(size, offset_size) * lanes);
    Address each = address(buffer, node->type, split.common, /*may_take_index=*/false);
    each.index = value(split.offsets);
    each.scale = size;
    const Register all = code_.add(mask::kMove, 16, {code_.mask_constant(low_bits(lanes))});
    return code_.add({vector::gather(size, offset_size), width, {code_.splat_constant(0, 4, width)}, each, all});
  }

  const LaneAddresses address_of = lane_addresses(buffer, node->type, index);
  const int in_quarter = 16 / size;
  Register gathered = kNoRegister;
  for (int first = 0; first < lanes; first += in_quarter) {
    Register quarter = load_bytes(address_of(first), Bank::Vector, size);
    for (int lane = first + 1; lane < std::min(first + in_quarter, lanes); ++lane)
      quarter = code_.add({.opcode = vector::insert_element(size),
                           .width = 16,
                           .inputs = {quarter},
                           .address = address_of(lane),
                           .immediate = lane - first});
    gathered = first == 0
                   ? quarter
                   : code_.add(vector::insert(16), width_for(size * lanes), {gathered, quarter}, first / in_quarter);
  }
  return gathered;
}

// Appends the store, as several if it is wider than a register.
void Selector::split_wide(const kernel::Store& store, kernel::Stores& stores) {
  const bool fits = store.index->lanes * bytes_of(store.value->type) <= kVectorBytes &&
                    !(is_scattered(store) && is_wide(SplitIndex(store.index).offsets));
  if (fits) return stores.push_back(store);
  for (int half : {0, 1}) {
    const Expr index = halves_.of(store.index, half);
    if (index->lanes == 1) decline("a wide store whose lanes share a place");
    split_wide({store.buffer, index, halves_.of(store.value, half), halves_.of(store.guard, half)}, stores);
  }
}

// Computes what a store needs, and returns what then makes it.
std::function<void()> Selector::prepare_scatter(const kernel::Store& store) {
  const int lanes = store.index->lanes;
  const int size = bytes_of(store.value->type);
  const int width = width_for(size * lanes);
  const Address elements = code_.reserve(width);
  store_bytes(elements, Bank::Vector, width, value(store.value, lanes));
  const LaneAddresses address_of = lane_addresses(store.buffer, store.value->type, store.index);
  const Register guard =
      store.guard.is_constant(1) ? kNoRegister : code_.add(mask::kToGeneral, 16, {value(store.guard, lanes)});
  return [=, this] {
    for (int lane = 0; lane < lanes; ++lane) {
      const auto store_lane = [&] {
        const Register element = load_bytes(elements + int64_t{lane} * size, Bank::General, size);
        store_bytes(address_of(lane), Bank::General, size, element);
      };
      if (guard == kNoRegister) {
        store_lane();
      } else {
        only_if({{.opcode = general::kBitTest, .inputs = {guard}, .immediate = lane}, Condition::Below}, store_lane);
      }
    }
  };
}

std::function<void()> Selector::prepare_store(const kernel::Store& store) {
  const int lanes = store.index->lanes;
  const Scalar type = store.value->type;
  const int size = bytes_of(type);
  const Register data = value(store.value, lanes);
  const Expr first = store.index - pool_.lane(lanes);
  const Register variable = first.is(Kind::Const) ? variable_at(store.buffer, first->imm * size) : kNoRegister;
  const Address start = variable == kNoRegister ? address(store.buffer, type, first) : Address();
  if (store.guard->lanes > 1) {
    const Register guard = clean_mask(value(store.guard), lanes, size);
    return [=, this] { code_.add({vector::masked_store(size), width_for(size * lanes), {data}, start, guard}); };
  }
  auto plain = [=, this] {
    if (variable != kNoRegister) return code_.assign(variable, data);
    store_bytes(start, bank_for(type, lanes), int64_t{size} * lanes, data);
  };
  if (store.guard.is_constant(1)) return plain;
  return [=, this, guard = test(store.guard)] { only_if(guard, plain); };
}

void Selector::write(const kernel::Stores& stores) {
  kernel::Stores narrow;
  for (const kernel::Store& store : stores) split_wide(store, narrow);
  std::vector<std::function<void()>> prepared;
  for (const kernel::Store& store : narrow)
    prepared.push_back(is_scattered(store) ? prepare_scatter(store) : prepare_store(store));
  for (const auto& make : prepared) make();
}

// The first piece of a stack slot that starts at or after a byte of the buffer, and how far after.
std::optional<std::pair<int64_t, Piece>> Selector::next_piece(const Pointer& pointer, int64_t byte) const {
  const Buffer& buffer = procedure_.buffers[pointer.buffer];
  if (buffer.space != MemorySpace::Stack) return std::nullopt;
  const Pieces& pieces = stack_[buffer.index].pieces;
  const int64_t place = buffer.offset + pointer.index->imm + byte;
  const auto found = pieces.lower_bound(place);
  if (found == pieces.end()) return std::nullopt;
  return std::pair(found->first - place, found->second);
}

void Selector::copy(const Statement& statement) {
  const Pointer& from = statement.pointers[0];
  const Pointer& to = statement.pointers[1];
  for (int64_t byte = 0; byte < statement.end->imm;) {
    int64_t gap = std::min<int64_t>(statement.end->imm - byte, kVectorBytes);
    Piece part = {};
    for (const Pointer* side : {&from, &to}) {
      const auto next = next_piece(*side, byte);
      if (next && next->first < gap) std::tie(gap, part) = *next;
    }
    if (gap > 0) {
      const auto bytes = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(gap)));
      part = {bytes, bytes > 8 ? Bank::Vector : Bank::General};
    }
    const Register source = variable_at(from.buffer, from.index->imm + byte);
    const Register data = source != kNoRegister
                              ? code_.read(source)
                              : load_bytes(address(from.buffer, Scalar::I8, from.index + byte), part.bank, part.bytes);
    if (const Register destination = variable_at(to.buffer, to.index->imm + byte)) {
      code_.assign(destination, data);
    } else {
      store_bytes(address(to.buffer, Scalar::I8, to.index + byte), part.bank, part.bytes, data);
    }
    byte += part.bytes;
  }
}

}  // namespace canter::cpu::x86
