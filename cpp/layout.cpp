#include "layout.hpp"

#include <cmath>
#include <numeric>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace netlaw {
namespace {

constexpr Index kMostDense = 1024;  // Nodes.
constexpr Index kBlocksPerTask = 16;
constexpr Index kLongestSorted = 255;  // Rows of more links are sorted by comparison.

// The rows from `first` up to `last`, counted from the first, by falling number of links.
void sort_rows(const Graph& graph, Index first, Index last, std::uint8_t* order) {
  const auto length = [&](Index row) { return graph.length(first + row); };
  const auto bucket = [&](Index row) { return std::max<Index>(kLongestSorted - length(row), 0); };
  std::array<std::int16_t, kLongestSorted + 2> next{};
  for (Index row = 0; row < last - first; ++row) ++next[bucket(row) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (Index row = 0; row < last - first; ++row) order[next[bucket(row)]++] = row;
  std::sort(order, order + next[0], [&](Index a, Index b) { return length(a) > length(b); });
}

// Sorts a block's rows, sets its hubs apart, and counts the links of the rest with their padding.
template <class Real>
typename Diagonals<Real>::Block planned(const Graph& graph, Index first, Index last) {
  constexpr Index kPack = kPackOf<Real>;
  typename Diagonals<Real>::Block block;
  const Index rows = last - first;
  sort_rows(graph, first, last, block.order.data());
  const auto length = [&](Index place) {
    return place < rows ? graph.length(first + block.order[place]) : 0;
  };
  // A pack costs about as much as half of its links would one by one.
  const auto is_hub = [&](Index place) {
    Index links = 0;
    for (Index k = 0; k < kPack; ++k) links += length(place + k);
    return length(place) > 2 * links / kPack + kPack;
  };
  Index hubs = 0;
  while (is_hub(hubs)) ++hubs;
  for (Index place = hubs; place < rows; place += kPack) block.end += kPack * length(place);
  block.packed = rows - hubs;
  std::rotate(block.order.begin(), block.order.begin() + hubs, block.order.begin() + rows);
  return block;
}

template <class Real>
void fill(const Graph& graph, Index first, Diagonals<Real>& diagonals) {
  constexpr Index kPack = kPackOf<Real>;
  const auto& block = diagonals.blocks[first / kBlock];
  std::array<std::int32_t, kBlock> starts{}, lengths{};
  for (Index place = 0; place < block.packed; ++place) {
    starts[place] = graph.starts[first + block.order[place]];
    lengths[place] = graph.length(first + block.order[place]);
  }
  Index out = block.begin;
  for (Index k = 0; k < lengths[0]; ++k)
    for (Index pack = 0; pack < kBlock && k < lengths[pack]; pack += kPack) {
      diagonals.places[out / kPack] = pack;
      for (Index place = pack; place < pack + kPack; ++place, ++out) {
        // Padding reads a source that the pack reads anyway.
        const bool is_link = k < lengths[place];
        const Index link = starts[is_link ? place : pack] + k;
        diagonals.sources[out] = graph.sources[link];
        diagonals.weights[out] = is_link ? graph.weights[link] : 0;
      }
    }
}

}  // namespace

template <class Real>
Diagonals<Real>::Diagonals(const Graph& graph, int threads)
    : blocks((graph.targets + kBlock - 1) / kBlock) {
  const auto each_block = [&](auto visit) {
    constexpr Index kRows = kBlocksPerTask * kBlock;
    parallel_for((graph.targets + kRows - 1) / kRows, threads, [&](Index task, int) {
      const Index last = std::min((task + 1) * kRows, graph.targets);
      for (Index first = task * kRows; first < last; first += kBlock)
        visit(first, std::min(first + kBlock, last));
    });
  };
  each_block(
      [&](Index first, Index last) { blocks[first / kBlock] = planned<Real>(graph, first, last); });
  Index links = 0;
  for (Block& block : blocks) {
    block.begin = links;
    block.end = links += block.end;
  }
  places.resize(links / kPackOf<Real>);
  sources.resize(links + kFarAhead);
  weights.resize(links + kFarAhead);
  prefer_huge_pages(sources.data(), links * sizeof(std::int32_t));
  prefer_huge_pages(weights.data(), links * sizeof(Real));
  sources.tail(kFarAhead).setZero();
  each_block([&](Index first, Index) { fill(graph, first, *this); });
}

template <class Real>
BufferOf<Real> dense_tiles(const Graph& graph) {
  const Index nodes = graph.nodes, size = round_up(nodes, kDenseRows) * nodes;
  if (nodes > kMostDense || graph.starts[nodes] < size / 5) return {};
  BufferOf<Real> tiles = BufferOf<Real>::Zero(size);
  for (Index i = 0; i < nodes; ++i)
    for (Index k = graph.starts[i]; k < graph.starts[i + 1]; ++k) {
      // A full matrix adds a row's links by source, so that must be their order.
      if (k > graph.starts[i] && graph.sources[k] <= graph.sources[k - 1]) return {};
      tiles[(i / kDenseRows * nodes + graph.sources[k]) * kDenseRows + i % kDenseRows] =
          graph.weights[k];
    }
  return tiles;
}

std::vector<std::int32_t> whole_lags(const Graph& graph, const double* lags) {
  const double* const end = lags + graph.starts[graph.targets];
  const auto is_whole = [](double lag) { return lag >= 0 && lag < 1e9 && lag == std::floor(lag); };
  if (!std::all_of(lags, end, is_whole)) return {};
  return {lags, end};
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index kPage = 1 << 21;
  const auto address = reinterpret_cast<Index>(memory);
  const Index first = round_up(address, kPage), end = address + bytes;
  if (end - first >= kPage) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

template struct Diagonals<float>;
template struct Diagonals<double>;
template BufferOf<float> dense_tiles(const Graph&);
template BufferOf<double> dense_tiles(const Graph&);

}  // namespace netlaw
