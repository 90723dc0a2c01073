// Counts of spikes by their lag after other units' spikes.
#pragma once

#include <cstdint>

#include "parallel.hpp"

namespace netlaw {

// For spikes in the order of their `ticks`, adds to counts (source, target, lag) each pair of a
// spike of one of these sources and a later one that follows within `lags` ticks.
inline void count_lags(const std::int64_t* ticks, const std::int64_t* units, Index spikes,
                       Index first_source, Index last_source, Index size, Index lags,
                       std::int32_t* counts) {
  for (Index a = 0; a < spikes; ++a) {
    if (units[a] < first_source || units[a] >= last_source) continue;
    std::int32_t* const row = counts + units[a] * size * lags;
    for (Index b = a + 1; b < spikes && ticks[b] - ticks[a] < lags; ++b)
      ++row[units[b] * lags + ticks[b] - ticks[a]];
  }
}

}  // namespace netlaw
