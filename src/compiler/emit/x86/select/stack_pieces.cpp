#include "compiler/emit/x86/select/stack_pieces.h"

#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/code.h"
#include "compiler/kernel/traverse.h"

namespace canter::cpu::x86 {
namespace {

class PieceFinder {
 public:
  explicit PieceFinder(const Procedure& procedure) : procedure_(procedure), slots_(procedure.stack_slots.size()) {}

  std::vector<Pieces> run() && {
    for (Expr node : kernel::post_order(roots_of(procedure_.body))) {
      if (is_load(node)) note_load(node);
    }
    std::vector<const Statement*> copies;
    for_each_statement(procedure_.body, [&](const Statement& statement) {
      for (const kernel::Store& store : statement.stores) note_store(store);
      if (statement.form == Statement::Form::Copy) return copies.push_back(&statement);
      for (const Pointer& pointer : statement.pointers) keep_in_memory(pointer.buffer);
    });
    while (std::exchange(has_changed_, false)) {
      for (const Statement* copy : copies) {
        cut_alike(copy->pointers[0], copy->pointers[1], copy->end->imm);
        cut_alike(copy->pointers[1], copy->pointers[0], copy->end->imm);
      }
    }
    std::vector<Pieces> pieces;
    for (Slot& slot : slots_) pieces.push_back(slot.is_in_memory ? Pieces() : std::move(slot.pieces));
    return pieces;
  }

 private:
  struct Slot {
    Pieces pieces;
    bool is_in_memory = false;
  };

  Slot* slot_of(int buffer) {
    const Buffer& description = procedure_.buffers[buffer];
    return description.space == MemorySpace::Stack ? &slots_[description.index] : nullptr;
  }

  void keep_in_memory(int buffer) {
    if (Slot* slot = slot_of(buffer)) slot->is_in_memory = true;
  }

  void add(int buffer, int64_t byte, Piece piece) {
    Slot* slot = slot_of(buffer);
    if (slot == nullptr || slot->is_in_memory) return;
    const auto [entry, is_new] = slot->pieces.try_emplace(procedure_.buffers[buffer].offset + byte, piece);
    const auto overlaps_next = [](auto earlier) {
      return earlier->first + earlier->second.bytes > std::next(earlier)->first;
    };
    slot->is_in_memory = entry->second != piece || (entry != slot->pieces.begin() && overlaps_next(std::prev(entry))) ||
                         (std::next(entry) != slot->pieces.end() && overlaps_next(entry));
    has_changed_ |= is_new;
  }

  void note(int buffer, Scalar type, int lanes, Expr first, bool is_whole) {
    const int64_t bytes = int64_t{bytes_of(type)} * lanes;
    if (!is_whole || !first.is(Kind::Const) || bytes > kVectorBytes) return keep_in_memory(buffer);
    add(buffer, first->imm * bytes_of(type), {bytes, bank_for(type, lanes)});
  }

  void note_load(Expr load) {
    const int buffer = LoadView(load).buffer;
    if (slot_of(buffer) == nullptr) return;
    if (load.is(Kind::LoadNibble)) return keep_in_memory(buffer);
    const Access access(load);
    const bool is_element = access.form == Access::Form::Element;
    note(buffer, load->type, is_element ? 1 : load->lanes, access.index,
         is_element || access.form == Access::Form::Whole);
  }

  void note_store(const kernel::Store& store) {
    if (slot_of(store.buffer) == nullptr) return;
    const int lanes = store.index->lanes;
    note(store.buffer, store.value->type, lanes, store.index - store.index.pool().lane(lanes), store.guard->lanes == 1);
  }

  // Gives the bytes at `other` the pieces of those at `one`.
  void cut_alike(const Pointer& one, const Pointer& other, int64_t bytes) {
    Slot* slot = slot_of(one.buffer);
    if (slot == nullptr || slot->is_in_memory) return;
    if (!one.index.is(Kind::Const) || !other.index.is(Kind::Const) || slot == slot_of(other.buffer))
      return keep_in_memory(one.buffer);
    const int64_t start = procedure_.buffers[one.buffer].offset + one.index->imm;
    for (const auto& [place, piece] : slot->pieces) {
      if (place + piece.bytes <= start || place >= start + bytes) continue;
      if (place < start || place + piece.bytes > start + bytes) return keep_in_memory(one.buffer);
      add(other.buffer, other.index->imm + place - start, piece);
    }
  }

  const Procedure& procedure_;
  std::vector<Slot> slots_;
  bool has_changed_ = true;
};

}  // namespace

std::vector<Pieces> find_stack_pieces(const Procedure& procedure) {
  return procedure.stack_slots.empty() ? std::vector<Pieces>() : PieceFinder(procedure).run();
}

Bank bank_for(Scalar type, int lanes) {
  if (lanes > 1) return type == Scalar::Bool ? Bank::Mask : Bank::Vector;
  return is_real(type) ? Bank::Vector : Bank::General;
}

}  // namespace canter::cpu::x86
