// Random ops outside the core that only move, choose or call. Each comes with its meaning in core ops.
#include "compiler/graph/ir/dimensions.h"
#include "testing/random/generator.h"

namespace canter::random {
namespace {

Value sizes(Builder& b, const Ints& values) {
  return b.constant(Literal::from_integers({DType::I64, {std::ssize(values)}}, values));
}

Value index_constant(Builder& b, int64_t value) { return b.splat({DType::I32, {}}, static_cast<double>(value)); }

void add_clamp(Generator& g) {
  const Item x = g.tamed(g.precise());
  const Value low = g.tamed(g.like(x, {})).value;
  const Value high = g.tamed(g.like(x, x.shape())).value;
  const Value clamped = g.either([&](Builder& b) { return b.op(Op::Clamp, {low, x.value, high}, x.type()); },
                                 [&](Builder& b) {
                                   const Value raised = b.binary(Op::Maximum, x.value, b.broadcast(low, x.shape(), {}));
                                   return b.binary(Op::Minimum, raised, high);
                                 });
  g.add({clamped, x.grade, kSmall});
}

// The larger of two tensors, by way of each op that holds a region or names a function.
void add_call(Generator& g) {
  const Item x = g.tamed(g.precise());
  const Values pair = {x.value, g.tamed(g.like(x, x.shape())).value};
  const Op op = g.choose<Op>({Op::Call, Op::Composite, Op::Map, Op::If, Op::Broadcasting});
  const Value choice = g.fresh({DType::Bool, {}}, Grade::Exact).value;
  auto larger = [](Builder& b, const Values& both) { return Values{b.binary(Op::Maximum, both[0], both[1])}; };
  auto subject = [&](Builder& b) -> Value {
    if (op == Op::Broadcasting)
      return b.op(op, pair, x.type(), {{"op", std::string("maximum")}, {"broadcast_dimensions", sequence(x.rank())}});
    if (op == Op::Map) {
      const Attributes all = {{"dimensions", sequence(x.rank())}};
      return b.node(op, pair, {x.type()}, all, {b.combiner(Op::Maximum, x.dtype())})->result();
    }
    if (op == Op::If) {
      const Region yes = b.region({}, [&](Builder& inner, const Values&) { return larger(inner, pair); });
      return b.node(op, {choice}, {x.type()}, {}, {yes, {.results = {x.value}}})->result();
    }
    const std::string name = "f" + std::to_string(b.module().functions.size());
    b.module().functions.push_back({name, b.region(types_of(pair), larger), {{}, {}}, {{}}});
    const Attributes composite = {{"name", std::string("test.larger")}, {"decomposition", name}};
    return b.op(op, pair, x.type(), op == Op::Call ? Attributes{{"callee", name}} : composite);
  };
  auto meaning = [&](Builder& b) {
    const Value result = larger(b, pair)[0];
    return op == Op::If ? b.select(b.broadcast(choice, x.shape(), {}), result, x.value) : result;
  };
  g.add({g.either(subject, meaning), x.grade, kSmall});
}

void add_identity(Generator& g) {
  const Item x = g.any(1);
  const int64_t dimension = g.between(0, x.rank() - 1);
  const int64_t kind = g.between(0, 2);
  auto subject = [&](Builder& b) {
    if (kind == 0) return b.op(Op::OptimizationBarrier, {x.value}, x.type());
    if (kind == 1) {
      const Value size = b.op(Op::GetDimensionSize, {x.value}, {DType::I32, {}}, {{"dimension", dimension}});
      return b.op(Op::SetDimensionSize, {x.value, size}, x.type(), {{"dimension", dimension}});
    }
    const Type token(DType::Token, {});
    const Values members = {b.op(Op::AfterAll, {b.op(Op::CreateToken, {}, token)}, token), x.value};
    const Value tuple = b.op(Op::Tuple, members, tuple_type(types_of(members)));
    return b.op(Op::GetTupleElement, {tuple}, x.type(), {{"index", int64_t{1}}});
  };
  g.add(x.with(g.either(subject, [&](Builder&) { return x.value; })));
}

void add_dynamic_view(Generator& g) {
  const Item x = g.any(1);
  const Ints zeros(x.rank(), 0);
  const Ints shape = g.reshaping(x.type().size());
  const Ints wider = concatenated({2}, x.shape());
  const Ints places = shifted(sequence(x.rank()), 1);
  Ints edge = zeros;
  edge.back() = g.between(0, x.shape().back() - 1);
  const Value filler = g.tamed(g.like(x, {})).value;
  const Op op = g.choose<Op>(
      {Op::DynamicReshape, Op::DynamicBroadcastInDim, Op::Broadcast, Op::DynamicPad, Op::RealDynamicSlice});
  auto meaning = [&](Builder& b) {
    if (op == Op::DynamicReshape) return b.reshape(x.value, shape);
    if (op == Op::DynamicPad) return b.pad(x.value, filler, edge, zeros);
    return op == Op::RealDynamicSlice ? b.slice(x.value, edge, x.shape()) : b.broadcast(x.value, wider, places);
  };
  auto subject = [&](Builder& b) {
    const Type type = meaning(b).type();
    if (op == Op::DynamicReshape) return b.op(op, {x.value, sizes(b, shape)}, type);
    if (op == Op::Broadcast) return b.op(op, {x.value}, type, {{"broadcast_sizes", Ints{2}}});
    if (op == Op::DynamicBroadcastInDim)
      return b.op(op, {x.value, sizes(b, wider)}, type,
                  {{"broadcast_dimensions", places},
                   {"known_expanding_dimensions", Ints()},
                   {"known_nonexpanding_dimensions", Ints()}});
    if (op == Op::DynamicPad)
      return b.op(op, {x.value, filler, sizes(b, edge), sizes(b, zeros), sizes(b, zeros)}, type);
    return b.op(op, {x.value, sizes(b, edge), sizes(b, x.shape()), sizes(b, Ints(x.rank(), 1))}, type);
  };
  g.add({g.either(subject, meaning), x.grade, std::max(x.bound, kSmall)});
}

void add_source(Generator& g) {
  const Item x = g.any(1);
  const Type type(DType::I32, x.shape());
  const int64_t dimension = g.between(0, x.rank() - 1);
  auto subject = [&](Builder& b) {
    const Value counting = b.op(Op::DynamicIota, {sizes(b, type.shape)}, type, {{"iota_dimension", dimension}});
    const Value three = b.op(Op::ConstantLike, {counting}, type, {{"value", Literal::splat({DType::I32, {}}, 3)}});
    // There is one integer in [4, 5).
    const Value four = b.op(Op::Rng, {index_constant(b, 4), index_constant(b, 5), sizes(b, type.shape)}, type,
                            {{"rng_distribution", std::string("UNIFORM")}});
    return b.binary(Op::Add, counting, b.binary(Op::Add, three, four));
  };
  g.add({g.either(subject, [&](Builder& b) { return b.binary(Op::Add, b.iota(type, dimension), b.splat(type, 7)); })});
}

// The same state gives the same bits, whether or not they are fused with what reads them.
void add_random_bits(Generator& g) {
  const Item x = g.of_type({DType::U32, g.any().shape()}, Grade::Exact);
  const Value state = g.fresh({DType::U64, {2}}, Grade::Exact).value;
  const Attributes algorithm = {{"rng_algorithm", std::string(g.one_in(2) ? "THREE_FRY" : "PHILOX")}};
  auto subject = [&](Builder& b) {
    auto draw = [&](Value from) {
      return b.node(Op::RngBitGenerator, {from}, {state.type(), x.type()}, algorithm)->result(1);
    };
    const Value masked = b.binary(Op::Xor, x.value, draw(state));
    return b.binary(Op::Xor, masked, draw(b.op(Op::OptimizationBarrier, {state}, state.type())));
  };
  g.add({g.either(subject, [&](Builder&) { return x.value; })});
}

void add_row_choice(Generator& g) {
  const Item x = g.any(1);
  const Value rows = g.indices({g.between(1, 5), 1}, x.shape()[0] - 1, DType::I32);
  Ints window = x.shape();
  window[0] = 1;
  Type type = x.type();
  type.shape[0] = rows.shape()[0];
  Attributes numbers = {{"offset_dims", shifted(sequence(x.rank() - 1), 1)},
                        {"collapsed_slice_dims", Ints{0}},
                        {"operand_batching_dims", Ints()},
                        {"start_indices_batching_dims", Ints()},
                        {"start_index_map", Ints{0}},
                        {"index_vector_dim", int64_t{1}}};
  const bool dynamic = g.one_in(2);
  auto subject = [&](Builder& b) {
    if (dynamic) return b.op(Op::DynamicGather, {x.value, rows, sizes(b, window)}, type, numbers);
    return b.op(Op::TorchIndexSelect, {x.value, b.reshape(rows, {type.shape[0]})}, type,
                {{"dim", int64_t{0}}, {"batch_dims", int64_t{0}}});
  };
  auto meaning = [&](Builder& b) {
    Attributes all = numbers;
    all.set("slice_sizes", window);
    return b.op(Op::Gather, {x.value, rows}, type, all);
  };
  g.add(x.with(g.either(subject, meaning)));
}

// Place j of a sorted row holds the least element that more than j elements do not exceed.
Value sorted_rows(Builder& b, Value x) {
  const Ints cube = concatenated(x.shape(), {x.shape()[1]});
  const Value candidates = b.broadcast(x, cube, {0, 1});
  const Value not_above = b.convert(b.compare("LE", b.broadcast(x, cube, {0, 2}), candidates), DType::I32);
  const Value counts = b.broadcast(b.reduce(Op::Add, not_above, index_constant(b, 0), {2}), cube, {0, 1});
  const Value largest = b.reduce(Op::Maximum, x, b.reshape(b.slice(x, {0, 0}, {1, 1}), {}), {0, 1});
  const Value enough = b.compare("GT", counts, b.iota(counts.type(), 2));
  return b.reduce(Op::Minimum, b.select(enough, candidates, b.broadcast(largest, cube, {})), largest, {1});
}

void add_sort(Generator& g) {
  const Ints shape = {g.between(1, 3), g.awkward_size(std::min<int64_t>(g.elements(), 140))};
  const Item x = g.of_type({g.choose<DType>({DType::F32, DType::I32, DType::U8, DType::I64}), shape}, Grade::Whole);
  const int64_t k = g.one_in(2) ? 0 : g.between(1, shape[1]);
  const bool down_columns = g.one_in(2);
  auto subject = [&](Builder& b) {
    const Ints top = {shape[0], k};
    if (k > 0) return b.node(Op::TopK, {x.value}, {{x.dtype(), top}, {DType::I32, top}}, {{"k", k}})->result();
    const Ints order = down_columns ? Ints{1, 0} : Ints{0, 1};
    const Type scalar(x.dtype(), {});
    const Region less = b.region({scalar, scalar}, [](Builder& inner, const Values& both) {
      return Values{inner.compare("LT", both[0], both[1])};
    });
    const Value input = b.transpose(x.value, order);
    return b.transpose(b.node(Op::Sort, {input}, {input.type()}, {{"dimension", order[1]}}, {less})->result(), order);
  };
  auto meaning = [&](Builder& b) {
    const Value sorted = sorted_rows(b, x.value);
    return k > 0 ? b.slice_along(b.reverse(sorted, {1}), 1, 0, k) : sorted;
  };
  g.add(x.with(g.either(subject, meaning)));
}

}  // namespace

void add_decomposed(Generator& g) {
  g.choose<void (*)(Generator&)>({add_clamp, add_call, add_call, add_identity, add_dynamic_view, add_dynamic_view,
                                  add_source, add_random_bits, add_row_choice, add_sort, add_sort})(g);
}

}  // namespace canter::random
