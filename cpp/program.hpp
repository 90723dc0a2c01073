// Formulas on a network. A field is one number a node; each node holds W lanes of every field,
// which are runs in a simulation and moments of a record in a library's columns.
#pragma once

#include <cmath>
#include <tuple>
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
  std::vector<std::vector<std::int32_t>> whole_lags;  // The same, where all are whole numbers.
  void set_lags(Index layer, const double* steps);

  // A small layer with many links is faster to multiply by as a full matrix, stored in tiles of
  // kDenseRows rows. The others' entries are empty.
  static constexpr Index kDenseRows = 32;
  std::vector<std::tuple<BufferOf<double>, BufferOf<float>>> dense;
  void densify();
};

// Starts fetching into the second-level cache.
inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 2);
  asm volatile("");  // Else a loop that only prefetches is removed as having no effect.
#endif
}

// For untouched memory that links will read at random.
void prefer_huge_pages(void* memory, Index bytes);

// Storage for all fields at one moment.
template <Index W, class Real = double>
class Fields {
 public:
  // With `other`, the fixed fields are shared with it.
  explicit Fields(const System& system, Index first_run = 0, const Fields* other = nullptr) {
    const Program& program = system.program;
    const Index stride = round_up(system.nodes * W, kPack);
    storage_ = BufferOf<Real>(stride * (program.fields() - (other ? program.fixed : 0)));
    prefer_huge_pages(storage_.data(), storage_.size() * sizeof(Real));
    Real* next = storage_.data();
    for (Index f = 0; f < program.fields(); ++f) {
      const bool fixed = f >= program.varying && f < program.given();
      if (fixed && other) {
        lanes_.push_back((*other)[f]);
        continue;
      }
      lanes_.push_back(next);
      std::fill_n(next + stride - kPack, kPack, Real{0});
      for (Index i = 0; fixed && i < system.nodes; ++i)
        for (Index w = 0; w < W; ++w) {
          const Index run = std::min(first_run + w, system.fixed.shape[0] - 1);
          next[i * W + w] = system.fixed(run, f - program.varying, i);
        }
      next += stride;
    }
  }
  Fields(Fields&&) = default;

  Real* operator[](Index field) const { return lanes_[field]; }

 private:
  static constexpr Index kPack = kPackOf<Real>;

  BufferOf<Real> storage_;
  std::vector<Real*> lanes_;
};

// One thread's means to run a program on blocks of at most kNodes nodes.
template <Index W, class Real = double>
class Evaluator {
  static constexpr Index kPack = kPackOf<Real>;
  using Pack = PackOf<Real>;
  using Buffer = BufferOf<Real>;

 public:
  static constexpr Index kNodes = kBlock / W;

  explicit Evaluator(const System& system)
      : system_(system),
        program_(system.program),
        derive_(program_.derive, system.constants),
        combine_(program_.combine, system.constants),
        sums_(Buffer::Zero(program_.sums() * kBlock)) {
    for (Index k = 0; k < program_.sums(); ++k)
      combine_.set_input(program_.fields() + k, sums_.data() + k * kBlock);
    for (const auto& [layer, tape] : program_.link_sums) {
      Machine<Real>& machine = links_.emplace_back(tape, system.constants);
      Real* lanes =
          link_lanes_.emplace_back(Buffer::Zero((tape.inputs + tape.outputs) * kBlock)).data();
      for (Index k = 0; k < tape.inputs; ++k) machine.set_input(k, lanes + k * kBlock);
      for (Index k = 0; k < tape.outputs; ++k)
        machine.set_output(k, lanes + (tape.inputs + k) * kBlock);
    }
  }

  void set_noise(Index k, const Real* lanes) {
    combine_.set_input(program_.fields() + program_.sums() + k, lanes);
  }
  void set_output(Index k, Real* lanes) { combine_.set_output(k, lanes); }

  void set_past(const Past<Real>& past) { past_ = past; }

  // Fills the fields that are delayed variables.
  void recall(const Fields<W, Real>& fields, Index first, Index last) const {
    for (Index f = 0; f < program_.varying; ++f) {
      const auto [variable, lag] = system_.recalls[f];
      for (Index lane = first * W; lag >= 0 && lane < last * W; ++lane)
        fields[f][lane] = past_.template at<1>(variable, lane, fields[lag][lane])[0];
    }
  }

