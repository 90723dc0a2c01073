#include "least_squares.hpp"

#include "common.hpp"

namespace netlaw {
namespace {

bool all_below(const Dense<int>& values, Index limit) {
  return std::all_of(values.data(), values.data() + values.size(),
                     [&](int value) { return value >= 0 && value < limit; });
}

py::tuple bound_solve_nodes(const Dense<double>& sources, const Dense<double>& z,
                            const Dense<double>& y, const Dense<int>& node,
                            const Dense<int>& exponents, int threads, const py::object& progress) {
  require_threads(threads);
  require_shape(sources, {kAny, kAny, kAny}, "sources must be (node, column, sample)");
  require_shape(z, {kAny, kAny, sources.shape(2)}, "delays must be (target, delay, sample)");
  require_shape(y, {z.shape(0), z.shape(2)}, "y must be (target, sample)");
  require_shape(node, {z.shape(0)}, "each target needs its node");
  require_shape(exponents, {kAny, z.shape(1)}, "exponents must be (monomial, delay)");
  require(sources.size() > 0 && exponents.shape(0) > 0, "the problem is empty");
  require(all_below(node, sources.shape(0)), "a target is not among the nodes");
  require(all_below(exponents, 64), "exponents must be between 0 and 63");
  const NodeProblems problems{z.shape(2), sources.shape(0),   sources.shape(1), z.shape(0),
                              z.shape(1), exponents.shape(0), sources.data(),   z.data(),
                              y.data(),   node.data(),        exponents.data()};
  Dense<double> own({problems.targets, problems.monomials});
  Dense<double> coupling({problems.targets, problems.nodes, problems.width});
  double *const a = own.mutable_data(), *const b = coupling.mutable_data();
  monitored(progress, [&](Monitor& monitor) { solve_nodes(problems, a, b, threads, monitor); });
  return py::make_tuple(own, coupling);
}

}  // namespace

void register_least_squares(py::module_& module) { module.def("solve_nodes", &bound_solve_nodes); }

}  // namespace netlaw
