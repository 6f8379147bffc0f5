// Prints the machine's peak f32 GFLOP/s and its memory bandwidth in GB/s, on the number of threads given.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

constexpr int kChains = 12;
constexpr int kRounds = 20'000'000;
constexpr int kStreams = 4;
constexpr size_t kVectorsRead = (size_t{1} << 30) / kVectorBytes;

volatile float sink;

void multiply_and_add() {
  const Vector factor = Vector{} + sink * 1e-30F + 0.5F;
  Vector sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = factor + static_cast<float>(i);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) sink = sum[0] + sum[kVectorBytes / 4 - 1];
}

void read(const Vector* data, size_t count) {
  Vector sums[kStreams] = {};
  for (size_t i = 0; i < count / kStreams; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += data[stream * (count / kStreams) + i];
  }
  for (const Vector& sum : sums) sink = sum[0] + sum[kVectorBytes / 4 - 1];
}

template <typename Work>
double best_seconds(int threads, const Work& work) {
  double best = 1e9;
  for (int attempt = 0; attempt < 9; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int i = 0; i < threads; ++i) workers.emplace_back(work, i);
    for (std::thread& worker : workers) worker.join();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  const double computing = best_seconds(threads, [](int) { multiply_and_add(); });
  const std::vector<Vector> data(kVectorsRead, Vector{} + 1);
  const size_t share = kVectorsRead / threads;
  const double reading = best_seconds(threads, [&](int i) { read(&data[i * share], share); });
  std::printf("%g %g\n", 2e-9 * threads * kRounds * kChains * (kVectorBytes / 4.0) / computing,
              1e-9 * static_cast<double>(kVectorsRead * kVectorBytes) / reading);
}
