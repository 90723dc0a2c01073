// The normals of cpp/random.hpp, one at a time. They differ from those by single-precision
// rounding.

// Noise k of node i is draw k * stride + i, with the stride of cpp/simulate.cpp.
__device__ Index noise_stride(Index nodes) { return nodes <= 256 ? nodes : (nodes + 63) / 64 * 64; }

__device__ float normal(unsigned long long seed, Index step, Index run, Index draw) {
  // Sixteen counters give 64 draws: two quarters of cosines, and then two of sines.
  const int quarter = draw / 16 % 4;
  unsigned a = draw / 64 * 16 + draw % 16, b = step, c = step >> 32, d = run;
  unsigned low_key = seed, high_key = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
    const unsigned long long first = 0xD2511F53ull * a, second = 0xCD9E8D57ull * c;
    a = (second >> 32) ^ b ^ low_key;
    c = (first >> 32) ^ d ^ high_key;
    b = second;
    d = first;
  }
  const float drawn = static_cast<int>(quarter % 2 ? b : a);
  const float radius = sqrtf(fabsf(-2 * logf((fabsf(drawn) + 0.5f) * 0x1p-31f)));
  float sine, cosine;
  sincospif(static_cast<int>(quarter % 2 ? d : c) * 0x1p-31f, &sine, &cosine);
  return radius * (quarter < 2 ? cosine : sine);
}
