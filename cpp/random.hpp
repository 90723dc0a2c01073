// Counter-based normals: Philox4x32-10 (Salmon et al., SC'11), then Box-Muller in single precision.
// A draw depends only on its seed, run, step and position, so threads need no shared state.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <cstring>

#include "parallel.hpp"

namespace netlaw {

constexpr Index kCounters = 16;          // Counters enciphered at once.
constexpr Index kDraws = 4 * kCounters;  // Each gives four normals.

// A 32-bit word sits in the low half of a 64-bit lane, where one instruction gives its full
// product. The high halves are ignored. Compilers do not find that instruction by themselves.
#if defined(__AVX512F__)
using Words = __m512i;
inline Words product(Words a, Words b) { return _mm512_mul_epu32(a, b); }
inline Words high_half(Words a) { return _mm512_srli_epi64(a, 32); }
inline Words repeat(std::uint32_t a) { return _mm512_set1_epi64(a); }
#elif defined(__AVX2__)
using Words = __m256i;
inline Words product(Words a, Words b) { return _mm256_mul_epu32(a, b); }
inline Words high_half(Words a) { return _mm256_srli_epi64(a, 32); }
inline Words repeat(std::uint32_t a) { return _mm256_set1_epi64x(a); }
#else
using Words = std::uint64_t;
inline Words product(Words a, Words b) { return (a & 0xffffffff) * b; }
inline Words high_half(Words a) { return a >> 32; }
inline Words repeat(std::uint32_t a) { return a; }
#endif

// Enciphers the counters (position(k), step's two halves, run(k)) into words[word * kCounters + k].
template <class Position, class Run>
EIGEN_ALWAYS_INLINE void philox(std::uint64_t seed, std::uint64_t step, Position position, Run run,
                                std::uint32_t* words) {
  constexpr Index kVectors = kCounters * sizeof(std::uint64_t) / sizeof(Words);
  alignas(64) std::uint64_t lanes[4][kCounters];
  for (Index k = 0; k < kCounters; ++k) {
    lanes[0][k] = position(k);
    lanes[1][k] = step;
    lanes[2][k] = step >> 32;
    lanes[3][k] = run(k);
  }
  Words state[4][kVectors];
  std::memcpy(state, lanes, sizeof state);
  auto key0 = static_cast<std::uint32_t>(seed), key1 = static_cast<std::uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85)
    for (Index v = 0; v < kVectors; ++v) {
      const Words first = product(state[0][v], repeat(0xD2511F53));
      const Words second = product(state[2][v], repeat(0xCD9E8D57));
      state[0][v] = high_half(second) ^ state[1][v] ^ repeat(key0);
      state[2][v] = high_half(first) ^ state[3][v] ^ repeat(key1);
      state[1][v] = second;
      state[3][v] = first;
    }
  std::memcpy(lanes, state, sizeof state);
  for (Index word = 0; word < 4; ++word)
    for (Index k = 0; k < kCounters; ++k)
      words[word * kCounters + k] = static_cast<std::uint32_t>(lanes[word][k]);
}

using Floats = Eigen::Array<float, kCounters, 1>;

// For positive, normal numbers only, which makes it a third of the work of a general one.
EIGEN_ALWAYS_INLINE Floats logarithm(const Floats& u) {
  using Bits = Eigen::Array<std::int32_t, kCounters, 1>;
  Bits bits;
  std::memcpy(bits.data(), u.data(), sizeof bits);
  // u = 2^e m with m within a factor sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
  const Bits e = (bits - 0x3f3504f3).shiftRight<23>();
  bits -= e * (1 << 23);
  Floats m;
  std::memcpy(m.data(), bits.data(), sizeof m);
  const Floats s = (m - 1.f) / (m + 1.f), q = s * s;
  return e.cast<float>() * 0.69314718f + s * (2.f + q * (2.f / 3 + q * (2.f / 5 + q * (2.f / 7))));
}

// Turns kDraws words into normals, and writes each quarter of them `stride` apart.
// The first half of the words give radii (at most 6.7), the second half angles.
template <class Real>
EIGEN_ALWAYS_INLINE void box_muller(const std::uint32_t* words, Real* out, Index stride) {
  using Integers = Eigen::Map<const Eigen::Array<std::int32_t, kCounters, 1>>;
  using Normals = Eigen::Map<Eigen::Array<Real, kCounters, 1>>;
  const auto* integers = reinterpret_cast<const std::int32_t*>(words);
  for (Index pair = 0; pair < 2; ++pair) {
    const Floats drawn = Integers(integers + pair * kCounters).cast<float>();
    const Floats radius = (-2.0f * logarithm((drawn.abs() + 0.5f) * 0x1p-31f)).abs().sqrt();
    // The half angle lies within a quarter turn, where two short Taylor series reach 1e-7.
    const Floats h =
        Integers(integers + (2 + pair) * kCounters).cast<float>() * float(EIGEN_PI * 0x1p-32);
    const Floats q = h * h;
    const Floats sine =
        h + h * q *
                (-1.f / 6 +
                 q * (1.f / 120 + q * (-1.f / 5040 + q * (1.f / 362880 - q * (1.f / 39916800)))));
    const Floats cosine =
        1.f +
        q * (-1.f / 2 +
             q * (1.f / 24 + q * (-1.f / 720 + q * (1.f / 40320 + q * (-1.f / 3628800 +
                                                                       q * (1.f / 479001600))))));
    const Floats along = radius * (cosine * cosine - sine * sine);
    const Floats across = 2.f * radius * sine * cosine;
    Normals(out + pair * stride) = along.cast<Real>();
    Normals(out + (2 + pair) * stride) = across.cast<Real>();
  }
}

// Draws first, ..., first + count - 1 of one step, for W runs: out[draw * W + run].
// `first` is a multiple of kDraws, and `count` is rounded up to one.
template <Index W, class Real>
[[gnu::flatten]] void normals(std::uint64_t seed, std::uint64_t step, Index first_run, Index first,
                              Index count, Real* out) {
  alignas(64) std::uint32_t words[kDraws];
  for (Index draw = 0; draw < count; draw += kDraws)
    for (Index part = 0; part < W; ++part) {
      const Index position = (first + draw) / 4 + part * (kCounters / W);
      philox(
          seed, step, [&](Index k) { return position + k / W; },
          [&](Index k) { return first_run + k % W; }, words);
      box_muller(words, out + draw * W + part * kCounters, kCounters * W);
    }
}

}  // namespace netlaw
