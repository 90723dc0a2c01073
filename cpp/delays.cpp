#include "delays.hpp"

namespace netlaw {

std::vector<std::int64_t> delay_rows(const std::vector<Index>& ends,
                                     const std::vector<Index>& lags) {
  Index back = 0, ahead = 0, start = 0;
  for (Index lag : lags) {
    require(lag > -(Index{1} << 31) && lag < (Index{1} << 31), "a lag is out of range");
    back = std::max(back, lag);
    ahead = std::max(ahead, -lag);
  }
  std::vector<std::int64_t> rows;
  for (Index end : ends) {
    require(end >= start, "the runs' ends must rise");
    for (Index t = start + back; t < end - ahead; ++t) rows.push_back(t);
    start = end;
  }
  return rows;
}

void delay_matrix(const double* x, Index times, Index channels,
                  const std::vector<std::int64_t>& rows, const std::vector<Index>& lags,
                  double* out, int threads) {
  constexpr Index kTile = 8;  // Channels in one cache line of x.
  const auto count = static_cast<Index>(rows.size()), depth = static_cast<Index>(lags.size());
  parallel_for((channels + kTile - 1) / kTile, threads, [&](Index tile, int) {
    const Index first = tile * kTile, width = std::min(kTile, channels - first);
    std::vector<double> traces(width * times);
    for (Index t = 0; t < times; ++t)
      for (Index c = 0; c < width; ++c) traces[c * times + t] = x[t * channels + first + c];
    for (Index c = 0; c < width; ++c)
      for (Index k = 0; k < depth; ++k) {
        double* const column = out + ((first + c) * depth + k) * count;
        for (Index row = 0; row < count; ++row)
          column[row] = traces[c * times + rows[row] - lags[k]];
      }
  });
}

}  // namespace netlaw
