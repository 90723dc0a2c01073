// The loops over links, for W lanes a node. Each adds a row's links in the same order, so that a
// run's bits do not depend on how many runs go with it. `kFar` is for fields that do not stay in
// cache.
#pragma once

#include <cmath>
#include <cstring>
#include <utility>

#include "layout.hpp"

namespace netlaw {

// As many packs of totals as leave room for their operands.
#ifdef __AVX512F__
constexpr Index kPacksInRegisters = 8;
#else
constexpr Index kPacksInRegisters = 4;
#endif

// Starts fetching into the cache of this level.
template <int kLevel = 2>
inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 4 - kLevel);
  asm volatile("");  // Else a loop that only prefetches is removed as having no effect.
#endif
}

template <Index W, class Real>
struct Sums {
  static constexpr Index kPack = kPackOf<Real>;
  using Pack = PackOf<Real>;
  using Buffer = BufferOf<Real>;
  using Lanes = Eigen::Array<Real, W, 1>;
  static Eigen::Map<const Lanes> read(const Real* lanes, Index k) {
    return Eigen::Map<const Lanes>(lanes + k * W);
  }
  static Eigen::Map<Lanes> write(Real* lanes, Index k) { return Eigen::Map<Lanes>(lanes + k * W); }

  template <bool kUniform, bool kFar, Index kStride>
  [[gnu::flatten]] static void sum_field(const Graph& graph, const Real* field, Index first,
                                         Index last, Real* out) {
    const std::int32_t* const sources = graph.sources;
    const double* const weights = graph.weights;
    const Real common = kUniform ? weights[0] : 0;
    Index k = graph.starts[first];
    for (Index i = first; i < last; ++i) {
      Lanes total = Lanes::Zero();
      const auto add = [&] {
        if constexpr (kFar) prefetch(field + kStride * sources[k + kAhead] * W);
        total += (kUniform ? common : Real(weights[k])) * read(field, kStride * sources[k]);
        ++k;
      };
      const Index end = graph.starts[i + 1];
      while (k + 4 <= end) add(), add(), add(), add();
      if (k + 2 <= end) add(), add();
      if (k < end) add();
      write(out, i - first) = total;
    }
  }

  // A row's sum is one chain of additions, so two rows go together.
  template <class Value>
  static void sum_rows(const Graph& graph, Index first, Index last, Real* out, Value value) {
    for (Index i = first; i < last; i += 2) {
      Lanes upper = Lanes::Zero(), lower = Lanes::Zero();
      const auto add = [&](Lanes& total, Index k) { total += Real(graph.weights[k]) * value(k); };
      const Index middle = graph.starts[i + 1], end = graph.starts[std::min(i + 2, last)];
      Index a = graph.starts[i], b = middle;
      for (; a < middle && b < end; ++a, ++b) add(upper, a), add(lower, b);
      for (; a < middle; ++a) add(upper, a);
      for (; b < end; ++b) add(lower, b);
      write(out, i - first) = upper;
      if (i + 1 < last) write(out, i + 1 - first) = lower;
    }
  }

  // Fails if a sum is not finite, as an absent link's zero may have met an infinite source.
  [[gnu::flatten]] static bool sum_dense(const Buffer& matrix, Index nodes, const Real* field,
                                         Index first, Index last, Real* out) {
    // Each sum is one chain of additions, so as many rows go together as the registers hold.
    constexpr Index kRows = W == 1 ? kDenseRows : kPacksInRegisters;
    using Tile = Eigen::Array<Real, W, kRows>;
    Real probe = 0;
    for (Index row = first; row < last; row += kRows) {
      const Index within = row % kDenseRows;
      const Real* column = matrix.data() + (row - within) * nodes + within;
      Tile total = Tile::Zero();
      for (Index j = 0; j < nodes; ++j, column += kDenseRows) {
        if constexpr (W == 1) total += field[j] * Eigen::Map<const Tile>(column);
        for (Index r = 0; W > 1 && r < kRows; ++r) total.col(r) += column[r] * read(field, j);
      }
      Eigen::Map<Tile>(out + (row - first) * W) = total;
      probe += total.sum();
    }
    return std::isfinite(probe);
  }

  // Whole packs are written. What spills over a row's end is overwritten by the next row, or by the
  // next input, which comes later.
  [[gnu::flatten]] static void repeat_by_row(const Real* values, const std::int32_t* ends,
                                             Index begin, Index size, Real* out) {
    for (Index row = 0, k = 0; k < size; ++row) {
      const Index stop = std::min<Index>(size, ends[row] - begin);
      const Pack value =
          W == 1 ? Pack::Constant(values[row]) : Pack(Eigen::Map<const Pack>(values + row * W));
      if constexpr (W == 1)
        Eigen::Map<Pack>(out + k) = value, Eigen::Map<Pack>(out + k + kPack) = value,
                               k += 2 * kPack;
      for (; k < stop; k += kPack / W) Eigen::Map<Pack>(out + k * W) = value;
      k = stop;
    }
  }

  // A pack of single lanes, put together in registers. Storing them one by one takes twice as long.
  template <bool kFar, Index kStride = 1, std::size_t... k>
  static Pack pack_of(const Real* field, const std::int32_t* sources, std::index_sequence<k...>) {
    if constexpr (kFar) (prefetch(field + kStride * sources[k + kAhead]), ...);
#ifdef __GNUC__
    const Real values [[gnu::vector_size(sizeof(Pack))]] = {field[kStride * sources[k]]...};
#else
    const Real values[] = {field[kStride * sources[k]]...};
#endif
    Pack pack;
    std::memcpy(pack.data(), &values, sizeof values);
    return pack;
  }

