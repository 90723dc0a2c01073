#include "common.hpp"

namespace netlaw {
namespace {

OwnedGraph make_graph(Dense<std::int32_t> starts, Dense<std::int32_t> sources,
                      Dense<double> weights, Index nodes) {
  require(starts.ndim() == 1 && starts.size() > 0 && sources.size() == weights.size(),
          "malformed sparse matrix: indptr, indices and data do not fit together");
  const Graph graph(starts.size() - 1, nodes, sources.size(), starts.data(), sources.data(),
                    weights.data());
  return {starts, sources, weights, graph};
}

template <class Scalar>
Dense<Scalar> apply(const OwnedGraph& owned, const Dense<Scalar>& values, bool transpose,
                    int threads) {
  const Graph& graph = owned.graph;
  require_threads(threads);
  require_shape(values, {transpose ? graph.targets : graph.nodes, kAny},
                "values must have one row for each column of the matrix");
  const Index width = values.shape(1);
  Dense<Scalar> out({transpose ? graph.nodes : graph.targets, width});
  Scalar* const sums = out.mutable_data();
  {
    const py::gil_scoped_release released;
    (transpose ? distribute<Scalar> : aggregate<Scalar>)(graph, values.data(), width, sums,
                                                         threads);
  }
  return out;
}

}  // namespace

void register_graph(py::module_& module) {
  py::class_<OwnedGraph>(module, "Graph", py::module_local())
      .def(py::init(&make_graph))
      .def("apply", &apply<double>)
      .def("apply", &apply<float>);
}

}  // namespace netlaw
