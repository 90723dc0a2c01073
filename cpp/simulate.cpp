#include "simulate.hpp"

#include <cmath>
#include <mutex>

#include "random.hpp"

namespace netlaw {
namespace {

constexpr Index kWorkPerThread = 4000;  // Links' worth of work in a step that repays a barrier.
constexpr Index kStreamed = 1 << 16;    // Networks of more nodes do not stay in cache.
constexpr Index kLinksPerNode = 10;     // What updating a node costs, in links.

// What all runs of one call share.
struct Job {
  const System& system;
  const Schedule& schedule;
  const Cube<const double>& starts;
  const Cube<const double>& inputs;
  Index runs;
  double* out;
  Monitor& monitor;
  std::atomic<Index> limit;  // Falls to the step of an overflow, so that the earliest is reported.
  std::atomic<Index> steps_done{0};
  std::optional<Overflow> overflow{};
  std::mutex mutex{};

  Index variables() const { return system.program.combine.outputs; }
  double* frame(Index run, Index row) const {
    return out + (run * (schedule.steps / schedule.every + 1) + row) * system.nodes * variables();
  }
  Index work_before(Index node) const {
    Index work = kLinksPerNode * node;
    for (const Graph* layer : system.layers)
      if (layer && layer->targets == system.nodes) work += layer->starts[node];
    return work;
  }
  void stop_at(Index step) {
    const std::lock_guard lock(mutex);
    limit = std::min<Index>(limit, step);
  }
  void report(const Overflow& found) {
    stop_at(std::get<0>(found));
    const std::lock_guard lock(mutex);
    if (!overflow || found < *overflow) overflow = found;
  }
};

// One thread's share of the nodes, in W runs.
template <Index W>
class Stepper {
 public:
  static constexpr Index kNodes = Evaluator<W>::kNodes;

  Stepper(Job& job, Index first_run)
      : job_(job),
        first_run_(first_run),
        width_(std::min(W, job.runs - first_run)),
        nodes_(job.system.nodes),
        variables_(job.variables()),
        noises_(job.system.program.noises),
        evaluator_(job.system),
        noise_(Buffer::Zero((noises_ * kBlock + kDraws) * kPack)) {}

  void load(const Fields<W>& fields, Index first, Index last) {
    for (Index w = 0; w < W; ++w) {
      const Index run = first_run_ + std::min(w, width_ - 1);
      for (Index i = first; i < last; ++i)
        for (Index v = 0; v < variables_; ++v) fields[v][i * W + w] = job_.starts(run, i, v);
    }
    prepare(fields, first, last, 0);
  }

  // Fetches in order the sources that other threads wrote, which links would fetch one by one.
  void collect(const Fields<W>& fields, Index own_first, Index own_last) const {
    if (nodes_ > kStreamed) return;
    for (const auto& [layer, field] : job_.system.program.field_sums)
      for (Index i = 0; i < nodes_; i += kPack)
        if (i < own_first || i >= own_last) prefetch(fields[field] + i * W);
  }

  // `row` is where the new state is recorded, or 0 where it is not.
  void advance(const Fields<W>& now, const Fields<W>& next, Index first, Index last, Index step,
               Index row) {
    draw(first, last, step,
         [&](Index part, Index parts) { fetch(now, next, first, last, part, parts); });
    for (Index v = 0; v < variables_; ++v) evaluator_.set_output(v, next[v] + first * W);
    evaluator_.combine(now, first, last, time(step));
    check(next, first, last, step + 1);
    for (Index w = 0; row > 0 && w < width_; ++w) {
      double* const frame = job_.frame(first_run_ + w, row);
      for (Index v = 0; v < variables_; ++v) {
        const double* const lanes = next[v] + w;
        for (Index i = first; i < last; ++i) frame[i * variables_ + v] = lanes[i * W];
      }
    }
    if (step + 1 < job_.schedule.steps) prepare(next, first, last, step + 1);
  }

 private:
  double time(Index step) const { return (job_.schedule.first_step + step) * job_.schedule.dt; }

  void prepare(const Fields<W>& fields, Index first, Index last, Index step) {
    for (Index k = 0; k < job_.inputs.shape[2]; ++k)
      for (Index i = first; i < last; ++i)
        std::fill_n(fields[variables_ + k] + i * W, W, job_.inputs(step, i, k));
    evaluator_.derive(fields, first, last, time(step));
  }

  // Noise k of node i is draw k * stride + i. A small network packs its draws, to waste few.
  template <class Meanwhile>
  void draw(Index first, Index last, Index step, Meanwhile meanwhile) {
    const Schedule& schedule = job_.schedule;
    const auto fill = [&](Index ahead, Index from, Index count, double* lanes) {
      normals<W>(schedule.seed, schedule.first_step + step + ahead, schedule.first_run + first_run_,
                 from, count, lanes);
    };
    if (nodes_ <= kBlock) {
      // A draw is one long chain of dependent operations, and those of several steps overlap.
      constexpr Index kSteps = kPack / W;
      const Index count = round_up(noises_ * nodes_, kDraws);
      for (Index ahead = 0; first == 0 && step % kSteps == 0 && ahead < kSteps; ++ahead)
        fill(ahead, 0, count, noise_.data() + ahead * count);
      for (Index k = 0; k < noises_; ++k)
        evaluator_.set_noise(k, noise_.data() + (step % kSteps * count + k * nodes_ + first) * W);
      return;
    }
    // Drawing needs no memory, so the block's links and states are fetched meanwhile, a part at a
    // time.
    const Index parts = (last - first + kDraws - 1) / kDraws;
    for (Index k = 0; k < noises_; ++k) {
      for (Index part = 0; part < parts; ++part) {
        if (nodes_ > kStreamed) meanwhile(k * parts + part, noises_ * parts);
        fill(0, k * round_up(nodes_, kDraws) + first + part * kDraws, kDraws,
             noise_.data() + k * kBlock + part * kDraws);
      }
      evaluator_.set_noise(k, noise_.data() + k * kBlock);
    }
  }

