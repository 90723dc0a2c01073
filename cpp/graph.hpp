// Links grouped by target (compressed rows), and sums over them.
#pragma once

#include <cstdint>

#include "parallel.hpp"

namespace netlaw {

// A checked view of the caller's arrays: the links into target i are starts[i] to starts[i + 1].
struct Graph {
  Graph(Index targets, Index nodes, Index links, const std::int32_t* starts,
        const std::int32_t* sources, const double* weights);

  Index length(Index target) const { return starts[target + 1] - starts[target]; }

  Index targets, nodes;
  const std::int32_t* starts;
  const std::int32_t* sources;
  const double* weights;
  bool uniform;  // All weights are equal, so a sum need not read them.
};

// out[i] = sum over links j -> i of weight * values[j], for rows of `width` numbers.
template <class Scalar>
void aggregate(const Graph& graph, const Scalar* values, Index width, Scalar* out, int threads);

// The transpose of aggregate, which is its gradient: out[j] = sum of weight * values[i].
template <class Scalar>
void distribute(const Graph& graph, const Scalar* values, Index width, Scalar* out, int threads);

}  // namespace netlaw
