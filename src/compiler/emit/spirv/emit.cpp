// Statements, loops and memory. Expressions go where loops/placement.h puts them. What changes in a loop lives in a
// function's variable, which drivers turn into registers.
#include "compiler/emit/spirv/emit.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/emit/spirv/arithmetic.h"
#include "compiler/emit/spirv/arrays.h"
#include "compiler/emit/spirv/expand.h"
#include "compiler/emit/spirv/memory.h"
#include "compiler/emit/spirv/vectors.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/portable_math.h"
#include "compiler/loops/placement.h"
#include "compiler/loops/words.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

using Form = Statement::Form;

// Whether an index, or an offset in bytes, may not fit in 31 bits.
bool needs_wide_indices(const Shader& shader) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  bool wide = false;
  for_each_statement(shader.body, [&](const Statement& statement) {
    for (const kernel::Store& store : statement.stores)
      wide |= store.index->hi * bytes_of(store.value->type) >= kLimit - 4;
  });
  return wide || std::ranges::any_of(kernel::post_order(roots_of(shader.body)), [&](Expr node) {
           if (node.is(Kind::Load)) return (LoadView(node).size - 1) * bytes_of(node->type) >= kLimit - 4;
           return node->type == Scalar::Index && std::max(node->hi, -node->lo) >= kLimit / 2;
         });
}

bool orders_buffers(const Shader& shader) {
  bool found = false;
  for_each_statement(shader.body, [&](const Statement& statement) {
    found |= statement.form == Form::Barrier && statement.barrier == BarrierKind::Buffers;
  });
  return found;
}

spv::Op atomic_op(Kind combiner) {
  switch (combiner) {
    case Kind::Add: return spv::OpAtomicIAdd;
    case Kind::Min: return spv::OpAtomicSMin;
    case Kind::Max: return spv::OpAtomicSMax;
    case Kind::UMin: return spv::OpAtomicUMin;
    case Kind::UMax: return spv::OpAtomicUMax;
    case Kind::And: return spv::OpAtomicAnd;
    case Kind::Or: return spv::OpAtomicOr;
    case Kind::Xor: return spv::OpAtomicXor;
    default: fail(ErrorKind::Internal, "no atomic operation for op {}", static_cast<int>(combiner));
  }
}

class Emitter {
 public:
  Emitter(const Shader& shader, const Target& target)
      : shader_(shader),
        target_(target),
        out_(needs_wide_indices(shader)),
        arrays_(out_, shader),
        placement_({}, [this](Code& /*from*/, Code& to) { out_.write_to(to.words); }) {}

  Spirv run(std::vector<int> misalignments) && {
    out_.write_to(code().words);
    memory_.emplace(out_, target_.gpu, std::move(misalignments), orders_buffers(shader_));
    bind_parameters();
    emit(shader_.body);
    declare_needs();
    const Words words = out_.finish(code().words);
    const auto bytes = std::as_bytes(std::span(words));
    return {{bytes.begin(), bytes.end()}, needs_};
  }

 private:
  struct Code {
    Words words;
    int64_t trips = 1;  // How often it runs in all, at most.
  };
  using Placement = loops::Placement<Id, Code>;

  Code& code() const { return placement_.current().code; }

  Id to_index(Id word) {
    return out_.held_bits(Scalar::Index) == 32 ? word
                                               : out_.instruction(spv::OpUConvert, out_.type_of(Scalar::Index), {word});
  }

  Id built_in(spv::BuiltIn name, Id type) {
    const Id variable = out_.variable(spv::StorageClassInput, type);
    out_.annotate(spv::OpDecorate, {variable, spv::DecorationBuiltIn, name});
    return out_.instruction(spv::OpLoad, type, {variable});
  }

  void bind_parameters() {
    for (const int i : {0, 1}) {
      if (shader_.parameters[i]) placement_.bind(shader_.parameters[i], to_index(memory_->push_constant(i + 1)));
    }
  }

