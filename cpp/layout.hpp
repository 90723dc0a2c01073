// Copies of a layer's links, in the forms that a simulation sums fastest. All of them add a row's
// links in the graph's order, so a run's bits do not depend on the form.
#pragma once

#include <vector>

#include "graph.hpp"
#include "tape.hpp"

namespace netlaw {

constexpr Index kDenseRows = 32;   // In one tile of a full matrix.
constexpr Index kFarAhead = 1024;  // Links by which fetching a link precedes its use.
constexpr Index kAhead = 128;      // Links by which fetching a source precedes its use.

// Jagged diagonals (Saad, SIAM J. Sci. Stat. Comput. 10, 1200, 1989), for each block of kBlock
// rows. The rows are sorted by their number of links, and a pack holds the k-th link of
// neighbouring rows. So sums advance a pack at a time, with no branch on a row's length. A row that
// has ended is padded with links of weight zero. Hubs would need too much of that, and are left
// out.
template <class Real>
struct Diagonals {
  struct Block {
    Index begin = 0, end = 0;                  // Its links, padding included.
    Index packed = 0;                          // How many of its rows they cover.
    std::array<std::uint8_t, kBlock> order{};  // Those rows, the longest first, and then the hubs.
  };

  Diagonals() = default;
  Diagonals(const Graph& graph, int threads);

  std::vector<Block> blocks;
  std::vector<std::uint8_t> places;  // By pack, where its rows start in the order.
  BufferOf<std::int32_t> sources;    // These two have kFarAhead more at the end.
  BufferOf<Real> weights;
};

// A form that does not suit the layer is empty.
template <class Real>
struct Layout {
  BufferOf<Real> dense;  // (tile, source, row within the tile)
  Diagonals<Real> diagonals;
  std::vector<std::int32_t> whole_lags;  // By link, if all delays are whole numbers of steps.
};

// The full matrix, if the layer is small and has many links.
template <class Real>
BufferOf<Real> dense_tiles(const Graph& graph);

std::vector<std::int32_t> whole_lags(const Graph& graph, const double* lags);

// For untouched memory that is large, or that links will read at random.
void prefer_huge_pages(void* memory, Index bytes);

}  // namespace netlaw
