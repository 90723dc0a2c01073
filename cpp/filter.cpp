#include "filter.hpp"

#include <cmath>

#include "evaluator.hpp"
#include "pace.hpp"

namespace netlaw {
namespace {

using Lanes = Eigen::Map<Pack>;
constexpr double kLeastVariance = 1e-20;  // Of a vague one: the rounding error of an update.
constexpr double kLongestStep = 0.5;      // Times the fastest rate: an error of about 1e-4.
constexpr double kMostSteps = 60;
constexpr double kTurn = 2 * EIGEN_PI;
constexpr Index kNodesPerSpan = 2048;  // About half a millisecond between looks at the clock.

// What a team has in common. The arrays are (moment, node, lane).
struct Shared {
  Shared(const Filter& filter, int threads)
      : moments(filter.system.program.combine.outputs - 1),
        stride(filter.system.nodes * kPack),
        fields(filter.system),
        state(moments * stride),
        rates((moments + 1) * stride),
        change(moments * stride),
        euler(filter.variables * stride),
        seen(filter.nodes * filter.channels.size()),
        fastest(threads) {}

  const Index moments, stride;
  Fields<kPack> fields;
  Buffer state, rates, change, euler;
  std::vector<Index> seen;      // The samples so far, by node and channel.
  std::vector<double> fastest;  // By member.
};

// One thread's share of a stretch: some parts of the nodes, in all copies.
class Pass {
 public:
  Pass(const Filter& filter, const FilterOutput& output, Shared& shared, Index stretch)
      : filter_(filter),
        output_(output),
        shared_(shared),
        stretch_(stretch),
        copies_(filter.system.nodes / filter.nodes),
        moments_(shared.moments),
        stride_(shared.stride),
        has_links_(filter.system.program.sums() > 0),
        evaluator_(filter.system),
        gain_(filter.states),
        slopes_(copies_ * kPack, 2) {}

  void start() {
    for (Index k = 0; k < moments_; ++k)
      for (Index i = 0; i < filter_.system.nodes; ++i)
        for (Index w = 0; w < kPack; ++w)
          moment(k, i)[w] = filter_.starts(stretch_, i % filter_.nodes, k) +
                            filter_.shifts(0, i / filter_.nodes * kPack + w, k);
  }

  void join(int rank, int team_size) {
    rank_ = rank;
    team_size_ = team_size;
    const Index parts = filter_.parts;
    first_part_ = parts * rank / team_size;
    last_part_ = parts * (rank + 1) / team_size;
    begin_ = filter_.part_start(first_part_);
    end_ = filter_.part_start(last_part_);
  }

  // Takes in the samples at one time.
  void update(Index time) {
    const Index size = 2 * slopes_.rows() * slopes_.rows();
    for (Index part = first_part_; part < last_part_; ++part) {
      const Index last = filter_.part_start(part + 1);
      for (Index node = filter_.part_start(part); node < last; ++node)
        update_node(node, time, output_.products + (output_.by_node ? node : part) * size);
    }
  }

  // Carries the moments to the next sample, and returns in how many steps.
  Index predict(Index time) {
    const double span = filter_.clock(0, 1, time);
    const Index channels = filter_.channels.size();
    for (Index node = begin_; node < end_; ++node)
      for (Index i = node; i < filter_.system.nodes; i += filter_.nodes) {
        field(moments_, i).setConstant(filter_.free(0, node, time + 1));
        field(moments_ + 1, i).setConstant(span);
        for (Index k = channels; k < filter_.record.shape[0]; ++k)
          field(moments_ + 2 + k - channels, i).setConstant(filter_.record(k, node, time));
      }
    const double end = filter_.clock(0, 0, time) + span;
    Index steps = 0;
    for (double left = span; left > 0; ++steps) {
      evaluate(end - left, 0, [](Block) {});
      const double dt = filter_.only_euler ? left : step_within(left, span);
      filter_.only_euler ? euler_step(dt) : step(end - left, dt, span);
      left -= dt;
    }
    return steps;
  }

 private:
  struct Block {
    Index first, last;
  };