  void derive(const Fields<W, Real>& fields, Index first, Index last, double time) {
    if (program_.derive.outputs == 0) return;
    for (Index f : program_.derive.used_inputs) derive_.set_input(f, fields[f] + first * W);
    for (Index k = 0; k < program_.derive.outputs; ++k)
      derive_.set_output(k, fields[program_.given() + k] + first * W);
    derive_.set_constant(0, time);
    derive_.run((last - first) * W);
  }

  // Needs the derived fields of all nodes.
  void combine(const Fields<W, Real>& fields, Index first, Index last, double time) {
    Real* sum = sums_.data();
    for (const auto& [layer, field] : program_.field_sums) {
      const Graph& graph = *system_.layers[layer];
      const bool far =
          graph.nodes * W > kCached && graph.starts[last] + kAhead < graph.starts[graph.targets];
      const auto sum_sparse = graph.uniform
                                  ? (far ? sum_field<true, true> : sum_field<true, false>)
                                  : (far ? sum_field<false, true> : sum_field<false, false>);
      const Buffer& matrix = std::get<Buffer>(system_.dense[layer]);
      if (is_delayed(layer, field))
        sum_delayed(fields, layer, field, first, last, sum);
      else if (matrix.size() == 0 || !sum_dense(matrix, fields[field], first, last, sum))
        sum_sparse(graph, fields[field], first, last, sum);
      sum += kBlock;
    }
    for (std::size_t k = 0; k < links_.size(); ++k) {
      links_[k].set_constant(0, time);
      sum_links(k, fields, first, last, sum);
      sum += program_.link_sums[k].second.outputs * kBlock;
    }
    for (Index f = 0; f < program_.fields(); ++f) combine_.set_input(f, fields[f] + first * W);
    combine_.set_constant(0, time);
    combine_.run((last - first) * W);
  }

 private:
  // A field with more lanes than kCached is fetched kAhead links before it is needed.
  static constexpr Index kCached = 1 << 17, kAhead = 128;

  using Lanes = Eigen::Array<Real, W, 1>;
  static Eigen::Map<const Lanes> read(const Real* lanes, Index k) {
    return Eigen::Map<const Lanes>(lanes + k * W);
  }
  static Eigen::Map<Lanes> write(Real* lanes, Index k) { return Eigen::Map<Lanes>(lanes + k * W); }

  // Every way of summing adds a row's links in the same order, so that a run's bits do not depend
  // on how many runs go with it.
  template <bool kUniform, bool kFar>
  [[gnu::flatten]] static void sum_field(const Graph& graph, const Real* field, Index first,
                                         Index last, Real* out) {
    const std::int32_t* const sources = graph.sources;
    const double* const weights = graph.weights;
    const Real common = kUniform ? weights[0] : 0;
    Index k = graph.starts[first];
    for (Index i = first; i < last; ++i) {
      Lanes total = Lanes::Zero();
      const auto add = [&] {
        if constexpr (kFar) prefetch(field + sources[k + kAhead] * W);
        total += (kUniform ? common : Real(weights[k])) * read(field, sources[k]);
        ++k;
      };
      const Index end = graph.starts[i + 1];
      while (k + 4 <= end) add(), add(), add(), add();
      if (k + 2 <= end) add(), add();
      if (k < end) add();
      write(out, i - first) = total;
    }
  }

  bool is_delayed(Index layer, Index field) const {
    return system_.lags[layer] && field < program_.varying && system_.recalls[field].variable >= 0;
  }

  // The field at a link's source, as it was `lag` steps ago.
  Lanes delayed(const Fields<W, Real>& fields, Recall recall, Index source, double lag) const {
    if (recall.lag < 0) return past_.template at<W>(recall.variable, source * W, lag);
    Lanes values;
    for (Index lane = source * W; lane < (source + 1) * W; ++lane)
      values[lane % W] =
          past_.template at<1>(recall.variable, lane, lag + fields[recall.lag][lane])[0];
    return values;
  }

