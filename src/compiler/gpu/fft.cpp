// schedule_row_fft(): Stockham's method, which needs no reordering. A row passes through memory once.
//
//   for each row, by a team of invocations:
//     for each radix, of up to 16:
//       for each butterfly, in registers:  multiply by the twiddle factors, and transform
//       exchange the real parts through shared memory, and then the imaginary ones
#include "compiler/gpu/fft.h"

#include <cmath>
#include <numbers>

#include "abi/routines.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;

constexpr int64_t kSmallestGroup = 64;
constexpr int64_t kBanks = 32;
constexpr double kStageOperations = 50;  // For each element.

enum Argument : uint8_t { kReal, kImaginary, kRootsReal, kRootsImaginary, kResultReal, kResultImaginary };

struct Complex {
  Expr re, im;
};
using Complexes = std::vector<Complex>;

Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator*(Complex a, Complex b) {
  return {mul_add(a.re, b.re, -(a.im * b.im)), mul_add(a.re, b.im, a.im * b.re)};
}

// z e^(-2 pi i turns / period).
Complex rotated(Complex z, int64_t turns, int64_t period) {
  turns %= period;
  if (turns == 0) return z;
  if (4 * turns == period) return {z.im, -z.re};
  if (2 * turns == period) return {-z.re, -z.im};
  if (4 * turns == 3 * period) return {-z.im, z.re};
  const long double angle = -2 * std::numbers::pi_v<long double> * turns / period;
  return z * Complex{z.re.like(static_cast<double>(std::cos(angle))), z.re.like(static_cast<double>(std::sin(angle)))};
}

// The transform of a few values, by Cooley and Tukey's method on the least prime factor.
Complexes butterfly(const Complexes& x) {
  const int64_t size = std::ssize(x);
  if (size == 1) return x;
  int64_t prime = 2;
  while (size % prime != 0) ++prime;
  const int64_t rest = size / prime;
  std::vector<Complexes> parts(prime);
  for (int64_t i = 0; i < size; ++i) parts[i % prime].push_back(x[i]);
  for (Complexes& part : parts) part = butterfly(part);
  Complexes result;
  for (int64_t k = 0; k < size; ++k) {
    Complex sum = parts[0][k % rest];
    for (int64_t p = 1; p < prime; ++p)
      sum = sum + rotated(rotated(parts[p][k % rest], p * (k % rest), size), p * (k / rest), prime);
    result.push_back(sum);
  }
  return result;
}

