// Runs a program on a network's fields, a block of nodes at a time.
#pragma once

#include "program.hpp"
#include "sums.hpp"

namespace netlaw {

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
    for (std::size_t k = 0; W == 1 && k < program.field_sums.size() / 2; ++k)
      prefer_huge_pages(pairs_.emplace_back(2 * stride).data(), 2 * stride * sizeof(Real));
  }
  Fields(Fields&&) = default;

  Real* operator[](Index field) const { return lanes_[field]; }
  // Room for the fields of this sum and the next, as (node, 2). Unless used, it takes no memory.
  Real* pair(Index sum) const { return const_cast<Real*>(pairs_[sum / 2].data()); }

 private:
  static constexpr Index kPack = kPackOf<Real>;

  BufferOf<Real> storage_;
  std::vector<Real*> lanes_;
  std::vector<BufferOf<Real>> pairs_;
};

// Calls visit(first, last) on as many nodes at a time as an evaluator takes.
template <Index W, class Visit>
void in_blocks(Index begin, Index end, Visit visit) {
  for (Index first = begin; first < end; first += kBlock / W)
    visit(first, std::min(first + kBlock / W, end));
}

// One thread's means to run a program on blocks of at most kNodes nodes.
template <Index W, class Real = double>
class Evaluator {
  static constexpr Index kPack = kPackOf<Real>;
  using Buffer = BufferOf<Real>;
  using Sum = Sums<W, Real>;
  using Lanes = typename Sum::Lanes;

 public:
  static constexpr Index kNodes = kBlock / W;

  // `layouts` is by layer.
  explicit Evaluator(const System& system, const Layout<Real>* layouts = nullptr)
      : system_(system),
        layouts_(layouts),
        program_(system.program),
        derive_(program_.derive, system.constants),
        combine_(program_.combine, system.constants),
        sums_(Buffer::Zero(program_.sums() * kBlock)),
        sorted_(Buffer::Zero(W == 1 ? (program_.fields() + program_.sums()) * kBlock : 0)) {
    for (Index k = 0; k < program_.sums(); ++k)
      combine_.set_input(program_.fields() + k, sums_.data() + k * kBlock);
    const auto& sums = program_.field_sums;
    is_paired_.resize(sums.size());
    for (std::size_t k = 1; k < sums.size(); k += 2)
      is_paired_[k - 1] = is_paired_[k] = sums[k - 1].first == sums[k].first &&
                                          diagonals_of(sums[k].first) && !is_dense(sums[k].first);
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
    if (program_.derive.outputs > 0) {
      for (Index f : program_.derive.used_inputs) derive_.set_input(f, fields[f] + first * W);
      for (Index k = 0; k < program_.derive.outputs; ++k)
        derive_.set_output(k, fields[program_.given() + k] + first * W);
      derive_.set_constant(0, time);
      derive_.run((last - first) * W);
    }
    for (std::size_t k = 0; W == 1 && k < is_paired_.size(); k += 2) {
      if (!is_paired_[k]) continue;
      const Real* const one = fields[program_.field_sums[k].second];
      const Real* const other = fields[program_.field_sums[k + 1].second];
      Real* const both = fields.pair(k);
      for (Index i = first; i < last; ++i) both[2 * i] = one[i], both[2 * i + 1] = other[i];
    }
  }

  // Fetches the pack of nodes from `first` on, as the field sums will read it.
  void fetch_sources(const Fields<W, Real>& fields, Index first) const {
    for (std::size_t k = 0; k < program_.field_sums.size(); ++k)
      prefetch(is_paired_[k] ? fields.pair(k) + 2 * first + k % 2 * kPack
                             : fields[program_.field_sums[k].second] + first * W);
  }

