// Formulas on a network. A field is one number a node; each node holds W lanes of every field,
// which are runs in a simulation and moments of a record in a library's columns.
#pragma once

#include <utility>
#include <vector>

#include "graph.hpp"
#include "history.hpp"
#include "tape.hpp"

namespace netlaw {

// A three-dimensional array with any strides, counted in elements.
template <class Scalar>
struct Cube {
  Scalar* data;
  std::array<Index, 3> shape, strides;
  Scalar& operator()(Index a, Index b, Index c) const {
    return data[a * strides[0] + b * strides[1] + c * strides[2]];
  }
};

// Fields are numbered: those that vary in time, then those fixed by node, then derived ones.
struct Program {
  Program(Index varying, Index fixed, Index noises, Tape derive,
          std::vector<std::pair<Index, Index>> field_sums,
          std::vector<std::pair<Index, Tape>> link_sums, Tape combine);

  Index given() const { return varying + fixed; }
  Index fields() const { return given() + derive.outputs; }
  Index sums() const { return combine.inputs - fields() - noises; }

  Index varying, fixed, noises;
  Tape derive;                                      // Given fields -> derived fields.
  std::vector<std::pair<Index, Index>> field_sums;  // Layer and field: separable couplings.
  std::vector<std::pair<Index, Tape>> link_sums;    // Layer, and both ends' fields -> summands.
  Tape combine;                                     // Fields, sums and noises -> outputs.
};

// A program with everything that does not change in time. Constant 0 is the time.
struct System {
  System(const Program& program, Index nodes, std::vector<const Graph*> layers,
         std::vector<double> constants, const Cube<const double>& fixed);

  const Program& program;
  Index nodes;
  std::vector<const Graph*> layers;
  std::vector<double> constants;
  Cube<const double> fixed;         // (run or 1, field, node)
  std::vector<Recall> recalls;      // By given field.
  std::vector<const double*> lags;  // By layer, each link's delay in steps, if it has those.
};

// The program's outputs at every moment of a record: states (field, node, time) ->
// out (output, node, time), contiguous.
void evaluate(const System& system, const Cube<const double>& states, double* out, int threads);

}  // namespace netlaw
