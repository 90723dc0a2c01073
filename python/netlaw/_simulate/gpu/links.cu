// A layer's links on the card. links.py says how they are laid out.

using Index = long long;

constexpr int kSlice = 32;  // Lines whose links are interleaved, so that a warp reads them at once.

struct Layer {
  Index lines;              // One for each node, and then the pieces.
  const Index* slices;      // Where each slice's links start.
  const int* lengths;       // By line.
  const int* first_pieces;  // By node, and one more for the end.
  const int* targets;       // By piece.
  int* sources;
  Real* weights;
  double* lags;  // In steps; null without delays.
  Real* totals;  // (sum, group, piece, lane)

  __device__ Index first_link(Index line) const { return slices[line / kSlice] + line % kSlice; }
};

// Fills a layer from compressed rows, in which each line starts at its entry of `firsts`.
extern "C" __global__ void arrange(const Layer layer, const int* firsts, const int* places,
                                   const int* sources, const double* weights, const double* lags) {
  const Index threads = Index{gridDim.x} * blockDim.x;
  for (Index line = Index{blockIdx.x} * blockDim.x + threadIdx.x; line < layer.lines;
       line += threads)
    for (int k = 0; k < layer.lengths[line]; ++k) {
      const Index from = firsts[line] + k;
      const Index to = layer.first_link(line) + k * kSlice;
      layer.sources[to] = places[sources[from]];
      layer.weights[to] = static_cast<Real>(weights[from]);
      if (layer.lags) layer.lags[to] = lags[from];
    }
}
