#include <algorithm>
#include <array>
#include <chrono>
#include <future>

#include "backends/cpu/gemm/micro_kernels.h"

namespace oarlock::cpu {

double fma_peak_gflops(int threads, Isa isa) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kWindow{20};
  constexpr int kWindows = 10;
  constexpr int64_t kRounds = 2000;

  // All threads count their work in the same windows of time, and the best window is the peak.
  const gemm::MicroKernels kernels = gemm::micro_kernels(isa);
  std::vector<std::array<double, kWindows>> done(std::max(threads, 1));
  const Clock::time_point start = Clock::now();
  const auto work = [&](size_t thread) {
    std::array<double, kWindows> operations{};
    while (true) {
      const double count = kernels.spin(kRounds);
      const auto window = (Clock::now() - start) / kWindow;
      if (window >= kWindows) break;
      operations[window] += count;
    }
    done[thread] = operations;
  };
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < done.size(); ++i)
    others.push_back(std::async(std::launch::async, work, i));
  work(0);
  for (std::future<void>& other : others) other.get();

  double best = 0;
  for (int window = 0; window < kWindows; ++window) {
    double total = 0;
    for (const auto& operations : done) total += operations[window];
    best = std::max(best, total);
  }
  return best / std::chrono::duration<double, std::nano>(kWindow).count();
}

}  // namespace oarlock::cpu