  // Vulkan does not say which invocations make up a subgroup, so where that matters they are numbered by subgroup.
  Id invocation_number() {
    const Id word = out_.type_of(Scalar::I32);
    if (shader_.subgroup_size == 0) return built_in(spv::BuiltInLocalInvocationIndex, word);
    out_.require(spv::CapabilityGroupNonUniform);
    out_.add_note(kFixedSubgroups);
    const Id first =
        out_.instruction(spv::OpIMul, word, {built_in(spv::BuiltInSubgroupId, word), out_.word(shader_.subgroup_size)});
    return out_.instruction(spv::OpIAdd, word, {first, built_in(spv::BuiltInSubgroupLocalInvocationId, word)});
  }

  // This invocation's step of a parallel loop. The runtime may dispatch the workgroups a few at a time.
  Id own_step(LoopKind kind) {
    const Id word = out_.type_of(Scalar::I32);
    if (kind == LoopKind::Invocations) return to_index(invocation_number());
    expect(kind == LoopKind::Workgroups, "a GPU has no tasks");
    const Id groups = built_in(spv::BuiltInWorkgroupId, out_.type(spv::OpTypeVector, {word, 3}));
    const Id group = out_.instruction(spv::OpCompositeExtract, word, {groups, 0});
    return to_index(out_.instruction(spv::OpIAdd, word, {group, memory_->push_constant(0)}));
  }

  void declare_needs() {
    needs_.invocations = shader_.invocation.extent();
    needs_.float64 = out_.uses(spv::CapabilityFloat64);
    needs_.int64 = out_.uses(spv::CapabilityInt64);
    needs_.storage8 = out_.uses(spv::CapabilityStorageBuffer8BitAccess);
    needs_.storage16 = out_.uses(spv::CapabilityStorageBuffer16BitAccess);
    needs_.float16 = target_.gpu.float16 && out_.uses(spv::CapabilityFloat16);
    needs_.int8_dots = out_.uses(spv::CapabilityDotProduct);
    needs_.subgroup_size = shader_.subgroup_size;
    out_.set_mode(spv::ExecutionModeLocalSize, {static_cast<uint32_t>(needs_.invocations), 1, 1});
    arrays_.add_needs(needs_);
  }

  // Has `fill` write a frame of its own, which then goes at the end of the present one.
  void nested(int64_t trips, bool is_boundary, const std::function<void()>& fill) {
    Placement::Frame frame{.code = {.trips = code().trips * trips}, .is_boundary = is_boundary};
    placement_.open(frame);
    fill();
    placement_.close();
    out_.write_to(code().words);
    code().words.insert(code().words.end(), frame.code.words.begin(), frame.code.words.end());
  }

  void go_on(Id label) {
    out_.statement(spv::OpBranch, {label});
    out_.statement(spv::OpLabel, {label});
  }

  void branch(Id condition, const std::function<void()>& body) {
    nested(1, /*is_boundary=*/true, [&] {
      const Id taken = out_.fresh();
      const Id after = out_.fresh();
      out_.statement(spv::OpSelectionMerge, {after, spv::SelectionControlMaskNone});
      out_.statement(spv::OpBranchConditional, {condition, taken, after});
      out_.statement(spv::OpLabel, {taken});
      body();
      go_on(after);
    });
  }

  Id new_variable(Scalar type, Id initial) {
    const Id variable = out_.variable(spv::StorageClassFunction, out_.type_of(type));
    out_.statement(spv::OpStore, {variable, initial});
    return variable;
  }

  Id read(Id pointer, Scalar type) { return out_.instruction(spv::OpLoad, out_.type_of(type), {pointer}); }