  template <class Visit>
  void each_block(Visit visit) const {
    const auto blocks = [&](Index begin, Index end) {
      in_blocks<kPack>(begin, end, [&](Index first, Index last) { visit(Block{first, last}); });
    };
    if (team_size_ == 1) return blocks(0, filter_.system.nodes);
    for (Index copy = 0; copy < copies_; ++copy)
      blocks(copy * filter_.nodes + begin_, copy * filter_.nodes + end_);
  }

  using Span = Eigen::Map<Buffer>;
  static Span span_of(double* row, Block block) {
    return Span(row + block.first * kPack, (block.last - block.first) * kPack);
  }
  Span state(Index k, Block block) { return span_of(&shared_.state[k * stride_], block); }
  Span rates(Index k, Block block) { return span_of(&shared_.rates[k * stride_], block); }
  Span change(Index k, Block block) { return span_of(&shared_.change[k * stride_], block); }
  Span euler(Index k, Block block) { return span_of(&shared_.euler[k * stride_], block); }

  Lanes moment(Index k, Index i) { return Lanes(&shared_.state[k * stride_ + i * kPack]); }
  Lanes covariance(Index a, Index b, Index i) {
    const Index row = std::max(a, b);
    return moment(filter_.states + row * (row + 1) / 2 + std::min(a, b), i);
  }
  Lanes field(Index k, Index i) const { return Lanes(shared_.fields[k] + i * kPack); }
  Lanes constant(const Channel& channel, Index which, Index i) const {
    return field(channel.constants + which, i);
  }

  void update_node(Index node, Index time, double* products) {
    const Index channels = filter_.channels.size(), width = 2 * (channels + output_.traced);
    double* const trace =
        output_.trace ? output_.trace + (time * filter_.nodes + node) * width : nullptr;
    for (Index i = node; i < filter_.system.nodes; i += filter_.nodes)
      for (const Channel& channel : filter_.channels)
        if (channel.lagging >= 0)
          add(i, channel.lagging, channel.variable, constant(channel, Channel::kPrompt, i));
    for (Index k = 0; trace && k < output_.traced; ++k)
      trace[2 * channels + k] = moment(k, node)[0];
    for (Index c = 0; c < channels; ++c) observe(c, node, time, trace, products);
    for (Index k = 0; trace && k < output_.traced; ++k)
      trace[2 * channels + output_.traced + k] = moment(k, node)[0];
    for (Index i = node; i < filter_.system.nodes; i += filter_.nodes) leave_sample(i);
  }

  // State a gains `share` times state b.
  void add(Index i, Index a, Index b, const Pack& share) {
    moment(a, i) += share * moment(b, i);
    covariance(a, a, i) += share * (2 * covariance(a, b, i) + share * covariance(b, b, i));
    for (Index k = 0; k < filter_.states; ++k)
      if (k != a) covariance(a, k, i) += share * covariance(b, k, i);
  }

  void scale(Index i, Index a, const Pack& factor) {
    moment(a, i) *= factor;
    covariance(a, a, i) *= factor;
    for (Index k = 0; k < filter_.states; ++k) covariance(a, k, i) *= factor;
  }

  // The sensor's states forget, and the further moments start again.
  void leave_sample(Index i) {
    for (const Channel& channel : filter_.channels) {
      if (channel.lagging >= 0) scale(i, channel.lagging, constant(channel, Channel::kKeep, i));
      if (channel.coloured < 0) continue;
      const Pack memory = constant(channel, Channel::kMemory, i);
      scale(i, channel.coloured, memory);
      covariance(channel.coloured, channel.coloured, i) +=
          (1 - memory.square()) * constant(channel, Channel::kColoured, i);
    }
    for (Index k = filter_.states * (filter_.states + 3) / 2; k < moments_; ++k)
      moment(k, i).setConstant(filter_.starts(stretch_, i % filter_.nodes, k));
  }

