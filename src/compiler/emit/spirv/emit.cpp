// Statements, loops and memory. Expressions go where loops/placement.h puts them. What changes in a loop lives in a
// function's variable, which drivers turn into registers.
#include "compiler/emit/spirv/emit.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/emit/spirv/arithmetic.h"
#include "compiler/emit/spirv/memory.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/portable_math.h"
#include "compiler/loops/placement.h"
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

class Emitter {
 public:
  Emitter(const Shader& shader, const GpuFeatures& features)
      : shader_(shader),
        features_(features),
        out_(needs_wide_indices(shader)),
        placement_({}, [this](Code& /*from*/, Code& to) { out_.write_to(to.words); }) {}

  Spirv run(std::vector<int> misalignments) && {
    out_.write_to(code().words);
    memory_.emplace(out_, features_, std::move(misalignments));
    for (const Buffer& array : std::span(shader_.buffers).subspan(shader_.argument_count)) {
      arrays_.push_back(out_.variable(storage_of(array), out_.array_of(out_.type_of(array.type), array.size)));
      if (array.space == MemorySpace::Workgroup) needs_.shared_bytes += array.size * out_.held_bits(array.type) / 8;
    }
    bind_built_ins();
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

  static spv::StorageClass storage_of(const Buffer& array) {
    return array.space == MemorySpace::Workgroup ? spv::StorageClassWorkgroup : spv::StorageClassFunction;
  }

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

  void bind_built_ins() {
    const Id word = out_.type_of(Scalar::I32);
    for (const int i : {0, 1}) {
      if (shader_.parameters[i]) placement_.bind(shader_.parameters[i], to_index(memory_->push_constant(i + 1)));
    }
    if (!shader_.subgroup) return;
    out_.require(spv::CapabilityGroupNonUniform);
    out_.require(spv::CapabilityGroupNonUniformArithmetic);
    placement_.bind(shader_.subgroup, to_index(built_in(spv::BuiltInSubgroupId, word)));
    placement_.bind(shader_.subgroup_count, to_index(built_in(spv::BuiltInNumSubgroups, word)));
  }

  // This invocation's step of a parallel loop. The runtime may dispatch the workgroups a few at a time.
  Id own_step(LoopKind kind) {
    const Id word = out_.type_of(Scalar::I32);
    if (kind == LoopKind::Invocations) return to_index(built_in(spv::BuiltInLocalInvocationIndex, word));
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
    needs_.subgroups = out_.uses(spv::CapabilityGroupNonUniform);
    out_.set_mode(spv::ExecutionModeLocalSize, {static_cast<uint32_t>(needs_.invocations), 1, 1});
    auto keep = [&](bool GpuFeatures::* feature, uint32_t bits, spv::Capability capability, spv::ExecutionMode mode) {
      needs_.*feature = features_.*feature && (bits == 32 || needs_.float64);
      if (!(needs_.*feature)) return;
      out_.require(capability);
      out_.set_mode(mode, {bits});
    };
    keep(&GpuFeatures::specials32, 32, spv::CapabilitySignedZeroInfNanPreserve,
         spv::ExecutionModeSignedZeroInfNanPreserve);
    keep(&GpuFeatures::specials64, 64, spv::CapabilitySignedZeroInfNanPreserve,
         spv::ExecutionModeSignedZeroInfNanPreserve);
    keep(&GpuFeatures::subnormals32, 32, spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve);
    keep(&GpuFeatures::subnormals64, 64, spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve);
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

  void loop(Expr var, Expr begin, Expr end, const std::function<void()>& body) {
    expect(begin->lo >= 0 && end->lo >= 0, "a loop counts from 0 or more");
    const Id limit = value(end);
    const Id counter = new_variable(Scalar::Index, value(begin));
    const int64_t trips = std::max<int64_t>(std::min((end - begin)->hi, var.extent()), 0);
    needs_.loop_trips += code().trips * (trips + 1);
    nested(trips, /*is_boundary=*/false, [&] {
      const Words labels = {out_.fresh(), out_.fresh(), out_.fresh(), out_.fresh()};
      const auto [header, start, next, after] = std::tuple(labels[0], labels[1], labels[2], labels[3]);
      go_on(header);
      out_.statement(spv::OpLoopMerge, {after, next, spv::LoopControlMaskNone});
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
    loop(node[0], node[0].like(0), node[1], [&] {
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

  Id array_element(int buffer, Id index) {
    const Buffer& array = shader_.buffers[buffer];
    return out_.instruction(spv::OpAccessChain, out_.pointer_to(storage_of(array), out_.type_of(array.type)),
                            {arrays_[buffer - shader_.argument_count], index});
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
    const Expr index = kernel::clamp_index(view.index, 0, view.size - 1);
    if (view.buffer >= shader_.argument_count) return read(array_element(view.buffer, value(index)), node->type);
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
    if (const Expr expanded = expand_for_gpu(node)) return value(expanded);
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
    return emit_arithmetic(out_, node, values(node->args));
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

  // Computes what a store needs, and returns what does it.
  std::function<void()> prepare(const kernel::Store& store) {
    const Scalar type = store.value->type;
    const int buffer = store.buffer;
    if (buffer < shader_.argument_count && !memory_->has_access(type)) {
      const auto [word, shift] = place_in_word(buffer, bits_of(type), store.index);
      auto moved = [&, count = shift](Expr x) { return binary(Kind::Shl, unsigned_cast(bits(x), Scalar::I32), count); };
      const Words ids = values(std::array{word, ~moved(store.value.like_bits(-1)), moved(store.value)});
      return [=, this] { memory_->store_in_word(buffer, ids[0], ids[1], ids[2]); };
    }
    const Words ids = values(std::array{store.index, store.value});
    if (buffer < shader_.argument_count) return [=, this] { memory_->store(buffer, type, ids[0], ids[1]); };
    return [=, this] { out_.statement(spv::OpStore, {array_element(buffer, ids[0]), ids[1]}); };
  }

  void emit_write(const kernel::Stores& stores) {
    std::vector<std::pair<Id, std::function<void()>>> prepared;
    for (const kernel::Store& store : stores) prepared.emplace_back(value(store.guard), prepare(store));
    for (size_t i = 0; i < stores.size(); ++i) {
      if (stores[i].guard.is_constant(1)) {
        prepared[i].second();
      } else {
        branch(prepared[i].first, prepared[i].second);
      }
    }
  }

  void emit_subgroup_write(const kernel::Store& store) {
    const Words ids = values(std::array{store.index, store.value});
    const Id scope = out_.word(spv::ScopeSubgroup);
    const Id sum =
        out_.instruction(is_real(store.value->type) ? spv::OpGroupNonUniformFAdd : spv::OpGroupNonUniformIAdd,
                         out_.type_of(store.value->type), {scope, spv::GroupOperationReduce, ids[1]});
    branch(out_.instruction(spv::OpGroupNonUniformElect, out_.type_of(Scalar::Bool), {scope}),
           [&] { out_.statement(spv::OpStore, {array_element(store.buffer, ids[0]), sum}); });
  }

  void emit_for(const Statement& statement) {
    if (statement.loop == LoopKind::Serial) {
      loop(statement.var, statement.value, statement.end, [&] { emit(statement.bodies[0]); });
    } else {
      placement_.bind(statement.var, own_step(statement.loop));
      emit(statement.bodies[0]);
    }
  }

  void emit_barrier() {
    out_.statement(spv::OpControlBarrier,
                   {out_.word(spv::ScopeWorkgroup), out_.word(spv::ScopeWorkgroup),
                    out_.word(spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask)});
  }

  void emit(const Block& block) {
    for (const Statement& statement : block) {
      switch (statement.form) {
        case Form::Write: emit_write(statement.stores); break;
        case Form::WriteSubgroup: emit_subgroup_write(statement.stores[0]); break;
        case Form::For: emit_for(statement); break;
        case Form::Let: placement_.bind(statement.var, value(statement.value)); break;
        case Form::Group:
        case Form::Scope: nested(1, statement.form == Form::Scope, [&] { emit(statement.bodies[0]); }); break;
        case Form::Barrier: emit_barrier(); break;
        case Form::If:
        case Form::While:
        case Form::Case:
        case Form::Call:
        case Form::Copy: fail(ErrorKind::Internal, "a shader has a statement that only CPUs run");
      }
      placement_.end_statement();
    }
  }

  const Shader& shader_;
  const GpuFeatures& features_;
  Assembler out_;
  Placement placement_;
  std::optional<Memory> memory_;
  GpuFeatures needs_;
  Words arrays_;
  std::unordered_map<uint32_t, Words> folds_;
  std::map<Id, Id> tables_;  // By their contents.
};

}  // namespace

Spirv emit_spirv(const Shader& shader, const GpuFeatures& features, std::vector<int> misalignments) {
  return Emitter(shader, features).run(std::move(misalignments));
}

}  // namespace canter::gpu