  void loop(Expr var, Expr begin, Expr end, spv::LoopControlMask control, const std::function<void()>& body) {
    expect(begin->lo >= 0 && end->lo >= 0, "a loop counts from 0 or more");
    const Id limit = value(end);
    const Id counter = new_variable(Scalar::Index, value(begin));
    const int64_t trips = std::max<int64_t>(std::min((end - begin)->hi, var.extent()), 0);
    needs_.loop_trips += code().trips * (trips + 1);
    nested(trips, /*is_boundary=*/false, [&] {
      const Words labels = {out_.fresh(), out_.fresh(), out_.fresh(), out_.fresh()};
      const auto [header, start, next, after] = std::tuple(labels[0], labels[1], labels[2], labels[3]);
      go_on(header);
      out_.statement(spv::OpLoopMerge, {after, next, control});
      go_on(out_.fresh());
      const Id now = read(counter, Scalar::Index);
      placement_.bind(var, now);
      out_.statement(spv::OpBranchConditional,
                     {out_.instruction(spv::OpULessThan, out_.type_of(Scalar::Bool), {now, limit}), start, after});
      out_.statement(spv::OpLabel, {start});
      body();
      go_on(next);
      out_.statement(spv::OpStore, {counter, out_.instruction(spv::OpIAdd, out_.type_of(Scalar::Index),
                                                              {now, out_.constant(Scalar::Index, 1)})});
      out_.statement(spv::OpBranch, {header});
      out_.statement(spv::OpLabel, {after});
    });
  }

  Id emit_fold(Expr node) {
    const size_t count = node->args.size() / 2 - 1;
    const std::span<const Expr> inits = node->args.subspan(2, count);
    Words state;
    for (Expr init : inits) state.push_back(new_variable(init->type, value(init)));
    // A driver that unrolled a whole nest would start all its loads at once, and spill.
    const Exprs inside =
        kernel::post_order(Exprs(node->args.begin() + 2, node->args.end()), [&](Expr x) { return x.uses(node[0]); });
    const bool is_nest = std::ranges::any_of(inside, [&](Expr x) { return x.is(Kind::Fold) && x.uses(node[0]); });
    loop(node[0], node[0].like(0), node[1], is_nest ? spv::LoopControlDontUnrollMask : spv::LoopControlMaskNone, [&] {
      for (size_t i = 0; i < count; ++i)
        placement_.bind(node.pool().placeholder(node[0], static_cast<int>(i), inits[i]->type),
                        read(state[i], inits[i]->type));
      const Words nexts = values(node->args.subspan(2 + count));
      for (size_t i = 0; i < count; ++i) out_.statement(spv::OpStore, {state[i], nexts[i]});
    });
    for (size_t i = 0; i < count; ++i) state[i] = read(state[i], inits[i]->type);
    return (folds_[node->id] = state)[0];
  }

  Id emit_rare_case(Expr node) {
    const Words args = values(node->args);
    const Id result = new_variable(node->type, args[1]);
    branch(args[0], [&] { out_.statement(spv::OpStore, {result, value(kernel::huge_angle(node))}); });
    return read(result, node->type);
  }

  Id emit_table(Expr node) {
    Words entries;
    for (const int64_t entry : node->ints) entries.push_back(out_.constant(node->type, entry));
    const Id type = out_.array_of(out_.type_of(node->type), std::ssize(entries));
    Id& table = tables_[out_.composite(type, entries)];
    if (table == 0) table = out_.variable(spv::StorageClassPrivate, type, out_.composite(type, entries));
    const Id index = value(node[0]);
    return read(out_.instruction(spv::OpAccessChain,
                                 out_.pointer_to(spv::StorageClassPrivate, out_.type_of(node->type)), {table, index}),
                node->type);
  }

  bool is_argument(int buffer) const { return buffer < shader_.argument_count; }

  // The most 32-bit elements of a buffer that one access can move.
  int widest_vector(int buffer) const {
    if (!is_argument(buffer)) return shader_.buffers[buffer].vector_width;
    return memory_->misalignment(buffer, 16) == 0 ? 4 : (memory_->misalignment(buffer, 8) == 0 ? 2 : 1);
  }

  Id convert_word(Id word, Scalar from, Scalar to) {
    return from == to ? word : out_.instruction(spv::OpBitcast, out_.type_of(to), {word});
  }

