#include "groups.hpp"

#include <pybind11/eigen.h>

#include "common.hpp"
#include "local_models.hpp"

namespace netlaw {

void register_groups(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  py::class_<Groups>(module, "Groups", py::module_local())
      .def_readonly("chosen", &Groups::chosen)
      .def_property_readonly("estimates",
                             [](const Groups& groups) {
                               return Dense<double>(
                                   {groups.estimates.cols(), groups.estimates.rows()},
                                   groups.estimates.data());
                             })
      .def_readonly("precision", &Groups::precision)
      .def_readonly("gains", &Groups::gains)
      .def_readonly("residual", &Groups::residual);
  py::class_<GroupProblem>(module, "GroupProblem", py::module_local())
      .def(py::init<Eigen::MatrixXd, Index, std::vector<Index>, double>())
      .def("given", &GroupProblem::given, released)
      .def("select", &GroupProblem::select, released)
      .def("freedoms", &GroupProblem::freedoms, released);
  module.def("solve_ridge", &solve_ridge, released);
  module.def("k_means", &k_means, released);
  module.def("sample_weights", &sample_weights, released);
}

}  // namespace netlaw
