// Code placement for every emitter: loop-invariant code motion and common-subexpression elimination, done as the code
// is written. Each expression is emitted on first use, at the end of the outermost frame that binds all its variables.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "compiler/kernel/expr.h"

namespace canter::loops {

// A `Value` is the emitter's name for a result, and is never zero. `Code` is where it writes one frame's instructions.
template <typename Value, typename Code>
class Placement {
 public:
  // Names an expression's value, or with a tag other than 0, something else that the emitter makes once.
  struct Key {
    uint32_t tag;
    uint32_t id;
  };

  // The body of a loop, a group or a scope that is being emitted.
  struct Frame {
    Code code;
    kernel::VarSet vars;       // That it has bound so far.
    bool is_boundary = false;  // Nothing is hoisted out of it.
    Frame* parent = nullptr;
    std::vector<Key> known;
  };

  // Has the emitter leave off in `from`, and go on at the end of `to`.
  using Move = std::function<void(Code& from, Code& to)>;

  Placement(Code root, Move move) : root_{.code = std::move(root), .is_boundary = true}, move_(std::move(move)) {}
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement() = default;

  Frame& current() const { return *current_; }

  // Moves into `frame`, as a child of the current one.
  void open(Frame& frame) {
    frame.parent = current_;
    move_to(frame);
  }

  // Forgets what the current frame computed, and makes its parent current. The emitter itself joins their code.
  void close() {
    forget(current_->known);
    current_ = current_->parent;
  }

  // Gives a variable, or a placeholder of one, its value in the current frame.
  void bind(kernel::Expr var, Value value) {
    current_->vars |= var->vars;
    remember({0, var->id}, value, *current_, false);
  }

  // Loads of memory that the function writes are good for one statement only.
  void end_statement() { forget(pinned_); }

  Frame& home_of(kernel::Expr expr) const {
    Frame* frame = current_;
    while (!expr->pinned && !frame->is_boundary && (frame->vars & expr->vars).none()) frame = frame->parent;
    return *frame;
  }

  // What `make` returns. It is called only if `key` is not known, and writes its code where `expr` belongs.
  template <typename Make>
  Value once(Key key, kernel::Expr expr, const Make& make) {
    if (const Value known = slot(key)) return known;
    Frame& here = *current_;
    Frame& home = home_of(expr);
    move_to(home);
    const Value made = make();
    remember(key, made, home, expr->pinned);
    move_to(here);
    return made;
  }

 private:
  void move_to(Frame& frame) {
    move_(current_->code, frame.code);
    current_ = &frame;
  }

  Value& slot(Key key) {
    if (key.tag != 0) return tagged_[uint64_t{key.tag} << 32U | key.id];
    if (key.id >= values_.size()) values_.resize(2 * size_t{key.id} + 1);
    return values_[key.id];
  }

  void remember(Key key, Value value, Frame& home, bool is_pinned) {
    slot(key) = value;
    home.known.push_back(key);
    if (is_pinned) pinned_.push_back(key);
  }

  void forget(std::vector<Key>& keys) {
    for (const Key key : keys) slot(key) = Value();
    keys.clear();
  }

  Frame root_;
  Frame* current_ = &root_;
  Move move_;
  std::vector<Value> values_;  // By expression id.
  std::unordered_map<uint64_t, Value> tagged_;
  std::vector<Key> pinned_;
};

}  // namespace canter::loops
