// Reductions, windows, scans and contractions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "compiler/graph/eval/scalar.h"
#include "compiler/graph/eval/tensor.h"

namespace canter::eval {
namespace {

// The op, if the region does nothing but apply one binary op to its two parameters.
std::optional<Op> sole_op(const Region& region) {
  if (region.nodes.size() != 1 || region.parameters.size() != 2) return std::nullopt;
  Node* node = region.nodes[0];
  const bool plain = node->operands == region.parameters && region.results[0] == node->result();
  if (!plain || node->op == Op::Compare || info(node->op).kind != OpKind::Elementwise) return std::nullopt;
  return node->op;
}

// The running state of a reduction. A plain sum or product of floats is kept as f64.
class Accumulator {
 public:
  Accumulator(const Region& region, const Operands& inputs, const ScalarCall& call)
      : region_(region), inputs_(inputs), call_(call), op_(sole_op(region)) {
    for (const Value result : region.results) dtypes_.push_back(result.dtype());
    if (is_float(dtypes_[0]) && (op_ == Op::Add || op_ == Op::Multiply)) dtypes_[0] = DType::F64;
  }

  // `element(i)` gives a value of input i's type.
  template <typename Element>
  void start(const Element& element) {
    state_.clear();
    append(element);
  }

  template <typename Element>
  void add(const Element& element) {
    append(element);
    if (op_) {
      state_ = {apply_binary(*op_, dtypes_[0], state_[0], state_[1])};
    } else {
      state_ = call_(region_, state_);
    }
  }

  void store(std::vector<Tensor>& results, const Ints& index) const {
    for (size_t i = 0; i < results.size(); ++i) results[i][index] = convert(dtypes_[i], results[i].dtype, state_[i]);
  }

 private:
  template <typename Element>
  void append(const Element& element) {
    for (size_t i = 0; i < dtypes_.size(); ++i) state_.push_back(convert(inputs_[i]->dtype, dtypes_[i], element(i)));
  }

  const Region& region_;
  const Operands& inputs_;
  const ScalarCall& call_;
  std::optional<Op> op_;
  std::vector<DType> dtypes_;
  std::vector<Bits> state_;
};

// Sliding windows over a dilated and padded base.
struct Windows {
  Ints strides, base_dilations, window_dilations, padding;

  Windows(const Node& node, size_t rank, const char* base_name, const char* window_name)
      : strides(ints_or(node, "window_strides", rank, 1)),
        base_dilations(ints_or(node, base_name, rank, 1)),
        window_dilations(ints_or(node, window_name, rank, 1)),
        padding(ints_or(node, "padding", 2 * rank)) {}

  // The base's index under element `offset` of window `window`. It is out of range in padding and in holes.
  int64_t locate(size_t i, int64_t window, int64_t offset) const {
    const int64_t position = window * strides[i] + offset * window_dilations[i] - padding[2 * i];
    return position % base_dilations[i] == 0 ? position / base_dilations[i] : -1;
  }