  [[gnu::flatten]] void observe(Index c, Index node, Index time, double* trace, double* products) {
    const Channel& channel = filter_.channels[c];
    const Index states = filter_.states,
                read = channel.lagging >= 0 ? channel.lagging : channel.variable;
    const double sample = filter_.record(c, node, time),
                 vague = filter_.limits(0, 2, channel.variable);
    const bool is_free = filter_.free(0, node, time) != 0;
    double innovation = 0, variance = 1, per_variance = 1, per_deviation = 1;
    for (Index copy = 0; copy < copies_ && (copy == 0 || !std::isnan(sample)); ++copy) {
      const Index i = copy * filter_.nodes + node;
      if (!is_free) covariance(channel.variable, channel.variable, i) += vague;
      if (!is_free && channel.lagging >= 0)
        for (Index a : {channel.variable, read}) covariance(a, read, i) += vague;
      Pack reading = moment(read, i);
      Pack spread = constant(channel, Channel::kWhite, i) +
                    constant(channel, Channel::kCounts, i) * reading.abs() +
                    constant(channel, Channel::kRelative, i) *
                        (reading.square() + covariance(read, read, i).min(reading.square()));
      for (Index a = 0; a < states; ++a) gain_[a] = covariance(a, read, i);
      if (channel.coloured >= 0) {
        reading += moment(channel.coloured, i);
        for (Index a = 0; a < states; ++a) gain_[a] += covariance(a, channel.coloured, i);
        spread += gain_[channel.coloured];
      }
      spread = (spread + gain_[read]).abs() + kLeastVariance * vague;
      if (copy == 0 && trace) trace[2 * c] = reading[0], trace[2 * c + 1] = spread[0];
      if (std::isnan(sample)) return;
      const Pack left = sample - reading, precision = spread.inverse();
      if (copy == 0) {
        innovation = left[0], variance = spread[0];
        per_variance = precision[0], per_deviation = std::sqrt(per_variance);
      }
      Lanes(&slopes_(copy * kPack, 0)) = (innovation - left) * per_deviation;
      Lanes(&slopes_(copy * kPack, 1)) = (spread - variance) * (std::sqrt(0.5) * per_variance);
      for (Index a = 0; a < states; ++a) {
        const Pack weight = gain_[a] * precision;
        moment(a, i) += weight * left;
        for (Index b = 0; b <= a; ++b) covariance(a, b, i) -= weight * gain_[b];
      }
    }
    // A stretch's first sample only says where it starts.
    const bool counts = shared_.seen[node * filter_.channels.size() + c]++ > 0 && is_free;
    if (counts) accumulate(node, innovation * per_deviation, variance, products);
    if (!counts && trace) trace[2 * c + 1] = std::nan("");
  }

  void accumulate(Index node, double standardised, double variance, double* both_products) {
    const Index lanes = slopes_.rows();
    const double square = standardised * standardised;
    // Whole packs are stored, as a load would wait for a single number that was stored into one.
    const auto is_first = Pack::LinSpaced(0, kPack - 1) == 0;
    Lanes(&slopes_(0, 0)) = is_first.select(standardised, Lanes(&slopes_(0, 0))).eval();
    Lanes(&slopes_(0, 1)) =
        is_first.select((square - 1) * std::sqrt(0.5), Lanes(&slopes_(0, 1))).eval();
    for (Index part = 0; part < 2; ++part) {
      double* const products = both_products + part * lanes * lanes;
      const double* const slopes = &slopes_(0, part);
      for (Index b = 0; b < lanes; b += kPack) {
        const Pack column = Eigen::Map<const Pack>(slopes + b);
        for (Index a = b; a < lanes; ++a) Lanes(products + a * lanes + b) += slopes[a] * column;
      }
    }
    output_.totals[2 * node] += square + std::log(kTurn * variance);
    output_.totals[2 * node + 1] += 1;
  }

  // The rates at the state plus `ahead` times the last rates. Each block then goes to `use`.
  template <class Use>
  void evaluate(double time, double ahead, Use use) {
    const auto combine = [&](Block block) {
      for (Index k = 0; k <= moments_; ++k) evaluator_.set_output(k, rates(k, block).data());
      evaluator_.combine(shared_.fields, block.first, block.last, time + ahead);
      use(block);
    };
    each_block([&](Block block) {
      move(block, ahead);
      evaluator_.derive(shared_.fields, block.first, block.last, time + ahead);
      if (!has_links_) combine(block);
    });
    if (!has_links_) return;
    barrier(team_size_);
    each_block(combine);
    barrier(team_size_);
  }

