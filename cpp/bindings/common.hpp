// What the bindings share: array views, and running a kernel without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <initializer_list>
#include <optional>

#include "graph.hpp"

namespace netlaw {

namespace py = pybind11;

template <class Scalar>
using Dense = py::array_t<Scalar, py::array::c_style | py::array::forcecast>;

// A graph that keeps the arrays that it views alive.
struct OwnedGraph {
  Dense<std::int32_t> starts, sources;
  Dense<double> weights;
  Graph graph;
};

constexpr Index kAny = -1;

inline void require_shape(const py::array& array, std::initializer_list<Index> shape,
                          const char* message) {
  require(array.ndim() == static_cast<Index>(shape.size()), message);
  Index axis = 0;
  for (Index size : shape) {
    require(size == kAny || size == array.shape(axis), message);
    ++axis;
  }
}

inline void require_threads(int threads) {
  require(threads >= 1 && threads <= 4096, "threads must be between 1 and 4096");
}

// Runs kernel(monitor) without the GIL. Ctrl-C, or an error in `progress`, cancels it and is
// raised.
template <class Kernel>
void monitored(const py::object& progress, Kernel kernel) {
  std::optional<py::error_already_set> error;
  Monitor monitor([&](double fraction) {
    const py::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!progress.is_none()) progress(fraction);
    } catch (py::error_already_set& raised) {
      error = std::move(raised);
    }
    return !error;
  });
  {
    const py::gil_scoped_release released;
    kernel(monitor);
  }
  if (error) throw *error;
}

void register_graph(py::module_& module);
void register_program(py::module_& module);
void register_filter(py::module_& module);
void register_correlograms(py::module_& module);
void register_delays(py::module_& module);
void register_least_squares(py::module_& module);
void register_lasso(py::module_& module);
void register_groups(py::module_& module);

}  // namespace netlaw