  [[gnu::flatten]] void sum_delayed(const Fields<W, Real>& fields, Index layer, Index field,
                                    Index first, Index last, Real* out) const {
    const Graph& graph = *system_.layers[layer];
    const Recall recall = system_.recalls[field];
    const double* const lags = system_.lags[layer];
    const std::vector<std::int32_t>& whole = system_.whole_lags[layer];
    if (whole.empty() || recall.lag >= 0 || past_.shift != 0)
      return sum_rows(graph, first, last, out,
                      [&](Index k) { return delayed(fields, recall, graph.sources[k], lags[k]); });
    const Past<Real> past = past_;
    sum_rows(graph, first, last, out, [&](Index k) {
      const Index back = std::min<Index>(whole[k], past.slots - 2);
      return read(past.moment(recall.variable, back), graph.sources[k]);
    });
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
  [[gnu::flatten]] bool sum_dense(const Buffer& matrix, const Real* field, Index first, Index last,
                                  Real* out) {
    // Each sum is one chain of additions, so as many rows go together as the registers hold.
    constexpr Index kRows = W == 1 ? System::kDenseRows : 8;
    using Tile = Eigen::Array<Real, W, kRows>;
    const Index nodes = system_.nodes;
    Real probe = 0;
    for (Index row = first; row < last; row += kRows) {
      const Index within = row % System::kDenseRows;
      const Real* column = matrix.data() + (row - within) * nodes + within;
      Tile total = Tile::Zero();
      for (Index j = 0; j < nodes; ++j, column += System::kDenseRows) {
        if constexpr (W == 1) total += field[j] * Eigen::Map<const Tile>(column);
        for (Index r = 0; W > 1 && r < kRows; ++r) total.col(r) += column[r] * read(field, j);
      }
      Eigen::Map<Tile>(out + (row - first) * W) = total;
      probe += total.sum();
    }
    return std::isfinite(probe);
  }

  // The links pass through the tape kNodes at a time, whatever rows they belong to.
  void sum_links(std::size_t which, const Fields<W, Real>& fields, Index first, Index last,
                 Real* out) {
    const auto& [layer, tape] = program_.link_sums[which];
    const Graph& graph = *system_.layers[layer];
    Real* const lanes = link_lanes_[which].data();
    const Index count = program_.fields(), links = graph.starts[last];
    for (Index s = 0; s < tape.outputs; ++s)
      std::fill_n(out + s * kBlock, (last - first) * W, Real{0});
    Index row = first;
    for (Index begin = graph.starts[first]; begin < links; begin += kNodes) {
      const Index size = std::min(kNodes, links - begin);
      while (graph.starts[row + 1] <= begin) ++row;
      const std::int32_t* const ends = graph.starts + row + 1;
      const bool far =
          graph.nodes * W > kCached && begin + 2 * kNodes <= graph.starts[graph.targets];
      for (Index input : tape.used_inputs) {
        Real* const gathered = lanes + input * kBlock;
        if (input < count)
          repeat_by_row(fields[input] + row * W, ends, begin, size, gathered);
        else if (is_delayed(layer, input - count))
          for (Index k = 0; k < size; ++k)
            write(gathered, k) = delayed(fields, system_.recalls[input - count],
                                         graph.sources[begin + k], system_.lags[layer][begin + k]);
        else
          (far ? gather<true> : gather<false>)(fields[input - count], graph.sources + begin, size,
                                               gathered);
      }
      links_[which].run(size * W);
      for (Index s = 0; s < tape.outputs; ++s)
        add_by_row(lanes + (tape.inputs + s) * kBlock, graph.weights + begin, ends, begin, size,
                   out + s * kBlock + (row - first) * W);
    }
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

  template <bool kFar>
  [[gnu::flatten]] static void gather(const Real* field, const std::int32_t* sources, Index size,
                                      Real* out) {
    Index k = 0;
    const auto one = [&] {
      if constexpr (kFar) prefetch(field + sources[k + kNodes] * W);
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

  const System& system_;
  const Program& program_;
  Machine<Real> derive_, combine_;
  std::vector<Machine<Real>> links_;
  std::vector<Buffer> link_lanes_;
  Buffer sums_;
  Past<Real> past_;
};

// The program's outputs at every moment of a record: states (field, node, time) ->
// out (output, node, time), contiguous.
void evaluate(const System& system, const Cube<const double>& states, double* out, int threads);

}  // namespace netlaw