Ints radices_of(int64_t length) {
  Ints radices;
  for (int64_t radix = routine_name::kRowFftLargestRadix; radix > 1; --radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  expect(length == 1, "a row's length has only small factors");
  return radices;
}

// One of a row's values in an invocation's registers.
struct Element {
  Expr place;   // In the row.
  Expr exists;  // The last butterflies may not go round the team.
  Complex value;
};
using Elements = std::vector<Element>;

class RowTransform {
 public:
  RowTransform(const RoutineStep& step, const Target& target, int arguments)
      : type_(step.specs[0].dtype == DType::F64 ? Scalar::F64 : Scalar::F32),
        rows_(step.specs[0].shape[0]),
        length_(step.specs[0].shape[1]),
        radices_(radices_of(length_)),
        team_size_(std::min(length_ / radices_[0], full_group(target))),
        teams_(std::max<int64_t>(kSmallestGroup / team_size_, 1)),
        // Padding spreads the first stage's strided stores over the banks.
        is_padded_(teams_ * (length_ + length_ / kBanks) * bytes_of(type_) <= target.gpu.shared_bytes),
        pitch_(length_ + (is_padded_ ? length_ / kBanks : 0)),
        shader_(std::make_shared<kernel::Pool>(), arguments, ceil_div(rows_, teams_), teams_ * team_size_,
                {"fft", {{"team_size", team_size_}}}),
        exchanged_(shader_.add_array(MemorySpace::Workgroup, type_, teams_ * pitch_)),
        team_(floor_div(shader_.invocation, team_size_)),
        row_(shader_.group * teams_ + team_) {}

  double operations() const { return kStageOperations * static_cast<double>(rows_ * length_ * std::ssize(radices_)); }

  Shader build() && {
    Elements elements = inputs_of(radices_[0]);
    for (Element& element : elements) {
      const Expr index = row_ * length_ + element.place;
      element.value = {load(kReal, type_, rows_ * length_, index), load(kImaginary, type_, rows_ * length_, index)};
    }
    int64_t done = 1;  // The length of the transforms so far.
    for (size_t stage = 0; stage < radices_.size(); done *= radices_[stage++]) {
      if (stage > 0) elements = exchange(std::move(elements), inputs_of(radices_[stage]));
      transform(elements, radices_[stage], done);
    }
    Statement& results = shader_.body.emplace_back();
    for (const auto& [place, exists, value] : elements) {
      results.stores.push_back({kResultReal, row_ * length_ + place, value.re, exists & in_range(row_, rows_)});
      results.stores.push_back({kResultImaginary, row_ * length_ + place, value.im, exists & in_range(row_, rows_)});
    }
    return std::move(shader_);
  }

 private:
  // The places of the invocation's butterflies of a stage, one butterfly after the other.
  Elements inputs_of(int64_t radix) const {
    const int64_t butterflies = length_ / radix;
    Elements elements;
    for (int64_t first = 0; first < butterflies; first += team_size_) {
      const Expr number = floor_mod(shader_.invocation, team_size_) + first;
      for (int64_t i = 0; i < radix; ++i)
        elements.push_back(
            {kernel::min_index(number, butterflies - 1) + i * butterflies, in_range(number, butterflies)});
    }
    return elements;
  }

  // The root at `turns`, to a power. Most are products of two others, since loading all takes too many registers.
  Complex twiddle(Expr turns, int64_t power) const {
    if (power > 4 && power % 4 != 0) return twiddle(turns, power - power % 4) * twiddle(turns, power % 4);
    return {load(kRootsReal, type_, length_, turns * power), load(kRootsImaginary, type_, length_, turns * power)};
  }

  void transform(Elements& elements, int64_t radix, int64_t done) const {
    for (size_t first = 0; first < elements.size(); first += radix) {
      const Expr number = elements[first].place;
      const Expr phase = floor_mod(number, done);
      const Expr turns = phase * (length_ / (done * radix));
      Complexes inputs;
      for (int64_t i = 0; i < radix; ++i) {
        const Complex value = elements[first + i].value;
        inputs.push_back(done == 1 || i == 0 ? value : value * twiddle(turns, i));
      }
      const Complexes outputs = butterfly(inputs);
      for (int64_t i = 0; i < radix; ++i) {
        elements[first + i].place = floor_div(number, done) * (done * radix) + phase + i * done;
        elements[first + i].value = outputs[i];
      }
    }
  }

  Expr slot_of(Expr place) const { return team_ * pitch_ + (is_padded_ ? place + floor_div(place, kBanks) : place); }

  // Has all of `values` computed by one statement, and replaces them with variables.
  void keep_all(const std::vector<Expr*>& values) {
    Statement statement;
    for (Expr* value : values) {
      const Variable variable(shader_, type_);
      statement.stores.push_back(variable.becomes(std::exchange(*value, *variable)));
    }
    shader_.body.push_back(std::move(statement));
  }

  // Gives `wanted` the values that the team has at their places.
  Elements exchange(Elements held, Elements wanted) {
    std::vector<Expr*> outputs;
    for (Element& element : held) outputs.insert(outputs.end(), {&element.value.re, &element.value.im});
    keep_all(outputs);
    for (const auto part : {&Complex::re, &Complex::im}) {
      Statement put;
      for (const Element& element : held)
        put.stores.push_back({exchanged_, slot_of(element.place), element.value.*part, element.exists});
      append(shader_.body, {put, barrier()});
      std::vector<Expr*> taken;
      for (Element& element : wanted)
        taken.push_back(&(element.value.*part = shader_.read(exchanged_, slot_of(element.place))));
      keep_all(taken);
      shader_.body.push_back(barrier());
    }
    return wanted;
  }

  Scalar type_;
  int64_t rows_, length_;
  Ints radices_;
  int64_t team_size_, teams_;
  bool is_padded_;
  int64_t pitch_;  // Of a team's row in shared memory.
  Shader shader_;
  int exchanged_;
  Expr team_, row_;
};

}  // namespace

void schedule_row_fft(const RoutineStep& step, const Target& target, Job& job) {
  RowTransform transform(step, target, job.buffer_count);
  const double operations = transform.operations();
  job.add(std::move(transform).build(), operations);
}

}  // namespace canter::gpu