  template <bool kFar>
  [[gnu::flatten]] static void gather(const Real* field, const std::int32_t* sources, Index size,
                                      Real* out) {
    Index k = 0;
    for (; W == 1 && k + kPack <= size; k += kPack)
      Eigen::Map<Pack>(out + k) =
          pack_of<kFar>(field, sources + k, std::make_index_sequence<kPack>());
    const auto one = [&] {
      if constexpr (kFar) prefetch(field + sources[k + kAhead] * W);
      write(out, k) = read(field, sources[k]);
      ++k;
    };
    while (k + 4 <= size) one(), one(), one(), one();
    while (k < size) one();
  }

  // The weights are applied first. A compiler would fuse only some products with their sums, and a
  // row's bits would then depend on where a chunk of links starts.
  [[gnu::flatten]] static void add_by_row(Real* summands, const double* weights,
                                          const std::int32_t* ends, Index begin, Index size,
                                          Real* out) {
    if constexpr (W == 1)
      Eigen::Map<Buffer>(summands, size) *=
          Eigen::Map<const Eigen::ArrayXd>(weights, size).cast<Real>();
    for (Index k = 0; W > 1 && k < size; ++k) write(summands, k) *= Real(weights[k]);
    for (Index row = 0, k = 0; k < size; ++row) {
      const Index stop = std::min<Index>(size, ends[row] - begin);
      Lanes total = read(out, row);
      const auto add = [&] { total += read(summands, k++); };
      while (k + 4 <= stop) add(), add(), add(), add();
      if (k + 2 <= stop) add(), add();
      if (k < stop) add();
      write(out, row) = total;
    }
  }

  // Calls visit(link, values) for each pack of the diagonals' links, with the field at its sources.
  template <bool kFar, Index kStride = 1, class Visit>
  static void each_pack(const Diagonals<Real>& diagonals, const Real* field, Index begin, Index end,
                        Visit visit) {
    const std::int32_t* const sources = diagonals.sources.data();
    const Real* const weights = diagonals.weights.data();
    for (Index k = begin; k < end; k += kPack) {
      if constexpr (kFar) prefetch(sources + k + kFarAhead), prefetch(weights + k + kFarAhead);
      prefetch<1>(weights + k);
      visit(k, pack_of<kFar, kStride>(field, sources + k, std::make_index_sequence<kPack>()));
    }
  }

  // Of N fields, (node, field), into totals (field, place).
  template <bool kFar, Index N>
  [[gnu::flatten]] static void sum_packs(const Diagonals<Real>& diagonals, const Real* fields,
                                         Index begin, Index end, Real* totals) {
    const std::uint8_t* place = diagonals.places.data() + begin / kPack;
    const std::int32_t* const sources = diagonals.sources.data();
    const Real* const weights = diagonals.weights.data();
    each_pack<kFar, N>(diagonals, fields, begin, end, [&](Index k, const Pack& values) {
      const Pack weight = Eigen::Map<const Pack>(weights + k);
      Real* const total = totals + *place++;
      Eigen::Map<Pack>{total} += weight * values;
      for (Index n = 1; n < N; ++n)
        Eigen::Map<Pack>(total + n * kBlock) +=
            weight * pack_of<false, N>(fields + n, sources + k, std::make_index_sequence<kPack>());
    });
  }

  template <bool kFar>
  [[gnu::flatten]] static void gather_packs(const Diagonals<Real>& diagonals, const Real* field,
                                            Index begin, Index size, Real* out) {
    each_pack<kFar>(diagonals, field, begin, begin + size, [&](Index k, const Pack& values) {
      Eigen::Map<Pack>(out + k - begin) = values;
    });
  }

  // Each product is rounded first, as in add_by_row.
  [[gnu::flatten]] static void add_by_pack(Real* values, const Real* weights,
                                           const std::uint8_t* places, Index size, Real* totals) {
    for (Index k = 0; k < size; k += kPack)
      Eigen::Map<Pack>(values + k) *= Eigen::Map<const Pack>(weights + k);
    for (Index k = 0; k < size; k += kPack)
      Eigen::Map<Pack>(totals + *places++) += Eigen::Map<const Pack>(values + k);
  }

  [[gnu::flatten]] static void repeat_by_pack(const Real* by_place, const std::uint8_t* places,
                                              Index size, Real* out) {
    for (Index k = 0; k < size; k += kPack)
      Eigen::Map<Pack>(out + k) = Eigen::Map<const Pack>(by_place + *places++);
  }

  // From the rows' order to the diagonals'.
  static void sort(const Real* by_row, const std::uint8_t* order, Index rows, Real* out) {
    for (Index place = 0; place < rows; ++place) out[place] = by_row[order[place]];
  }

  // From the diagonals' order to the rows'. Fails if a total is not finite, as padding may have met
  // an infinite value.
  [[gnu::flatten]] static bool unsort(const Real* totals, const std::uint8_t* order, Index rows,
                                      Real* out) {
    Pack probe = Pack::Zero();
    for (Index place = 0; place < rows; place += kPack)
      probe += Eigen::Map<const Pack>(totals + place);
    for (Index place = 0; place < rows; ++place) out[order[place]] = totals[place];
    return std::isfinite(probe.sum());
  }
};

}  // namespace netlaw
