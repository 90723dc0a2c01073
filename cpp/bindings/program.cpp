#include "common.hpp"
#include "simulate.hpp"

namespace netlaw {
namespace {

using Strided = py::array_t<double, py::array::forcecast>;
using Layers = std::vector<const OwnedGraph*>;

Cube<const double> view(const Strided& array) {
  Cube<const double> cube{array.data(), {}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    require(array.strides(axis) % Index{sizeof(double)} == 0, "the array is not aligned");
    cube.shape[axis] = array.shape(axis);
    cube.strides[axis] = array.strides(axis) / Index{sizeof(double)};
  }
  return cube;
}

System make_system(const Program& program, const Layers& layers, std::vector<double> constants,
                   const Dense<double>& fixed) {
  require_shape(fixed, {program.fixed, kAny}, "fixed fields must be (field, node)");
  require(fixed.shape(1) > 0, "a network needs a node");
  std::vector<const Graph*> graphs;
  for (const OwnedGraph* layer : layers) graphs.push_back(layer ? &layer->graph : nullptr);
  return {program, fixed.shape(1), std::move(graphs), std::move(constants), fixed.data()};
}

Dense<double> bound_evaluate(const Program& program, const Layers& layers,
                             std::vector<double> constants, const Dense<double>& fixed,
                             const Strided& states, int threads) {
  const System system = make_system(program, layers, std::move(constants), fixed);
  require_threads(threads);
  require_shape(states, {program.varying, system.nodes, kAny},
                "states must be (field, node, time)");
  const Cube<const double> cube = view(states);
  Dense<double> out({program.combine.outputs, system.nodes, cube.shape[2]});
  double* const values = out.mutable_data();
  {
    const py::gil_scoped_release released;
    evaluate(system, cube, values, threads);
  }
  return out;
}

std::optional<Overflow> bound_simulate(const Program& program, const Layers& layers,
                                       std::vector<double> constants, const Dense<double>& fixed,
                                       const Schedule& schedule, const Strided& starts,
                                       const Strided& inputs,
                                       py::array_t<double, py::array::c_style> out, int threads,
                                       const py::object& progress) {
  System system = make_system(program, layers, std::move(constants), fixed);
  system.densify();
  const Index variables = program.combine.outputs;
  require_threads(threads);
  require(schedule.steps >= 0 && schedule.every > 0 && schedule.first_step >= 0 &&
              schedule.first_step < (Index{1} << 62) && schedule.first_run >= 0 &&
              schedule.first_run < (Index{1} << 32) && variables <= program.varying,
          "the schedule or the program cannot be simulated");
  require_shape(out, {kAny, schedule.steps / schedule.every + 1, system.nodes, variables},
                "the output must be (run, time, node, variable)");
  require_shape(inputs, {schedule.steps, system.nodes, program.varying - variables},
                "inputs must be (step, node, input)");
  require_shape(starts, {out.shape(0), system.nodes, variables},
                "starts must be (run, node, variable)");
  const Cube<const double> first = view(starts), cube = view(inputs);
  double* const states = out.mutable_data();
  std::optional<Overflow> overflow;
  monitored(progress, [&](Monitor& monitor) {
    overflow = simulate(system, schedule, first, cube, states, threads, monitor);
  });
  return overflow;
}

}  // namespace

void register_program(py::module_& module) {
  module.attr("OPERATIONS") = operation_names();
  py::class_<Tape>(module, "Tape", py::module_local())
      .def(py::init<std::vector<Instruction>, Index, Index, Index, Index>());
  py::class_<Schedule>(module, "Schedule", py::module_local())
      .def(py::init<Index, Index, Index, double, std::uint64_t, Index>(), py::arg("first_step"),
           py::arg("steps"), py::arg("every"), py::arg("dt"), py::arg("seed"),
           py::arg("first_run"));
  py::class_<Program>(module, "Program", py::module_local())
      .def(py::init<Index, Index, Index, Tape, std::vector<std::pair<Index, Index>>,
                    std::vector<std::pair<Index, Tape>>, Tape>())
      .def("evaluate", &bound_evaluate)
      .def("simulate", &bound_simulate);
}

}  // namespace netlaw
