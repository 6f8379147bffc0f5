#include "testing/random/generator.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "compiler/graph/ir/dimensions.h"

namespace canter::random {
namespace {

using enum DType;

bool holds_whole_numbers(DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; }

// Results are the values that nothing uses, and a few that something does.
void choose_results(Generator& g, RandomProgram& program, int only) {
  Function& main = program.module.functions[0];
  std::unordered_set<Value, ValueHash> used;
  for (const Region& region : {main.body, g.ways_not_taken()})
    walk(region, [&](const Node& node) { used.insert(node.operands.begin(), node.operands.end()); });
  int count = 0;
  for (const Item& item : g.items()) {
    if (used.contains(item.value) && !g.one_in(6) && &item != &g.items().back()) continue;
    if (count++ != only && only != -1) continue;
    main.body.results.push_back(item.value);
    program.grades.push_back(item.grade);
  }
  main.result_attributes.resize(main.body.results.size());
  main.parameter_attributes.resize(main.body.parameters.size());
  for (int64_t result = 0; result < std::ssize(main.body.results); ++result) {
    for (size_t i = 0; i < main.body.parameters.size(); ++i) {
      Attributes& attributes = main.parameter_attributes[i];
      if (main.body.parameters[i].type() != main.body.results[result].type() || !attributes.entries().empty()) continue;
      if (g.one_in(2)) attributes.set("tf.aliasing_output", result);
      break;
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): each step seeds it, and the sequence must be repeatable.
Generator::Generator(RandomProgram& program, int64_t elements, Spelling spelling)
    : program_(program),
      elements_(elements),
      spelling_(spelling),
      top_(program.module, program.module.functions[0].body) {}

Ints Generator::permutation(int64_t size) {
  Ints order = sequence(size);
  for (int64_t i = 1; i < size; ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Ints Generator::subset(int64_t size) {
  Ints chosen = sequence(size);
  std::erase_if(chosen, [&](int64_t) { return one_in(2); });
  return chosen;
}

int64_t Generator::awkward_size(int64_t most) {
  most = std::max<int64_t>(most, 1);
  const int64_t near_power = (int64_t{1} << between(0, 9)) + between(-1, 1);
  const int64_t size = choose<int64_t>({between(1, 4), between(1, 40), near_power, between(1, 400), between(1, most)});
  return size >= 1 && size <= most ? size : between((most + 1) / 2, most);
}

Ints Generator::shape(int64_t rank, int64_t most_elements) {
  Ints sizes(rank);
  int64_t left = rank;
  for (const int64_t i : permutation(rank)) {
    const auto share = static_cast<int64_t>(3 * std::pow(most_elements, 1.0 / static_cast<double>(left--)));
    sizes[i] = left == 0 && one_in(2) ? between((most_elements + 1) / 2, std::max<int64_t>(most_elements, 1))
                                      : awkward_size(std::min(share, most_elements));
    sizes[i] = std::max<int64_t>(sizes[i], 1);
    most_elements /= sizes[i];
  }
  return sizes;
}

Ints Generator::reshaping(int64_t size) {
  Ints sizes(between(1, 4), 1);
  for (int64_t factor = 2; size > 1; ++factor) {
    for (; size % factor == 0; size /= factor) sizes[between(0, std::ssize(sizes) - 1)] *= factor;
  }
  return sizes;
}

DType Generator::any_dtype() {
  return one_in(3) ? static_cast<DType>(between(0, static_cast<int>(F64))) : arithmetic_dtype();
}

DType Generator::arithmetic_dtype() {
  return choose<DType>({F32, F32, F32, F32, F32, F32, F64, F64, BF16, F16, I32, I32, U32, I64, I8, U8, I16, U64});
}

DType Generator::index_dtype() { return choose<DType>({I32, I32, I32, I64, U32, U8, I8, I16, U16, U64}); }

Literal Generator::literal(const Type& type, Grade grade) {
  std::vector<std::byte> bytes;
  const DType dtype = type.dtype;
  const uint64_t top = uint64_t{1} << (bit_width(dtype) - 1);
  const std::vector<double> special_floats = {0.0, -0.0, 1, -1, 0.5, -2.5, HUGE_VAL, -HUGE_VAL, NAN, 1e-40, 3e9};
  const std::vector<uint64_t> special_integers = {0, 1, ~uint64_t{0}, top, top - 1, uint64_t(bit_width(dtype))};
  for (int64_t i = 0; i < type.size(); ++i) {
    uint64_t bits = engine_();
    if (grade == Grade::Whole) {
      bits = encode_float(dtype, static_cast<double>(between(-kSmall, kSmall)));
    } else if (!is_float(dtype)) {
      if (!one_in(4)) bits = one_in(6) ? choose(special_integers) : between(-20, 20);
    } else if (bit_width(dtype) > 8 && !one_in(16)) {
      bits =
          encode_float(dtype, one_in(16) ? choose(special_floats) : static_cast<double>(between(-99999, 99999)) / 2e4);
    }
    append_element(bytes, dtype, bits);
  }
  return {type, std::move(bytes)};
}

Value Generator::parameter(Literal value) {
  program_.arguments.push_back(std::move(value));
  return top_.parameter(program_.arguments.back().type());
}

Item Generator::fresh(const Type& type, Grade grade) {
  if (grade != Grade::Whole || !holds_whole_numbers(type.dtype)) grade = Grade::Exact;
  if (one_in(12)) return {builder_->constant(literal(Type(type.dtype, {}), grade).with_type(type)), grade, kSmall};
  if (one_in(12) && type.size() <= 100) return {builder_->constant(literal(type, grade)), grade, kSmall};
  if (one_in(12) && type.rank() > 0 && bit_width(type.dtype) >= 32) {
    const int64_t dimension = between(0, type.rank() - 1);
    const Item counting = {builder_->iota(type, dimension), grade, static_cast<double>(type.shape[dimension])};
    return tamed(counting);
  }
  return {parameter(literal(type, grade)), grade, kSmall};
}

Item Generator::any(int64_t least_rank) {
  for (int tries = 0; tries < 4 && !items_.empty() && !one_in(12); ++tries) {
    const Item item = tries == 0 && !one_in(3) ? items_.back() : choose(items_);
    if (item.rank() >= least_rank) return item;
  }
  const int64_t rank = std::max(least_rank, choose<int64_t>({0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5}));
  const DType dtype = any_dtype();
  const Type type(dtype, shape(rank, elements_));
  return fresh(type, one_in(3) ? Grade::Exact : Grade::Whole);
}

Item Generator::precise(int64_t least_rank) {
  const Item item = any(least_rank);
  return item.grade == Grade::Approximate ? fresh(item.type(), Grade::Whole) : item;
}

Item Generator::of_type(const Type& type, Grade grade) {
  if (grade == Grade::Approximate || !holds_whole_numbers(type.dtype)) grade = Grade::Exact;
  for (const int64_t i : permutation(std::ssize(items_))) {
    const Item item = items_[i];
    if (item.grade != grade || item.dtype() != type.dtype || one_in(4)) continue;
    if (item.type().size() == type.size()) return item.with(builder_->reshape(item.value, type.shape));
    Ints dimensions;
    for (int64_t d = 0; d < type.rank() && std::ssize(dimensions) < item.rank(); ++d) {
      if (type.shape[d] == item.shape()[dimensions.size()]) dimensions.push_back(d);
    }
    if (std::ssize(dimensions) == item.rank())
      return item.with(builder_->broadcast(item.value, type.shape, dimensions));
  }
  const Ints kept = one_in(3) ? subset(type.rank()) : sequence(type.rank());
  const Item item = fresh(Type(type.dtype, pick(type.shape, kept)), grade);
  return item.with(builder_->broadcast(item.value, type.shape, kept));
}

Value Generator::indices(const Ints& shape, int64_t limit, DType dtype) {
  const Type type(dtype, shape);
  Ints values(type.size());
  for (int64_t& value : values) {
    value = one_in(8) ? choose<int64_t>({-1, limit + 1, limit + 7, 200, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN})
                      : between(0, limit);
  }
  const Literal literal = Literal::from_integers(type, values);
  return one_in(4) && type.size() <= 100 ? builder_->constant(literal) : parameter(literal);
}

Item Generator::tamed(const Item& item) {
  if (item.grade != Grade::Whole || item.bound <= kSmall) return item;
  Builder& b = *builder_;
  if (one_in(2)) return {b.binary(Op::Remainder, item.value, b.splat(item.type(), kSmall + 1)), Grade::Whole, kSmall};
  const Value capped = b.binary(Op::Minimum, item.value, b.splat(item.type(), kSmall));
  return {b.binary(Op::Maximum, capped, b.splat(item.type(), -kSmall)), Grade::Whole, kSmall};
}

Item Generator::summable(const Item& item, double growth) {
  if (!is_float(item.dtype())) return item;
  const auto fits = [&](const Item& x) { return x.bound * growth <= std::ldexp(1, info(x.dtype()).mantissa_bits + 1); };
  Item whole = item;
  if (item.grade != Grade::Whole) {
    whole = fresh(Type(holds_whole_numbers(item.dtype()) ? item.dtype() : F32, item.shape()), Grade::Whole);
  }
  if (!fits(whole)) whole = tamed(whole);
  for (const DType wider : {F32, F64}) {
    if (!fits(whole)) whole.value = builder_->convert(whole.value, wider);
  }
  return whole;
}

Value Generator::either(const Way& with_any_ops, const Way& with_core_ops) {
  const bool any = spelling_ == Spelling::AnyOps;
  Builder aside(program_.module, not_taken_);
  (any ? with_core_ops : with_any_ops)(aside);
  // A node of its own keeps the twins' values apart in the same way.
  const Value value = (any ? with_any_ops : with_core_ops)(*builder_);
  return builder_->op(Op::Reshape, {value}, value.type());
}

void Generator::step() {
  choose<void (*)(Generator&)>({add_elementwise, add_elementwise,
                                add_elementwise, add_elementwise,
                                add_elementwise, add_elementwise,
                                add_conversion,  add_conversion,
                                add_selection,   add_view,
                                add_view,        add_view,
                                add_view,        add_join,
                                add_join,        add_dynamic_slice,
                                add_gather,      add_scatter,
                                add_reduce,      add_reduce,
                                add_window,      add_select_and_scatter,
                                add_dot,         add_dot,
                                add_convolution, add_loop,
                                add_case,        add_decomposed,
                                add_decomposed,  add_numerical,
                                add_numerical,   add_chlo,
                                add_chlo,        add_device_op})(*this);
}

Values Generator::inside(Builder& nested, const std::function<Values()>& body) {
  Builder* outer = std::exchange(builder_, &nested);
  const size_t count = items_.size();
  ++depth_;
  Values results = body();
  --depth_;
  items_.resize(count);
  builder_ = outer;
  return results;
}

Recipe make_recipe(uint64_t seed) {
  std::mt19937_64 engine(seed);
  constexpr int64_t kSizes[] = {4, 12, 40, 40, 200, 200, 1000, 1000, 5000, 5000, 20'000, 150'000};
  Recipe recipe = {.seed = seed, .elements = kSizes[engine() % std::size(kSizes)]};
  const int most_steps = recipe.elements > 5000 ? 5 : (engine() % 6 == 0 ? 48 : 12);
  recipe.steps.resize(1 + engine() % most_steps);
  std::ranges::generate(recipe.steps, std::ref(engine));
  return recipe;
}

RandomProgram build(const Recipe& recipe, Spelling spelling) {
  RandomProgram program;
  program.module.name = fmt::format("seed_{}", recipe.seed);
  program.module.functions.reserve(256);  // Adding more must not move the first.
  program.module.functions.push_back({.name = "main"});
  Generator g(program, recipe.elements, spelling);
  for (const uint64_t seed : recipe.steps) {
    g.reseed(seed);
    g.step();
  }
  g.reseed(recipe.seed);
  choose_results(g, program, recipe.only_result);
  return program;
}

}  // namespace canter::random
