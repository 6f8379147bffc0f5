#include "runtime/model/sizing.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"

namespace canter::bundle {
namespace {

// Calls `copy(dense offset, padded offset, bytes)` for each run of elements that has no padding in it.
void for_each_run(const Padding& padding, const auto& copy) {
  const auto& [sizes, extents, bits] = padding;
  if (product(sizes) == 0) return;
  const auto run = static_cast<size_t>(sizes.back() * bits / 8);
  const auto pitch = static_cast<size_t>(extents.back() * bits / 8);
  for (int64_t number = 0; number < product(sizes) / sizes.back(); ++number) {
    int64_t row = 0;
    int64_t rest = number;
    int64_t stride = 1;
    for (size_t i = sizes.size() - 1; i-- > 0; rest /= sizes[i], stride *= extents[i]) row += rest % sizes[i] * stride;
    copy(number * run, row * pitch, run);
  }
}

Ints evaluate(const Sizes& sizes, std::span<const int64_t> values) {
  Ints numbers;
  numbers.reserve(sizes.size());
  for (const Size& size : sizes) numbers.push_back(size.evaluate(values));
  return numbers;
}

const Lengths& lengths_of(const Entry& entry) {
  if (!entry.lengths) fail(ErrorKind::Invalid, "{} has fixed sizes", entry.name);
  return *entry.lengths;
}

}  // namespace

void Padding::spread(const void* dense, void* padded) const {
  for_each_run(*this, [&](size_t from, size_t to, size_t bytes) {
    std::memcpy(static_cast<std::byte*>(padded) + to, static_cast<const std::byte*>(dense) + from, bytes);
  });
}

void Padding::trim(const void* padded, void* dense) const {
  for_each_run(*this, [&](size_t to, size_t from, size_t bytes) {
    std::memcpy(static_cast<std::byte*>(dense) + to, static_cast<const std::byte*>(padded) + from, bytes);
  });
}

Sizing::Sizing(const Entry& entry) : entry_(entry), lengths_(lengths_of(entry)), table_(parse(lengths_.table)) {
  for (const Requirement& requirement : lengths_.requirements) {
    requirements_.push_back(Size::parse(requirement.holds, lengths_.symbols));
  }
  for (const std::vector<Port>* ports : {&entry.parameters, &entry.results}) {
    for (const Port& port : *ports) {
      Formulas& formulas = ports_.emplace_back(Formulas{&port, {}, parse(port.factors)});
      for (size_t i = 0; i < port.spec.shape.size(); ++i) {
        formulas.shape.push_back(port.varies(i) ? Size::parse(port.sizes[i], lengths_.symbols) : port.spec.shape[i]);
      }
    }
  }
}

Sizes Sizing::parse(const std::vector<std::string>& texts) const {
  Sizes sizes;
  for (const std::string& text : texts) sizes.push_back(Size::parse(text, lengths_.symbols));
  return sizes;
}

Ints Sizing::solve(std::span<const canter_tensor> arguments) const {
  Ints values;
  for (const Symbol& symbol : lengths_.symbols) values.push_back(symbol.range.least);
  // From the last, so that a symbol's first use decides it, and a later one is what disagrees.
  auto argument = arguments.rbegin();
  for (size_t i = entry_.parameters.size(); i-- > 0 && argument != arguments.rend();) {
    if (entry_.parameters[i].variable != kFromCaller) continue;
    const Sizes& shape = ports_[i].shape;
    const canter_tensor& given = *argument++;
    if (given.rank != std::ssize(shape) || given.shape == nullptr) continue;
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (const auto solved = shape[axis].solve(given.shape[axis])) values[solved->first] = solved->second;
    }
  }
  return values;
}

void Sizing::check_ranges(std::span<const int64_t> values) const {
  const Symbols& symbols = lengths_.symbols;
  if (values.size() != symbols.size()) {
    fail(ErrorKind::Invalid, "{} has {} lengths, but was given {}", entry_.name, symbols.size(), values.size());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& [name, range] = symbols[i];
    if (range.has(values[i])) continue;
    fail(ErrorKind::Invalid, "{} is {}, which is outside the range {}..{} of {}", name, values[i], range.least,
         range.most, to_string(entry_));
  }
}

bool Sizing::serves(std::span<const int64_t> values) const {
  return std::ranges::equal(lengths_.bucket, values, &Range::has);
}

void Sizing::check_requirements(std::span<const int64_t> values) const {
  for (size_t i = 0; i < requirements_.size(); ++i) {
    if (requirements_[i].evaluate(values) != 0) continue;
    const Requirement& broken = lengths_.requirements[i];
    std::vector<std::string> texts;
    for (const int64_t number : evaluate(parse(broken.values), values)) texts.push_back(std::to_string(number));
    fail(ErrorKind::Invalid, "{} cannot run with {}: {}", entry_.name, describe(values),
         fill_in(broken.message, texts));
  }
}

std::vector<int32_t> Sizing::table(std::span<const int64_t> values) const {
  const Ints numbers = evaluate(table_, values);
  return {numbers.begin(), numbers.end()};
}

Ints Sizing::shape(size_t port, std::span<const int64_t> values) const { return evaluate(ports_[port].shape, values); }

std::optional<Padding> Sizing::padding(size_t port, std::span<const int64_t> values) const {
  const Formulas& formulas = ports_[port];
  if (formulas.factors.empty()) return std::nullopt;
  const DType dtype = formulas.port->spec.dtype;
  Padding padding = {evaluate(formulas.factors, values), formulas.port->extents,
                     is_packed(dtype) ? 4 : 8 * byte_width(dtype)};
  const TensorSpec dense = {dtype, shape(port, values)};
  check_spec(dense);
  const auto fits = [](int64_t size, int64_t extent) { return size >= 0 && size <= extent; };
  if (!std::ranges::equal(padding.sizes, padding.extents, fits) || product(padding.sizes) != product(dense.shape)) {
    fail(ErrorKind::Invalid, "{} has no room for a {}", entry_.name, to_string(dense));
  }
  return padding;
}

std::string Sizing::describe(std::span<const int64_t> values) const {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    text += fmt::format("{}{} = {}", i == 0 ? "" : ", ", lengths_.symbols[i].name, values[i]);
  }
  return text;
}

}  // namespace canter::bundle