  Id emit_vector_element(Expr node, int width) {
    const LoadView view(node);
    const int64_t vectors = kernel::ceil_div(view.size, width);
    const Expr index = kernel::clamp_index(floor_div(view.index, width), 0, vectors - 1);
    const Expr name = load(view.buffer, Scalar::I32, vectors, index, view.is_written);
    const Id vector = placement_.once({static_cast<uint32_t>(width), name->id}, name, [&] {
      return is_argument(view.buffer) ? memory_->load_vector(view.buffer, width, value(index))
                                      : arrays_.load_vector(view.buffer, value(index));
    });
    const auto component = static_cast<uint32_t>(floor_mod(view.index, width)->imm);
    const Id word = out_.instruction(spv::OpCompositeExtract, out_.type_of(Scalar::I32), {vector, component});
    return convert_word(word, Scalar::I32, node->type);
  }

  Arrays::Place place_in_array(int buffer, Expr index) {
    const int width = shader_.buffers[buffer].vector_width;
    return {buffer, value(floor_div(index, width)), value(floor_mod(index, width))};
  }

  // Where an element of `bits` lies: its word, counted from the one in which the buffer starts, and its shift.
  std::pair<Expr, Expr> place_in_word(int buffer, int bits, Expr index) const {
    const Expr place = index + 8 * memory_->misalignment(buffer) / bits;
    return {floor_div(place, 32 / bits), from_index(floor_mod(place, 32 / bits) * bits, Scalar::I32)};
  }

  // For each argument, a number past the shader's own buffers names the 32-bit words that the argument lies in.
  int words_of(int argument) const { return static_cast<int>(shader_.buffers.size()) + argument; }

  Id emit_word_load(const LoadView& words) {
    const int argument = words.buffer - words_of(0);
    const Id index = value(words.index);
    return words.is_written ? memory_->load_shared_word(argument, index)
                            : memory_->load(argument, Scalar::I32, index, /*from_word=*/true);
  }

  // Narrow elements come out of their words, so that neighbours share a load.
  Id emit_load(Expr node) {
    const LoadView view(node);
    if (view.buffer >= words_of(0)) return emit_word_load(view);
    if (const auto wide = vector_loads_.find(node); wide != vector_loads_.end())
      return emit_vector_element(node, wide->second);
    const Expr index = kernel::clamp_index(view.index, 0, view.size - 1);
    if (!is_argument(view.buffer)) return arrays_.load(place_in_array(view.buffer, index));
    const int bits = node.is(Kind::LoadNibble) ? 4 : bits_of(node->type);
    if (bits >= 32) return memory_->load(view.buffer, node->type, value(index));

    const auto [word, shift] = place_in_word(view.buffer, bits, index);
    if (bits > 4 && memory_->has_access(node->type) && (view.is_written || !shift.is(Kind::Const)))
      return memory_->load(view.buffer, node->type, value(index));
    const Expr whole = load(words_of(view.buffer), Scalar::I32, word->hi + 1, word, view.is_written);
    const Expr moved = binary(Kind::Shr, whole, shift);
    return value(bits == 4 ? moved & 15 : bitcast(cast(moved, kernel::integer_of(bits)), node->type));
  }

  Id compute(Expr node) {
    // The loops of elementary functions share a variable, so one must be over before the next begins.
    if (node.is(Kind::Math)) values(node->args);
    if (const Expr expanded = expand_for_gpu(node, target_)) return value(expanded);
    switch (node->kind) {
      case Kind::Load:
      case Kind::LoadNibble: return emit_load(node);
      case Kind::Library: return emit_rare_case(node);
      case Kind::Table: return emit_table(node);
      case Kind::Fold: return emit_fold(node);
      case Kind::Result: value(node[0]); return folds_[node[0]->id][node->imm];
      default: break;
    }
    expect(!node->args.empty(), "a variable is bound where it is used");
    return emit_arithmetic(out_, node, values(node->args), target_.gpu_tuning);
  }

