#include "graph.hpp"

namespace netlaw {
namespace {

constexpr Index kRowsPerTask = 1024;
constexpr Index kWorkPerThread = 1 << 16;

int worthwhile(int threads, const Graph& graph, Index width) {
  return static_cast<int>(
      std::clamp<Index>(graph.starts[graph.targets] * width / kWorkPerThread, 1, threads));
}

template <class Scalar>
void add_scaled(Scalar* out, double weight, const Scalar* values, Index width) {
  for (Index k = 0; k < width; ++k) out[k] += static_cast<Scalar>(weight) * values[k];
}

}  // namespace

Graph::Graph(Index targets_, Index nodes_, Index links, const std::int32_t* starts_,
             const std::int32_t* sources_, const double* weights_)
    : targets(targets_), nodes(nodes_), starts(starts_), sources(sources_), weights(weights_) {
  require(targets >= 0 && nodes >= 0 && starts[0] == 0 && starts[targets] == links &&
              std::is_sorted(starts, starts + targets + 1),
          "malformed sparse matrix: indptr must rise from 0 to the number of links");
  bool inside = true;
  for (Index k = 0; k < links; ++k) inside &= (sources[k] >= 0) & (sources[k] < nodes);
  require(inside, "malformed sparse matrix: an index lies outside the matrix");
  uniform = links > 0 && std::all_of(weights, weights + links,
                                     [&](double weight) { return weight == weights[0]; });
}

template <class Scalar>
void aggregate(const Graph& graph, const Scalar* values, Index width, Scalar* out, int threads) {
  const Index tasks = (graph.targets + kRowsPerTask - 1) / kRowsPerTask;
  parallel_for(tasks, worthwhile(threads, graph, width), [&](Index task, int) {
    const Index first = task * kRowsPerTask, last = std::min(first + kRowsPerTask, graph.targets);
    std::fill(out + first * width, out + last * width, Scalar(0));
    for (Index i = first; i < last; ++i)
      for (Index k = graph.starts[i]; k < graph.starts[i + 1]; ++k)
        add_scaled(out + i * width, graph.weights[k], values + graph.sources[k] * width, width);
  });
}

template <class Scalar>
void distribute(const Graph& graph, const Scalar* values, Index width, Scalar* out, int threads) {
  // A thread owns a range of sources, so no sum is shared and none depends on the thread count.
  in_team(worthwhile(threads, graph, width), [&](int rank, int size) {
    const Index first = graph.nodes * rank / size, last = graph.nodes * (rank + 1) / size;
    std::fill(out + first * width, out + last * width, Scalar(0));
    for (Index i = 0; i < graph.targets; ++i)
      for (Index k = graph.starts[i]; k < graph.starts[i + 1]; ++k)
        if (const Index j = graph.sources[k]; j >= first && j < last)
          add_scaled(out + j * width, graph.weights[k], values + i * width, width);
  });
}

template void aggregate(const Graph&, const float*, Index, float*, int);
template void aggregate(const Graph&, const double*, Index, double*, int);
template void distribute(const Graph&, const float*, Index, float*, int);
template void distribute(const Graph&, const double*, Index, double*, int);

}  // namespace netlaw
