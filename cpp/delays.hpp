// Delay matrices over runs that lie end to end.
#pragma once

#include <cstdint>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

// The times t at which every t - lag lies in the same run as t. `ends` closes each run.
std::vector<std::int64_t> delay_rows(const std::vector<Index>& ends,
                                     const std::vector<Index>& lags);

// out[channel, k, row] = x[rows[row] - lags[k], channel], for x of shape (time, channel).
void delay_matrix(const double* x, Index times, Index channels,
                  const std::vector<std::int64_t>& rows, const std::vector<Index>& lags,
                  double* out, int threads);

}  // namespace netlaw
