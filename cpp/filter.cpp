#include "filter.hpp"

#include <cmath>

#include "evaluator.hpp"

namespace netlaw {
namespace {

using Lanes = Eigen::Map<Pack>;
constexpr double kLeastVariance = 1e-20;  // Of a vague one: the rounding error of an update.
constexpr double kLongestStep = 0.5;      // Times the fastest rate: an error of about 1e-4.
constexpr double kMostSteps = 60;
constexpr double kTurn = 2 * EIGEN_PI;

class Pass {
 public:
  Pass(const Filter& filter, const FilterOutput& output)
      : filter_(filter),
        output_(output),
        copies_(filter.system.nodes / filter.nodes),
        moments_(filter.system.program.combine.outputs - 1),
        stride_(filter.system.nodes * kPack),
        fields_(filter.system),
        evaluator_(filter.system),
        state_(moments_ * stride_),
        rates_((moments_ + 1) * stride_),
        change_(moments_ * stride_),
        gain_(filter.states),
        slopes_(copies_ * kPack, 2),
        seen_(filter.nodes * filter.channels.size()) {}

  void start(Index stretch) {
    for (Index k = 0; k < moments_; ++k)
      for (Index i = 0; i < filter_.system.nodes; ++i)
        for (Index w = 0; w < kPack; ++w)
          moment(k, i)[w] = filter_.starts(stretch, i % filter_.nodes, k) +
                            filter_.shifts(0, i / filter_.nodes * kPack + w, k);
    stretch_ = stretch;
  }

  // Takes in the samples at one time.
  void update(Index time) {
    const Index channels = filter_.channels.size();
    for (Index node = 0; node < filter_.nodes; ++node) {
      double* const trace = output_.trace ? output_.trace + (time * filter_.nodes + node) * 2 *
                                                                (channels + output_.traced)
                                          : nullptr;
      for (Index i = node; i < filter_.system.nodes; i += filter_.nodes)
        for (const Channel& channel : filter_.channels)
          if (channel.lagging >= 0)
            add(i, channel.lagging, channel.variable, constant(channel, Channel::kPrompt, i));
      for (Index k = 0; trace && k < output_.traced; ++k)
        trace[2 * channels + k] = moment(k, node)[0];
      for (Index c = 0; c < channels; ++c) observe(c, node, time, trace);
      for (Index k = 0; trace && k < output_.traced; ++k)
        trace[2 * channels + output_.traced + k] = moment(k, node)[0];
      for (Index i = node; i < filter_.system.nodes; i += filter_.nodes) leave_sample(i);
    }
  }

  // Carries the moments to the next sample.
  void predict(Index time) {
    const double span = filter_.clock(0, 1, time);
    const Index channels = filter_.channels.size();
    for (Index node = 0; node < filter_.nodes; ++node)
      for (Index i = node; i < filter_.system.nodes; i += filter_.nodes) {
        field(moments_, i).setConstant(filter_.free(0, node, time + 1));
        field(moments_ + 1, i).setConstant(span);
        for (Index k = channels; k < filter_.record.shape[0]; ++k)
          field(moments_ + 2 + k - channels, i).setConstant(filter_.record(k, node, time));
      }
    const double end = filter_.clock(0, 0, time) + span;
    for (double left = span; left > 0;) {
      evaluate(end - left, 0);
      const double dt = filter_.only_euler ? left : step_within(left, span);
      step(end - left, dt, span);
      left -= dt;
    }
  }

