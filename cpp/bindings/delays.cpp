#include "delays.hpp"

#include "common.hpp"

namespace netlaw {
namespace {

py::tuple bound_delay_matrix(const Dense<double>& x, const std::vector<Index>& ends,
                             const std::vector<Index>& lags, int threads) {
  require_threads(threads);
  require_shape(x, {kAny, kAny}, "x must be (time, channel)");
  require(!ends.empty() && *std::max_element(ends.begin(), ends.end()) == x.shape(0),
          "the last run must end where x does");
  const std::vector<std::int64_t> rows = delay_rows(ends, lags);
  const Index times = x.shape(0), channels = x.shape(1), count = static_cast<Index>(rows.size());
  Dense<double> out({channels, static_cast<Index>(lags.size()), count});
  double* const values = out.mutable_data();
  {
    const py::gil_scoped_release released;
    delay_matrix(x.data(), times, channels, rows, lags, values, threads);
  }
  return py::make_tuple(out, Dense<std::int64_t>(count, rows.data()));
}

}  // namespace

void register_delays(py::module_& module) { module.def("delay_matrix", &bound_delay_matrix); }

}  // namespace netlaw
