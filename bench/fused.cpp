// A loop written for one law of one variable, as a measure of what the formula engine costs.
// couplings.py defines OWN, and LINK (of x and u) or else SOURCE0, SOURCE1 (of u) and TOTAL.
#include <cmath>
#include <vector>

#include "random.hpp"

using netlaw::Index;

extern "C" void run(Index n, Index runs, Index steps, double dt, double noise, const int* starts,
                    const int* sources, const double* weights, const double* strengths,
                    double* states, int threads) {
  constexpr Index kBlock = 256;
#pragma omp parallel for num_threads(threads) if (runs > 1)
  for (Index r = 0; r < runs; ++r) {
    std::vector<double> other(n), first(n), second(n);
#pragma omp parallel num_threads(threads) if (runs == 1 && n > 1000)
    {
      double *now = states + r * n, *next = other.data(), normals[kBlock], s0[kBlock], s1[kBlock];
      for (Index step = 0; step < steps; ++step, std::swap(now, next)) {
#ifdef SOURCE0
        const auto derive = [&](Index i) {
          const double u = now[i];
          first[i] = SOURCE0;
#ifdef SOURCE1
          second[i] = SOURCE1;
#endif
        };
#endif
        const auto advance = [&](Index begin) {
          const Index count = std::min(kBlock, n - begin);
          netlaw::normals<1>(0, step, r, begin, count, normals);
          for (Index b = 0, i = begin; b < count; ++b, ++i) {
            double a = 0, c = 0;
            for (int k = starts[i]; k < starts[i + 1]; ++k) {
#ifdef LINK
              const double x = now[i], u = now[sources[k]];
              a += weights[k] * (LINK);
#else
              a += weights[k] * first[sources[k]];
#ifdef SOURCE1
              c += weights[k] * second[sources[k]];
#endif
#endif
            }
            s0[b] = a, s1[b] = c;
          }
          for (Index b = 0, i = begin; b < count; ++b, ++i) {
            [[maybe_unused]] const double x = now[i], a = s0[b], c = s1[b], strength = strengths[i],
                                          p = first[i], q = second[i];
            next[i] = x + dt * (OWN + TOTAL) + noise * normals[b];
          }
        };
        if (n <= 1000) {
#ifdef SOURCE0
          for (Index i = 0; i < n; ++i) derive(i);
#endif
          for (Index begin = 0; begin < n; begin += kBlock) advance(begin);
          continue;
        }
#ifdef SOURCE0
#pragma omp for simd
        for (Index i = 0; i < n; ++i) derive(i);
#endif
#pragma omp for schedule(guided)
        for (Index begin = 0; begin < n; begin += kBlock) advance(begin);
      }
    }
  }
}