  Id value(Expr expr) {
    if (expr.is(Kind::Const)) return out_.constant(expr->type, expr->imm);
    return placement_.once({0, expr->id}, expr, [&] { return compute(expr); });
  }

  Words values(std::span<const Expr> exprs) {
    Words ids;
    for (Expr expr : exprs) ids.push_back(value(expr));
    return ids;
  }

  // Computes what the store of a vector needs, and returns what does it.
  std::function<void()> prepare_vector(const kernel::Stores& parts) {
    const int width = static_cast<int>(parts.size());
    const int buffer = parts[0].buffer;
    Words words;
    for (const kernel::Store& part : parts) words.push_back(value(bits(part.value)));
    const Id vector =
        out_.instruction(spv::OpCompositeConstruct, out_.vector_of(out_.type_of(Scalar::I32), width), words);
    const Id index = value(floor_div(parts[0].index, width));
    if (is_argument(buffer)) return [=, this] { memory_->store_vector(buffer, width, index, vector); };
    return [=, this] { arrays_.store_vector(buffer, index, vector); };
  }

  // The same for one element.
  std::function<void()> prepare(const kernel::Store& store) {
    const Scalar type = store.value->type;
    const int buffer = store.buffer;
    if (!is_argument(buffer)) {
      const Arrays::Place place = place_in_array(buffer, store.index);
      return [=, this, element = value(store.value)] { arrays_.store(place, element); };
    }
    if (!memory_->has_access(type)) {
      const auto [word, shift] = place_in_word(buffer, bits_of(type), store.index);
      auto moved = [&, count = shift](Expr x) { return binary(Kind::Shl, unsigned_cast(bits(x), Scalar::I32), count); };
      const Words ids = values(std::array{word, ~moved(store.value.like_bits(-1)), moved(store.value)});
      return [=, this] { memory_->store_in_word(buffer, ids[0], ids[1], ids[2]); };
    }
    const Words ids = values(std::array{store.index, store.value});
    return [=, this] { memory_->store(buffer, type, ids[0], ids[1]); };
  }

  // Does each action where its guard holds. Neighbours with the same guard share a branch.
  using Guarded = std::vector<std::pair<Id, std::function<void()>>>;
  void emit_guarded(const Guarded& actions) {
    for (auto first = actions.begin(); first != actions.end();) {
      const Id guard = first->first;
      const auto last = std::find_if(first, actions.end(), [&](const auto& other) { return other.first != guard; });
      const auto run = [&] { std::for_each(first, last, [](const auto& action) { action.second(); }); };
      if (guard == out_.constant(Scalar::Bool, 1)) {
        run();
      } else {
        branch(guard, run);
      }
      first = last;
    }
  }

  void emit_write(const kernel::Stores& stores) {
    Guarded actions;
    for (const kernel::Stores& parts : group_into_vectors(stores, vector_widths()))
      actions.emplace_back(value(parts[0].guard), parts.size() == 1 ? prepare(parts[0]) : prepare_vector(parts));
    emit_guarded(actions);
  }

  VectorWidths vector_widths() const {
    return [this](int buffer, int width) {
      return is_argument(buffer) ? width <= widest_vector(buffer) : width == widest_vector(buffer);
    };
  }

  void emit_atomic_write(const Statement& statement) {
    Guarded actions;
    for (const kernel::Store& store : statement.stores) {
      const bool is_global = is_argument(store.buffer);
      const Id pointer = is_global ? memory_->word_pointer(store.buffer, value(store.index))
                                   : arrays_.pointer(place_in_array(store.buffer, store.index));
      const Words operands = {pointer, out_.word(is_global ? spv::ScopeDevice : spv::ScopeWorkgroup), out_.word(0),
                              value(store.value)};
      actions.emplace_back(value(store.guard), [=, this, op = atomic_op(statement.combiner)] {
        out_.instruction(op, out_.type_of(Scalar::I32), operands);
      });
    }
    emit_guarded(actions);
  }