  Ints locate(const Ints& window, const Ints& offset) const {
    Ints result(window.size());
    for (size_t i = 0; i < result.size(); ++i) result[i] = locate(i, window[i], offset[i]);
    return result;
  }
};

std::vector<Tensor> blank_results(const Node& node) { return {node.types.begin(), node.types.end()}; }

std::vector<Tensor> reduce(const Node& node, const Operands& operands, const ScalarCall& call) {
  std::vector<Tensor> results = blank_results(node);
  const Ints& shape = operands[0]->shape;
  const Ints kept = other_dimensions(shape.size(), node.attributes.ints("dimensions"));
  const Ints reduced = other_dimensions(shape.size(), kept);
  Accumulator accumulator(node.regions[0], operands, call);
  Ints from(shape.size());
  for_each_index(results[0].shape, [&](const Ints& index) {
    place(from, kept, index);
    accumulator.start([&](size_t i) { return operands[results.size() + i]->elements[0]; });
    for_each_index(pick(shape, reduced), [&](const Ints& inner) {
      place(from, reduced, inner);
      accumulator.add([&](size_t i) { return (*operands[i])[from]; });
    });
    accumulator.store(results, index);
  });
  return results;
}

std::vector<Tensor> reduce_window(const Node& node, const Operands& operands, const ScalarCall& call) {
  std::vector<Tensor> results = blank_results(node);
  const Windows windows(node, operands[0]->shape.size(), "base_dilations", "window_dilations");
  const auto initial = [&](size_t i) { return operands[results.size() + i]->elements[0]; };
  Accumulator accumulator(node.regions[0], operands, call);
  for_each_index(results[0].shape, [&](const Ints& index) {
    accumulator.start(initial);
    for_each_index(node.attributes.ints("window_dimensions"), [&](const Ints& offset) {
      const Ints from = windows.locate(index, offset);
      accumulator.add([&](size_t i) { return operands[i]->contains(from) ? (*operands[i])[from] : initial(i); });
    });
    accumulator.store(results, index);
  });
  return results;
}

std::vector<Tensor> scan(const Node& node, const Operands& operands, const ScalarCall& call) {
  std::vector<Tensor> results = blank_results(node);
  const int64_t dimension = node.attributes.integer("dimension");
  Ints lines = operands[0]->shape;
  const int64_t length = std::exchange(lines[dimension], 1);
  Accumulator accumulator(node.regions[0], operands, call);
  for_each_index(lines, [&](Ints index) {
    const auto element = [&](size_t i) { return (*operands[i])[index]; };
    for (int64_t step = 0; step < length; ++step) {
      index[dimension] = node.attributes.flag("reverse") ? length - 1 - step : step;
      if (step == 0) {
        accumulator.start(element);
      } else {
        accumulator.add(element);
      }
      accumulator.store(results, index);
    }
  });
  return results;
}

Tensor select_and_scatter(const Node& node, const Operands& operands, const ScalarCall& call) {
  const Tensor& x = *operands[0];
  const Tensor& source = *operands[1];
  const Windows windows(node, x.shape.size(), "base_dilations", "window_dilations");
  Tensor result(node.type(), convert(operands[2]->dtype, node.type().dtype, operands[2]->elements[0]));
  for_each_index(source.shape, [&](const Ints& index) {
    std::optional<Ints> chosen;
    for_each_index(ints_or(node, "window_dimensions", x.shape.size(), 1), [&](const Ints& offset) {
      const Ints at = windows.locate(index, offset);
      if (x.contains(at) && (!chosen || call(node.regions[0], {x[*chosen], x[at]})[0] == 0)) chosen = at;
    });
    if (!chosen) return;
    result[*chosen] = call(node.regions[1], {result[*chosen], convert(source.dtype, result.dtype, source[index])})[0];
  });
  return result;
}

// A sum of products, as f64 for float results and in the result's own type otherwise.
class SumOfProducts {
 public:
  SumOfProducts(const Node& node, const Tensor& lhs, const Tensor& rhs)
      : lhs_(lhs), rhs_(rhs), result_(node.type().dtype), work_(is_float(result_) ? DType::F64 : result_) {}

  void add(const Ints& lhs_index, const Ints& rhs_index) {
    const Bits a = lhs_.contains(lhs_index) ? convert(lhs_.dtype, work_, lhs_[lhs_index]) : 0;
    const Bits b = convert(rhs_.dtype, work_, rhs_[rhs_index]);
    sum_ = apply_binary(Op::Add, work_, sum_, apply_binary(Op::Multiply, work_, a, b));
  }

  Bits finish() { return convert(work_, result_, std::exchange(sum_, 0)); }