  void fetch(const Fields<W>& now, const Fields<W>& next, Index first, Index last, Index part,
             Index parts) const {
    for (Index i = first + part * kPack; i < last; i += parts * kPack)
      for (Index v = 0; v < variables_; ++v) prefetch(now[v] + i * W), prefetch(next[v] + i * W);
    for (const Graph* layer : job_.system.layers) {
      if (!layer || layer->targets != nodes_) continue;
      const Index begin = layer->starts[first];
      const Index count = std::min<Index>(layer->starts[last] - begin, 32 * kBlock);
      for (Index k = begin + count * part / parts; k < begin + count * (part + 1) / parts;
           k += 16) {
        prefetch(layer->sources + k);
        if (!layer->uniform) prefetch(layer->weights + k), prefetch(layer->weights + k + 8);
      }
    }
  }

  void check(const Fields<W>& fields, Index first, Index last, Index step) {
    // Zero times the state is zero unless the state is infinite or NaN.
    Pack probe = Pack::Zero();
    for (Index v = 0; v < variables_; ++v) {
      Eigen::Map<Buffer>(fields[v] + last * W, round_up(last * W, kPack) - last * W).setZero();
      for (Index lane = first * W; lane < last * W; lane += kPack)
        probe += 0.0 * Eigen::Map<const Pack>(fields[v] + lane);
    }
    if (probe.sum() == 0) return;
    for (Index w = 0; w < width_; ++w)
      for (Index i = first; i < last; ++i)
        for (Index v = 0; v < variables_; ++v)
          if (!std::isfinite(fields[v][i * W + w]))
            return job_.report({step, first_run_ + w, i, v});
  }

  Job& job_;
  const Index first_run_, width_, nodes_, variables_, noises_;
  Evaluator<W> evaluator_;
  Buffer noise_;
};

// Takes W runs to their end, on a team that splits the nodes. `polls` marks the caller's thread.
template <Index W>
void integrate(Job& job, Index first_run, int threads, bool polls) {
  constexpr Index kNodes = Stepper<W>::kNodes;
  const Index nodes = job.system.nodes, work = job.work_before(nodes);
  const Index steps_per_poll = std::max<Index>(1, 100'000 / work);
  const Fields<W> even(job.system), odd(job.system, &even);
  std::vector<Stepper<W>> steppers;
  steppers.reserve(threads);
  for (int rank = 0; rank < threads; ++rank) steppers.emplace_back(job, first_run);

  in_team(threads, [&](int rank, int size) {
    const auto boundary = [&](int member) {
      Index node = 0;
      while (node < nodes && job.work_before(node) * size < work * member) node += kNodes;
      return std::min(node, nodes);
    };
    const Index begin = boundary(rank), end = boundary(rank + 1);
    Stepper<W>& stepper = steppers[rank];
    for (Index first = begin; first < end; first += kNodes)
      stepper.load(even, first, std::min(first + kNodes, end));
    barrier(size);
    // A stop raised during a step sets the limit to the step's end, never lower, so that all of
    // the team leave the loop together.
    Index row = 0, until_row = job.schedule.every, until_poll = steps_per_poll;
    for (Index step = 0; step < job.limit.load(std::memory_order_relaxed); ++step) {
      const bool recorded = --until_row == 0;
      if (recorded) ++row, until_row = job.schedule.every;
      if (size > 1) stepper.collect(step % 2 ? odd : even, begin, end);
      for (Index first = begin; first < end; first += kNodes)
        stepper.advance(step % 2 ? odd : even, step % 2 ? even : odd, first,
                        std::min(first + kNodes, end), step, recorded ? row : 0);
      if (rank == 0 && --until_poll == 0) {
        until_poll = steps_per_poll;
        const double done = job.steps_done += steps_per_poll * W;
        if (polls) job.monitor.poll(done / job.schedule.steps / job.runs);
        if (job.monitor.cancelled()) job.stop_at(size > 1 ? step + 1 : 0);
      }
      barrier(size);
    }
  });
}

}  // namespace

std::optional<Overflow> simulate(const System& system, const Schedule& schedule,
                                 const Cube<const double>& starts, const Cube<const double>& inputs,
                                 double* out, int threads, Monitor& monitor) {
  const Index runs = starts.shape[0];
  Job job{system, schedule, starts, inputs, runs, out, monitor, schedule.steps};
  if (schedule.steps == 0) return std::nullopt;
  const Index shares =
      std::min(job.work_before(system.nodes) / kWorkPerThread, system.nodes / kBlock);
  const int team = static_cast<int>(std::clamp<Index>(shares, 1, threads));
  const auto each = [&](Index groups, int workers, auto body) {
    parallel_for(groups, workers, [&](Index group, int rank) {
      if (rank == 0) monitor.poll(static_cast<double>(group) / groups);
      if (!monitor.cancelled()) body(group, rank == 0);
    });
  };
  if (system.nodes <= kBlock && runs >= kPack) {
    each((runs + kPack - 1) / kPack, threads,
         [&](Index group, bool polls) { integrate<kPack>(job, group * kPack, 1, polls); });
  } else if (team < threads && runs > team) {
    each(runs, threads, [&](Index run, bool polls) { integrate<1>(job, run, 1, polls); });
  } else {
    each(runs, 1, [&](Index run, bool) { integrate<1>(job, run, team, true); });
  }
  return job.overflow;
}

}  // namespace netlaw
