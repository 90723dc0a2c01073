#include "correlograms.hpp"

#include "common.hpp"

namespace netlaw {
namespace {

Dense<std::int32_t> correlograms(const Dense<std::int64_t>& ticks, const Dense<std::int64_t>& units,
                                 Index size, Index lags, int threads) {
  require_threads(threads);
  require_shape(ticks, {kAny}, "ticks must be (spike,)");
  require_shape(units, {ticks.shape(0)}, "units must be (spike,)");
  const Index spikes = ticks.shape(0);
  const std::int64_t *const when = ticks.data(), *const who = units.data();
  require(size > 0 && size <= 100'000 && lags > 0 && lags <= 10'000, "sizes are out of range");
  require(std::is_sorted(when, when + spikes) && (spikes == 0 || when[0] >= 0),
          "ticks must rise from zero or more");
  require(std::all_of(who, who + spikes, [&](Index unit) { return unit >= 0 && unit < size; }),
          "a unit is out of range");
  Dense<std::int32_t> counts({size, size, lags});
  std::int32_t* const out = counts.mutable_data();
  std::fill_n(out, counts.size(), 0);
  const Index parts = std::min<Index>(size, 16);
  {
    py::gil_scoped_release unlocked;
    parallel_for(parts, threads, [&](Index part, int) {
      count_lags(when, who, spikes, part * size / parts, (part + 1) * size / parts, size, lags,
                 out);
    });
  }
  return counts;
}

}  // namespace

void register_correlograms(py::module_& module) { module.def("correlograms", &correlograms); }

}  // namespace netlaw
