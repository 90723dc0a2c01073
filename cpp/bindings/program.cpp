#include "simulate.hpp"
#include "system.hpp"

namespace netlaw {
namespace {

Dense<double> bound_evaluate(const Program& program, const Layers& layers,
                             std::vector<double> constants, const Strided& fixed,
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

// A stage that keeps what it views alive.
struct OwnedStage {
  py::object program, layers;
  Strided fixed;
  std::vector<std::optional<Dense<double>>> lags;
  Stage stage;
};

OwnedStage make_stage(const py::object& program, const py::tuple& layers,
                      std::vector<double> constants, const Strided& fixed, double offset,
                      const std::vector<std::array<Index, 3>>& recalls,
                      std::vector<std::optional<Dense<double>>> lags) {
  const auto is_graph = [](py::handle layer) { return py::isinstance<OwnedGraph>(layer); };
  require(py::isinstance<Program>(program) && std::all_of(layers.begin(), layers.end(), is_graph),
          "a stage needs a program and graphs");
  System system = make_system(program.cast<const Program&>(), layers.cast<Layers>(),
                              std::move(constants), fixed);
  const Index varying = system.program.varying;
  require(offset >= 0 && offset <= 1 && lags.size() <= system.layers.size(),
          "a stage's offset or lags are out of range");
  for (const auto [field, variable, lag] : recalls) {
    require(field >= 0 && field < varying && variable >= 0 &&
                (lag == -1 || (lag >= varying && lag < system.program.given())),
            "a recalled field is out of range");
    system.recalls[field] = {variable, lag};
  }
  for (std::size_t k = 0; k < lags.size(); ++k) {
    if (!lags[k] || !system.layers[k]) continue;
    require_shape(*lags[k], {system.layers[k]->starts[system.layers[k]->targets]},
                  "lags must be one a link");
    system.lags[k] = lags[k]->data();
  }
  return {program, layers, fixed, std::move(lags), {std::move(system), offset}};
}

// Each stage must take what the one before gives, and recall only what is remembered.
void check_stages(const std::vector<const Stage*>& stages, const Memory& memory, Index inputs) {
  const Index variables = stages.back()->system.program.combine.outputs;
  const System& first = stages[0]->system;
  Index handed = variables;
  for (const Stage* stage : stages) {
    const System& system = stage->system;
    const bool fits = system.nodes == first.nodes && system.layers == first.layers &&
                      system.lags == first.lags && handed >= variables &&
                      handed + inputs <= system.program.varying;
    require(fits && variables > 0 && (stage != stages[0] || stage->offset == 0),
            "the stages do not fit together");
    for (const Recall& recall : system.recalls)
      require(recall.variable < static_cast<Index>(memory.variables.size()),
              "a recalled variable is not remembered");
    handed = system.program.combine.outputs;
  }
  for (Index variable : memory.variables)
    require(variable >= 0 && variable < variables, "a remembered variable is out of range");
}

template <class Real>
using Output = py::array_t<Real, py::array::c_style>;

template <class Real>
std::optional<Overflow> bound_simulate(const std::vector<const OwnedStage*>& owned,
                                       const Schedule& schedule, const Strided& starts,
                                       const Strided& inputs, std::vector<Index> remembered,
                                       Output<double> past, Output<Real> out, int threads,
                                       const py::object& progress, Index first_node,
                                       Index all_nodes, const py::object& exchange) {
  std::vector<const Stage*> stages;
  for (const OwnedStage* stage : owned) {
    require(stage, "a stage is missing");
    stages.push_back(&stage->stage);
  }
  require(!stages.empty(), "a step needs a stage");
  const System& system = stages.back()->system;
  const Index variables = system.program.combine.outputs;
  require_threads(threads);
  require(schedule.steps >= 0 && schedule.every > 0 && schedule.first_step >= 0 &&
              schedule.first_step < (Index{1} << 62) && schedule.first_run >= 0 &&
              schedule.first_run < (Index{1} << 32),
          "the schedule or the program cannot be simulated");
  require_shape(out, {kAny, schedule.steps / schedule.every + 1, kAny, variables},
                "the output must be (run, time, node, variable)");
  Share share{out.shape(2), first_node, all_nodes, {}};
  require(exchange.is_none()
              ? share.own == system.nodes
              : share.own > 0 && round_up(share.own, Share::kGhostsFrom) <= system.nodes &&
                    first_node >= 0 && first_node <= all_nodes - share.own &&
                    all_nodes < (Index{1} << 40),
          "the output must hold the system's own nodes");
  require_shape(inputs, {schedule.steps, system.nodes, kAny}, "inputs must be (step, node, input)");
  require_shape(starts, {out.shape(0), share.own, variables},
                "starts must be (run, node, variable)");
  require_shape(past, {out.shape(0), kAny, system.nodes, static_cast<Index>(remembered.size())},
                "the past must be (run, time, node, remembered variable)");
  const Memory memory{std::move(remembered), past.shape(1), past.mutable_data()};
  check_stages(stages, memory, inputs.shape(2));
  const Cube<const double> first = view(starts), cube = view(inputs);
  Real* const states = out.mutable_data();
  std::exception_ptr error;
  if (!exchange.is_none())
    share.exchange = [&](void* lanes, Index stride, bool has_overflowed) {
      const py::gil_scoped_acquire acquired;
      try {
        const Output<Real> fields({variables, stride}, static_cast<Real*>(lanes), py::none());
        return error || exchange(fields, has_overflowed).template cast<bool>();
      } catch (...) {
        error = std::current_exception();
        return true;
      }
    };
  std::optional<Overflow> overflow;
  monitored(progress, [&](Monitor& monitor) {
    overflow = simulate(stages, memory, schedule, first, cube, share, states, threads, monitor);
  });
  if (error) std::rethrow_exception(error);
  return overflow;
}

}  // namespace

void register_program(py::module_& module) {
  module.attr("GHOSTS_FROM") = Share::kGhostsFrom;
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
      .def("evaluate", &bound_evaluate);
  py::class_<OwnedStage>(module, "Stage", py::module_local()).def(py::init(&make_stage));
  const auto define = [&](auto function) {
    module.def("simulate", function, py::arg("stages"), py::arg("schedule"), py::arg("starts"),
               py::arg("inputs"), py::arg("remembered"), py::arg("past"),
               py::arg("out").noconvert(), py::arg("threads"), py::arg("progress"),
               py::arg("first_node") = 0, py::arg("all_nodes") = 0,
               py::arg("exchange") = py::none());
  };
  define(&bound_simulate<double>);
  define(&bound_simulate<float>);
}

}  // namespace netlaw