  // Needs the derived fields of all nodes.
  void combine(const Fields<W, Real>& fields, Index first, Index last, double time) {
    Real* sum = sums_.data();
    for (std::size_t k = 0; k < program_.field_sums.size(); ++k, sum += kBlock) {
      const bool starts_pair = is_paired_[k] && k % 2 == 0;
      if (starts_pair && sum_by_packs<2>(fields, k, first, last, sum))
        ++k, sum += kBlock;
      else
        sum_field(fields, k, first, last, sum);
    }
    for (std::size_t k = 0; k < links_.size(); ++k) {
      links_[k].set_constant(0, time);
      if (!sum_links_by_packs(k, fields, first, last, sum))
        sum_links_by_rows(k, fields, first, last, sum);
      sum += program_.link_sums[k].second.outputs * kBlock;
    }
    for (Index f = 0; f < program_.fields(); ++f) combine_.set_input(f, fields[f] + first * W);
    combine_.set_constant(0, time);
    combine_.run((last - first) * W);
  }

 private:
  // A field with more lanes than this is fetched before it is needed.
  static constexpr Index kCached = 1 << 17;

  bool is_far() const { return system_.nodes * W > kCached; }

  // Null unless the layer has them. They serve a single run.
  const Diagonals<Real>* diagonals_of(Index layer) const {
    const bool has = W == 1 && layouts_ && !layouts_[layer].diagonals.blocks.empty();
    return has ? &layouts_[layer].diagonals : nullptr;
  }

  bool is_dense(Index layer) const { return layouts_ && layouts_[layer].dense.size() > 0; }

  void sum_field(const Fields<W, Real>& fields, std::size_t k, Index first, Index last, Real* out) {
    const auto [layer, field] = program_.field_sums[k];
    if (is_delayed(layer, field)) return sum_delayed(fields, layer, field, first, last, out);
    if (is_dense(layer) &&
        Sum::sum_dense(layouts_[layer].dense, system_.nodes, fields[field], first, last, out))
      return;
    if (!sum_by_packs<1>(fields, k, first, last, out))
      sum_field_by_rows(layer, fields[field], first, last, out);
  }

  template <Index kStride = 1>
  void sum_field_by_rows(Index layer, const Real* field, Index first, Index last, Real* out) const {
    const Graph& graph = *system_.layers[layer];
    // Beyond a single row, which is a hub, lie links that are not summed next.
    const bool far =
        last - first > 1 && is_far() && graph.starts[last] + kAhead < graph.starts[graph.targets];
    const auto uniform = far ? Sum::template sum_field<true, true, kStride>
                             : Sum::template sum_field<true, false, kStride>;
    const auto weighted = far ? Sum::template sum_field<false, true, kStride>
                              : Sum::template sum_field<false, false, kStride>;
    (graph.uniform ? uniform : weighted)(graph, field, first, last, out);
  }

  // N field sums, from number k on.
  template <Index N>
  bool sum_by_packs(const Fields<W, Real>& fields, std::size_t k, Index first, Index last,
                    Real* out) {
    const auto [layer, field] = program_.field_sums[k];
    const Diagonals<Real>* const diagonals = diagonals_of(layer);
    if (!diagonals) return false;
    const auto& block = diagonals->blocks[first / kBlock];
    Real* const totals = sorted_.data();
    for (Index n = 0; n < N; ++n)
      std::fill_n(totals + n * kBlock, round_up(last - first, kPack), Real{0});
    const auto sum_packs =
        is_far() ? Sum::template sum_packs<true, N> : Sum::template sum_packs<false, N>;
    const Real* const values = N == 1 ? fields[field] : fields.pair(k);
    sum_packs(*diagonals, values, block.begin, block.end, totals);
    bool is_finite = true;
    for (Index n = 0; n < N; ++n, out += kBlock) {
      for (Index place = block.packed; place < last - first; ++place) {
        const Index hub = block.order[place];
        sum_field_by_rows<N>(layer, values + n, first + hub, first + hub + 1, out + hub);
      }
      is_finite &= Sum::unsort(totals + n * kBlock, block.order.data(), block.packed, out);
    }
    return is_finite;
  }

  static void gather(const Real* field, const std::int32_t* sources, Index size, bool far,
                     Real* out) {
    (far ? Sum::template gather<true> : Sum::template gather<false>)(field, sources, size, out);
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
    const std::vector<std::int32_t>& whole = layouts_[layer].whole_lags;
    if (whole.empty() || recall.lag >= 0 || past_.shift != 0)
      return Sum::sum_rows(graph, first, last, out, [&](Index k) {
        return delayed(fields, recall, graph.sources[k], lags[k]);
      });
    const Past<Real> past = past_;
    Sum::sum_rows(graph, first, last, out, [&](Index k) {
      const Index back = std::min<Index>(whole[k], past.slots - 2);
      return Sum::read(past.moment(recall.variable, back), graph.sources[k]);
    });
  }