 private:
  Lanes moment(Index k, Index i) { return Lanes(state_.data() + k * stride_ + i * kPack); }
  Lanes covariance(Index a, Index b, Index i) {
    const Index row = std::max(a, b);
    return moment(filter_.states + row * (row + 1) / 2 + std::min(a, b), i);
  }
  Lanes field(Index k, Index i) const { return Lanes(fields_[k] + i * kPack); }
  Lanes constant(const Channel& channel, Index which, Index i) const {
    return field(channel.constants + which, i);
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

  [[gnu::flatten]] void observe(Index c, Index node, Index time, double* trace) {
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
    const bool counts = seen_[node * filter_.channels.size() + c]++ > 0 && is_free;
    if (counts) accumulate(node, innovation * per_deviation, variance);
    if (!counts && trace) trace[2 * c + 1] = std::nan("");
  }

  void accumulate(Index node, double standardised, double variance) {
    const Index lanes = slopes_.rows();
    const double square = standardised * standardised;
    // Whole packs are stored, as a load would wait for a single number that was stored into one.
    const auto is_first = Pack::LinSpaced(0, kPack - 1) == 0;
    Lanes(&slopes_(0, 0)) = is_first.select(standardised, Lanes(&slopes_(0, 0))).eval();
    Lanes(&slopes_(0, 1)) =
        is_first.select((square - 1) * std::sqrt(0.5), Lanes(&slopes_(0, 1))).eval();
    for (Index part = 0; part < 2; ++part) {
      double* const products =
          output_.products + (2 * node * output_.by_node + part) * lanes * lanes;
      const double* const slopes = &slopes_(0, part);
      for (Index b = 0; b < lanes; b += kPack) {
        const Pack column = Eigen::Map<const Pack>(slopes + b);
        for (Index a = b; a < lanes; ++a) Lanes(products + a * lanes + b) += slopes[a] * column;
      }
    }
    output_.totals[2 * node] += square + std::log(kTurn * variance);
    output_.totals[2 * node + 1] += 1;
  }

  // The rates at the state plus `ahead` times the last rates. Means are kept where formulas hold.
  void evaluate(double time, double ahead) {
    constexpr Index kNodes = Evaluator<kPack>::kNodes;
    const Index nodes = filter_.system.nodes;
    for (Index k = 0; k < moments_; ++k) {
      Eigen::Map<Buffer> values(fields_[k], stride_);
      const auto assign = [&](const auto& moved) {
        if (k < filter_.states)
          values = moved.max(filter_.limits(0, 0, k)).min(filter_.limits(0, 1, k));
        else
          values = moved;
      };
      const auto present = state_.segment(k * stride_, stride_);
      ahead > 0 ? assign(present + ahead * rates_.segment(k * stride_, stride_)) : assign(present);
    }
    for (Index first = 0; first < nodes; first += kNodes)
      evaluator_.derive(fields_, first, std::min(first + kNodes, nodes), time + ahead);
    for (Index first = 0; first < nodes; first += kNodes) {
      for (Index k = 0; k <= moments_; ++k)
        evaluator_.set_output(k, rates_.data() + k * stride_ + first * kPack);
      evaluator_.combine(fields_, first, std::min(first + kNodes, nodes), time + ahead);
    }
  }

  // An even part of the time that is left, short enough for the fastest node of lane 0.
  double step_within(double left, double span) const {
    double fastest = 0;
    for (Index i = 0; i < filter_.nodes; ++i)
      fastest = std::fmax(fastest, rates_[moments_ * stride_ + i * kPack]);
    const double longest = std::max(kLongestStep / std::sqrt(fastest), span / kMostSteps);
    return left / std::max(1.0, std::ceil(left / longest - 1e-6));
  }

  // From the rates at its start. To first order, m Euler steps are a Runge-Kutta step mixed with
  // 1/m of one Euler step. That is for the means alone, as a mixed covariance may not be positive.
  void step(double time, double dt, double span) {
    if (filter_.only_euler) {
      state_ += dt * rates_.head(state_.size());
      return;
    }
    const Index means = filter_.variables * stride_;
    euler_ = rates_.head(means);
    change_ = rates_.head(state_.size());
    for (const auto [ahead, weight] : {std::pair{0.5, 2.0}, {0.5, 2.0}, {1.0, 1.0}}) {
      evaluate(time, ahead * dt);
      change_ += weight * rates_.head(state_.size());
    }
    state_ += dt / 6 * change_;
    const Eigen::Map<const Buffer> weight(fields_[filter_.euler], stride_);
    for (Index first = 0; first < means; first += stride_)
      state_.segment(first, stride_) +=
          (span * weight).min(dt) * (euler_ - change_.head(means) / 6).segment(first, stride_);
  }

  const Filter& filter_;
  const FilterOutput& output_;
  const Index copies_, moments_, stride_;
  Index stretch_ = 0;
  Fields<kPack> fields_;
  Evaluator<kPack> evaluator_;
  Buffer state_, rates_, change_, euler_;
  std::vector<Pack> gain_;
  Eigen::ArrayXXd slopes_;
  std::vector<Index> seen_;
};

}  // namespace

void filter_stretch(const Filter& filter, Index stretch, Index first, Index last,
                    const FilterOutput& output, const Monitor& monitor) {
  Pass pass(filter, output);
  pass.start(stretch);
  for (Index time = first; time < last && !monitor.cancelled(); ++time) {
    pass.update(time);
    if (time + 1 < last) pass.predict(time);
  }
}

}  // namespace netlaw