  // Means are kept where formulas hold.
  void move(Block block, double ahead) {
    for (Index k = 0; k < moments_; ++k) {
      Span values = span_of(shared_.fields[k], block);
      const auto assign = [&](const auto& moved) {
        if (k < filter_.states)
          values = moved.max(filter_.limits(0, 0, k)).min(filter_.limits(0, 1, k));
        else
          values = moved;
      };
      ahead > 0 ? assign(state(k, block) + ahead * rates(k, block)) : assign(state(k, block));
    }
  }

  // An even part of the time that is left, short enough for the fastest node of lane 0.
  double step_within(double left, double span) {
    double fastest = 0;
    for (Index i = begin_; i < end_; ++i)
      fastest = std::fmax(fastest, shared_.rates[moments_ * stride_ + i * kPack]);
    shared_.fastest[rank_] = fastest;
    barrier(team_size_);
    fastest = *std::max_element(shared_.fastest.begin(), shared_.fastest.begin() + team_size_);
    barrier(team_size_);
    const double longest = std::max(kLongestStep / std::sqrt(fastest), span / kMostSteps);
    return left / std::max(1.0, std::ceil(left / longest - 1e-6));
  }

  void euler_step(double dt) {
    each_block([&](Block block) {
      for (Index k = 0; k < moments_; ++k) state(k, block) += dt * rates(k, block);
    });
  }

  // From the rates at its start. To first order, m Euler steps are a Runge-Kutta step mixed with
  // 1/m of one Euler step. That is for the means alone, as a mixed covariance may not be positive.
  void step(double time, double dt, double span) {
    each_block([&](Block block) {
      for (Index k = 0; k < filter_.variables; ++k) euler(k, block) = rates(k, block);
      for (Index k = 0; k < moments_; ++k) change(k, block) = rates(k, block);
    });
    const auto add_twice = [&](Block block) {
      for (Index k = 0; k < moments_; ++k) change(k, block) += 2.0 * rates(k, block);
    };
    evaluate(time, dt / 2, add_twice);
    evaluate(time, dt / 2, add_twice);
    evaluate(time, dt, [&](Block block) {
      for (Index k = 0; k < moments_; ++k) {
        change(k, block) += rates(k, block);
        state(k, block) += dt / 6 * change(k, block);
      }
      const Span weight = span_of(shared_.fields[filter_.euler], block);
      for (Index k = 0; k < filter_.variables; ++k)
        state(k, block) += (span * weight).min(dt) * (euler(k, block) - change(k, block) / 6);
    });
  }

  const Filter& filter_;
  const FilterOutput& output_;
  Shared& shared_;
  const Index stretch_, copies_, moments_, stride_;
  const bool has_links_;
  int rank_ = 0, team_size_ = 1;
  Index first_part_ = 0, last_part_ = 0, begin_ = 0, end_ = 0;
  Evaluator<kPack> evaluator_;
  std::vector<Pack> gain_;
  Eigen::ArrayXXd slopes_;
};

}  // namespace

void filter_stretch(const Filter& filter, Index stretch, Index first, Index last,
                    const FilterOutput& output, int threads, const Monitor& monitor) {
  threads = std::min<Index>(threads, filter.parts);
  Shared shared(filter, threads);
  std::vector<Pass> passes;
  passes.reserve(threads);
  for (int rank = 0; rank < threads; ++rank) passes.emplace_back(filter, output, shared, stretch);
  passes[0].start();
  const Index span = std::max<Index>(1, kNodesPerSpan / filter.system.nodes);
  Pace pace(threads);
  for (Index begin = first; begin < last && !monitor.cancelled(); begin += span)
    pace.run([&](int rank, int size) {
      Pass& pass = passes[rank];
      pass.join(rank, size);
      Index work = 1;
      for (Index time = begin; time < std::min(begin + span, last); ++time) {
        pass.update(time);
        if (time + 1 < last) work += pass.predict(time);
      }
      return work;
    });
}

}  // namespace netlaw
