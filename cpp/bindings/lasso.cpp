#include "lasso.hpp"

#include <pybind11/eigen.h>

#include "common.hpp"

namespace netlaw {
namespace {

using Vector = Eigen::Ref<const Eigen::VectorXd>;

template <class Solve>
py::tuple solved(const LassoOptions& options, Solve solve) {
  require_threads(options.threads);
  require(options.max_sweeps > 0, "max_sweeps must be positive");
  LassoPath path;
  monitored(py::none(), [&](Monitor& monitor) { path = solve(monitor); });
  return py::make_tuple(std::move(path.penalties), std::move(path.coefficients),
                        std::move(path.intercepts), std::move(path.errors), path.worst_gap);
}

py::tuple from_rows(const Eigen::Ref<const RowMatrix>& x, const Vector& y, const Vector& weights,
                    Index folds, const LassoOptions& options) {
  require(x.size() > 0 && y.size() == x.rows() && weights.size() == x.rows(),
          "y and the weights need one value for each row of x");
  require(folds >= 1 && folds <= x.rows(), "folds must be between 1 and the number of rows");
  return solved(options,
                [&](Monitor& monitor) { return lasso(x, y, weights, folds, options, monitor); });
}

py::tuple from_moments(const std::vector<Eigen::MatrixXd>& moments, const LassoOptions& options) {
  require(!moments.empty() && moments[0].rows() > 2, "moments need a fold and a column");
  for (const Eigen::MatrixXd& fold : moments)
    require(fold.rows() == moments[0].rows() && fold.cols() == fold.rows(),
            "moments must be square and of one size");
  return solved(options, [&](Monitor& monitor) { return lasso(moments, options, monitor); });
}

}  // namespace

void register_lasso(py::module_& module) {
  py::class_<LassoOptions>(module, "LassoOptions", py::module_local())
      .def(py::init<Eigen::VectorXd, bool, bool, double, Index, int>(), py::arg("penalties"),
           py::arg("relative"), py::arg("intercept"), py::arg("tolerance"), py::arg("max_sweeps"),
           py::arg("threads"));
  module.def("lasso_rows", &from_rows);
  module.def("lasso_moments", &from_moments);
}

}  // namespace netlaw