 private:
  const Tensor& lhs_;
  const Tensor& rhs_;
  DType result_, work_;
  Bits sum_ = 0;
};

Tensor dot_general(const Node& node, const Tensor& lhs, const Tensor& rhs) {
  const Ints lhs_batch = ints_or(node, "lhs_batching_dimensions");
  const Ints rhs_batch = ints_or(node, "rhs_batching_dimensions");
  const Ints lhs_contracting = ints_or(node, "lhs_contracting_dimensions");
  const Ints rhs_contracting = ints_or(node, "rhs_contracting_dimensions");
  const Ints lhs_free = other_dimensions(lhs.shape.size(), concatenated(lhs_batch, lhs_contracting));
  const Ints rhs_free = other_dimensions(rhs.shape.size(), concatenated(rhs_batch, rhs_contracting));
  const Ints contracted = pick(lhs.shape, lhs_contracting);
  Ints a(lhs.shape.size());
  Ints b(rhs.shape.size());
  SumOfProducts sum(node, lhs, rhs);
  return generate(node.type(), [&](const Ints& index) {
    place(a, lhs_batch, index);
    place(b, rhs_batch, index);
    place(a, lhs_free, index, lhs_batch.size());
    place(b, rhs_free, index, lhs_batch.size() + lhs_free.size());
    for_each_index(contracted, [&](const Ints& inner) {
      place(a, lhs_contracting, inner);
      place(b, rhs_contracting, inner);
      sum.add(a, b);
    });
    return sum.finish();
  });
}

Tensor convolution(const Node& node, const Tensor& input, const Tensor& kernel) {
  const auto dimension = [&](const char* name) { return node.attributes.integer(name); };
  const Ints input_spatial = ints_or(node, "input_spatial_dimensions");
  const Ints kernel_spatial = ints_or(node, "kernel_spatial_dimensions");
  const Ints output_spatial = ints_or(node, "output_spatial_dimensions");
  const Ints reversed = ints_or(node, "window_reversal", input_spatial.size());
  const Windows windows(node, input_spatial.size(), "lhs_dilation", "rhs_dilation");
  const Ints taps = pick(kernel.shape, kernel_spatial);
  const int64_t input_feature = dimension("input_feature_dimension");
  const int64_t kernel_input_feature = dimension("kernel_input_feature_dimension");
  const int64_t channels = kernel.shape[kernel_input_feature];
  const int64_t features = node.type().shape[dimension("output_feature_dimension")];
  const int64_t batches = node.type().shape[dimension("output_batch_dimension")];
  Ints a(input.shape.size());
  Ints b(kernel.shape.size());
  SumOfProducts sum(node, input, kernel);
  return generate(node.type(), [&](const Ints& index) {
    const int64_t feature = index[dimension("output_feature_dimension")];
    const int64_t feature_group = feature / (features / dimension("feature_group_count"));
    const int64_t batch_group = feature / (features / dimension("batch_group_count"));
    a[dimension("input_batch_dimension")] = batch_group * batches + index[dimension("output_batch_dimension")];
    b[dimension("kernel_output_feature_dimension")] = feature;
    for_each_index(taps, [&](const Ints& tap) {
      for (size_t i = 0; i < tap.size(); ++i) {
        a[input_spatial[i]] = windows.locate(i, index[output_spatial[i]], tap[i]);
        b[kernel_spatial[i]] = reversed[i] != 0 ? taps[i] - 1 - tap[i] : tap[i];
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        a[input_feature] = feature_group * channels + channel;
        b[kernel_input_feature] = channel;
        sum.add(a, b);
      }
    });
    return sum.finish();
  });
}

// In two passes over each row, in f64, and with weights that are not rounded.
std::vector<Tensor> attention(const Node& node, const Operands& operands, const ScalarCall& call) {
  const Tensor& scores = *operands[0];
  const bool has_softmax = node.attributes.flag("softmax");
  const Ints batch = ints_or(node, "lhs_batching_dimensions");
  const Ints keys = ints_or(node, "lhs_contracting_dimensions");
  const Ints rows = other_dimensions(scores.shape.size(), concatenated(batch, keys));
  const Ints value_batch = ints_or(node, "rhs_batching_dimensions");
  const Ints value_keys = ints_or(node, "rhs_contracting_dimensions");
  const Tensor* values = operands.size() > 1 ? operands[1] : nullptr;
  const size_t value_rank = values != nullptr ? values->shape.size() : 0;
  const Ints columns = other_dimensions(value_rank, concatenated(value_batch, value_keys));
  const auto real = [](const Tensor& x, const Ints& at) {
    return std::bit_cast<double>(convert(x.dtype, DType::F64, x[at]));
  };
  const auto single = [](double x) { return convert(DType::F64, DType::F32, std::bit_cast<Bits>(x)); };

  std::vector<Tensor> results = blank_results(node);
  Ints in_scores(scores.shape.size());
  Ints in_values(value_rank);
  for_each_index(results[0].shape, [&](const Ints& index) {
    place(in_scores, concatenated(batch, rows), index);
    place(in_values, value_batch, index);
    place(in_values, columns, index, batch.size() + rows.size());
    const auto for_each_key = [&](const auto& visit) {
      for_each_index(pick(scores.shape, keys), [&](const Ints& key) {
        place(in_scores, keys, key);
        place(in_values, value_keys, key);
        visit(real(scores, in_scores));
      });
    };
    double maximum = -HUGE_VAL;
    for_each_key([&](double score) { maximum = score > maximum || std::isnan(score) ? score : maximum; });
    double sum = 0;
    double weighted = 0;
    for_each_key([&](double score) {
      const double weight = has_softmax ? std::exp(score - (maximum == -HUGE_VAL ? 0 : maximum)) : score;
      sum += weight;
      if (values != nullptr) weighted += weight * real(*values, in_values);
    });

    std::vector<Bits> totals = {single(sum)};
    if (has_softmax) totals.insert(totals.begin(), single(maximum));
    if (values != nullptr) totals.push_back(single(weighted));
    const std::vector<Bits> elements = call(node.regions[0], totals);
    for (size_t i = 0; i < results.size(); ++i) results[i][index] = elements[i];
  });
  return results;
}

}  // namespace

std::vector<Tensor> evaluate_reduction(const Node& node, const Operands& operands, const ScalarCall& call) {
  switch (node.op) {
    case Op::Reduce: return reduce(node, operands, call);
    case Op::ReduceWindow: return reduce_window(node, operands, call);
    case Op::Scan: return scan(node, operands, call);
    case Op::SelectAndScatter: return {select_and_scatter(node, operands, call)};
    case Op::Attention: return attention(node, operands, call);
    case Op::Scores:
    case Op::DotGeneral: return {dot_general(node, *operands[0], *operands[1])};
    case Op::Convolution: return {convolution(node, *operands[0], *operands[1])};
    default: fail_at(node, ErrorKind::Internal, "this is not a reduction");
  }
}

}  // namespace canter::eval