  void emit_shuffled_write(const Statement& statement) {
    out_.require(spv::CapabilityGroupNonUniformShuffle);
    std::vector<std::pair<Arrays::Place, Id>> results;
    for (const kernel::Store& store : statement.stores) {
      const Words operands = {out_.word(spv::ScopeSubgroup), value(store.value), out_.word(statement.end->imm)};
      const Id shuffled = out_.instruction(spv::OpGroupNonUniformShuffleXor, out_.type_of(store.value->type), operands);
      results.emplace_back(place_in_array(store.buffer, store.index), shuffled);
    }
    for (const auto& [place, shuffled] : results) arrays_.store(place, shuffled);
  }

  void emit_matrix_op(const Statement& statement) {
    const bool touches_memory = statement.end != Expr();
    const Pointer& last = statement.pointers.back();
    arrays_.emit_matrix_op(statement, touches_memory ? place_in_array(last.buffer, last.index) : Arrays::Place());
  }

  void emit_for(const Statement& statement) {
    if (statement.loop == LoopKind::Serial) {
      loop(statement.var, statement.value, statement.end, spv::LoopControlMaskNone, [&] { emit(statement.bodies[0]); });
    } else {
      placement_.bind(statement.var, own_step(statement.loop));
      emit(statement.bodies[0]);
    }
  }

  void emit_while(const Statement& statement) {
    nested(1, /*is_boundary=*/true, [&] {
      const Words labels = {out_.fresh(), out_.fresh(), out_.fresh(), out_.fresh()};
      const auto [header, start, next, after] = std::tuple(labels[0], labels[1], labels[2], labels[3]);
      go_on(header);
      out_.statement(spv::OpLoopMerge, {after, next, spv::LoopControlMaskNone});
      go_on(out_.fresh());
      emit(statement.bodies[0]);
      out_.statement(spv::OpBranchConditional, {value(statement.value), start, after});
      placement_.end_statement();
      out_.statement(spv::OpLabel, {start});
      emit(statement.bodies[1]);
      go_on(next);
      out_.statement(spv::OpBranch, {header});
      out_.statement(spv::OpLabel, {after});
    });
  }

  void emit_if(const Statement& statement) {
    const Id condition = value(statement.value);
    placement_.end_statement();
    branch(condition, [&] { emit(statement.bodies[0]); });
  }

  void emit(const Block& block) {
    for (const Statement& statement : block) {
      find_vector_loads(statement, vector_widths(), vector_loads_);
      switch (statement.form) {
        case Form::Write: emit_write(statement.stores); break;
        case Form::For: emit_for(statement); break;
        case Form::Let: placement_.bind(statement.var, value(statement.value)); break;
        case Form::Group:
        case Form::Scope: nested(1, statement.form == Form::Scope, [&] { emit(statement.bodies[0]); }); break;
        case Form::WriteShuffled: emit_shuffled_write(statement); break;
        case Form::WriteAtomic: emit_atomic_write(statement); break;
        case Form::Barrier: arrays_.emit_barrier(statement.barrier); break;
        case Form::Matrix: emit_matrix_op(statement); break;
        case Form::If: emit_if(statement); break;
        case Form::While: emit_while(statement); break;
        case Form::Case:
        case Form::Call:
        case Form::Copy: fail(ErrorKind::Internal, "a shader has a statement that only CPUs run");
      }
      placement_.end_statement();
    }
  }

  const Shader& shader_;
  const Target& target_;
  Assembler out_;
  Arrays arrays_;
  Placement placement_;
  std::optional<Memory> memory_;
  GpuFeatures needs_;
  kernel::ExprMap<int> vector_loads_;
  std::unordered_map<uint32_t, Words> folds_;
  std::map<Id, Id> tables_;  // By their contents.
};

}  // namespace

Spirv emit_spirv(Shader shader, const Target& target, std::vector<int> misalignments) {
  use_whole_words(shader.body, {misalignments, shader.argument_count});
  return Emitter(shader, target).run(std::move(misalignments));
}

}  // namespace canter::gpu
