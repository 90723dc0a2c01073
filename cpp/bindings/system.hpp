// Views of a program's arguments.
#pragma once

#include "common.hpp"
#include "program.hpp"

namespace netlaw {

using Strided = py::array_t<double, py::array::forcecast>;
using Layers = std::vector<const OwnedGraph*>;

inline Cube<const double> view(const Strided& array) {
  Cube<const double> cube{array.data(), {}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    require(array.strides(axis) % Index{sizeof(double)} == 0, "the array is not aligned");
    cube.shape[axis] = array.shape(axis);
    cube.strides[axis] = array.strides(axis) / Index{sizeof(double)};
  }
  return cube;
}

inline System make_system(const Program& program, const Layers& layers,
                          std::vector<double> constants, const Strided& fixed) {
  require_shape(fixed, {kAny, program.fixed, kAny}, "fixed fields must be (run, field, node)");
  require(fixed.shape(0) > 0 && fixed.shape(2) > 0, "a network needs a run and a node");
  std::vector<const Graph*> graphs;
  for (const OwnedGraph* layer : layers) graphs.push_back(layer ? &layer->graph : nullptr);
  return {program, fixed.shape(2), std::move(graphs), std::move(constants), view(fixed)};
}

}  // namespace netlaw