  // The links pass through the tape kNodes at a time, whatever rows they belong to.
  void sum_links_by_rows(std::size_t which, const Fields<W, Real>& fields, Index first, Index last,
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
      const bool far = is_far() && begin + size + kAhead <= links;
      for (Index input : tape.used_inputs) {
        Real* const gathered = lanes + input * kBlock;
        if (input < count)
          Sum::repeat_by_row(fields[input] + row * W, ends, begin, size, gathered);
        else if (is_delayed(layer, input - count))
          for (Index k = 0; k < size; ++k)
            Sum::write(gathered, k) =
                delayed(fields, system_.recalls[input - count], graph.sources[begin + k],
                        system_.lags[layer][begin + k]);
        else
          gather(fields[input - count], graph.sources + begin, size, far, gathered);
      }
      links_[which].run(size * W);
      for (Index s = 0; s < tape.outputs; ++s)
        Sum::add_by_row(lanes + (tape.inputs + s) * kBlock, graph.weights + begin, ends, begin,
                        size, out + s * kBlock + (row - first) * W);
    }
  }

  bool sum_links_by_packs(std::size_t which, const Fields<W, Real>& fields, Index first, Index last,
                          Real* out) {
    const auto& [layer, tape] = program_.link_sums[which];
    const Diagonals<Real>* const diagonals = diagonals_of(layer);
    if (!diagonals) return false;
    const auto& block = diagonals->blocks[first / kBlock];
    const Index count = program_.fields();
    Real* const lanes = link_lanes_[which].data();
    Real* const totals = sorted_.data() + count * kBlock;
    const auto gather_packs =
        is_far() ? Sum::template gather_packs<true> : Sum::template gather_packs<false>;
    for (Index input : tape.used_inputs)
      if (input < count)
        Sum::sort(fields[input] + first, block.order.data(), block.packed,
                  &sorted_[input * kBlock]);
    for (Index s = 0; s < tape.outputs; ++s)
      std::fill_n(totals + s * kBlock, round_up(last - first, kPack), Real{0});
    for (Index begin = block.begin; begin < block.end; begin += kBlock) {
      const Index size = std::min(kBlock, block.end - begin);
      const std::uint8_t* const places = &diagonals->places[begin / kPack];
      for (Index input : tape.used_inputs) {
        Real* const gathered = lanes + input * kBlock;
        if (input < count)
          Sum::repeat_by_pack(&sorted_[input * kBlock], places, size, gathered);
        else
          gather_packs(*diagonals, fields[input - count], begin, size, gathered);
      }
      links_[which].run(size);
      for (Index s = 0; s < tape.outputs; ++s)
        Sum::add_by_pack(lanes + (tape.inputs + s) * kBlock, &diagonals->weights[begin], places,
                         size, totals + s * kBlock);
    }
    for (Index place = block.packed; place < last - first; ++place) {
      const Index hub = block.order[place];
      sum_links_by_rows(which, fields, first + hub, first + hub + 1, out + hub);
    }
    bool is_finite = true;
    for (Index s = 0; s < tape.outputs; ++s)
      is_finite &=
          Sum::unsort(totals + s * kBlock, block.order.data(), block.packed, out + s * kBlock);
    return is_finite;
  }

  const System& system_;
  const Layout<Real>* layouts_;
  const Program& program_;
  Machine<Real> derive_, combine_;
  std::vector<Machine<Real>> links_;
  std::vector<Buffer> link_lanes_;
  Buffer sums_;
  Buffer sorted_;  // A block in the diagonals' order: its fields, and then its sums.
  // By field sum. The two fields of a pair are also kept side by side, so that a link finds both in
  // one cache line, as for the sine and cosine of a phase.
  std::vector<char> is_paired_;
  Past<Real> past_;
};

}  // namespace netlaw
