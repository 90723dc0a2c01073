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
  const std::vector<const Stage*>& stages;
  const System& system;  // The first stage's.
  const Memory& memory;
  const Schedule& schedule;
  const Cube<const double>& starts;
  const Cube<const double>& inputs;
  const Share& share;
  Index runs;
  double* out;
  Monitor& monitor;
  std::atomic<Index> limit;  // Falls to the step of an overflow, so that the earliest is reported.
  std::atomic<Index> steps_done{0};
  std::optional<Overflow> overflow{};
  std::mutex mutex{};

  Index variables() const { return starts.shape[2]; }
  double* frame(Index run, Index row) const {
    return out + (run * (schedule.steps / schedule.every + 1) + row) * share.own * variables();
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
  bool has_overflowed() {
    const std::lock_guard lock(mutex);
    return overflow.has_value();
  }
  void report(const Overflow& found) {
    if (!share.exchange) stop_at(std::get<0>(found));
    const std::lock_guard lock(mutex);
    if (!overflow || found < *overflow) overflow = found;
  }
};

// The remembered variables of W runs. The slot after the present one holds a stage's guess at it.
template <Index W>
class History {
 public:
  History(const Job& job, Index first_run)
      : job_(job),
        first_run_(first_run),
        slots_(job.memory.length + 2),
        ring_(Buffer::Zero(job.memory.variables.size() * slots_ * job.system.nodes * W)) {
    each_state(0, W, [](double& lane, double& state) { lane = state; });
  }

  Past seen_from(Index step, double offset) {
    const bool ahead = offset > 0;
    return {ring_.data(), slots_, job_.system.nodes * W, (step + ahead) % slots_, ahead - offset};
  }

  // Extrapolates a stage's state to the step's end, so that a delay of 0 reads that state.
  void remember(const Fields<W>& fields, Index first, Index last, Index step, double offset) {
    const Past past = seen_from(step, offset);
    for (std::size_t k = 0; k < job_.memory.variables.size(); ++k) {
      const double* const state = fields[job_.memory.variables[k]];
      const double* const start = past.moment(k, 1);
      double* const newest = past.moment(k, 0);
      for (Index lane = first * W; lane < last * W; ++lane)
        newest[lane] =
            offset > 0 ? start[lane] + (state[lane] - start[lane]) / offset : state[lane];
    }
  }

  void hand_back(Index step) {
    each_state(step, std::min(W, job_.runs - first_run_),
               [](double& lane, double& state) { state = lane; });
  }

 private:
  template <class Visit>
  void each_state(Index step, Index width, Visit visit) {
    const Past past = seen_from(step, 0);
    const Index count = job_.memory.variables.size(), length = job_.memory.length;
    for (Index w = 0; count > 0 && w < width; ++w) {
      const Index run = std::min(first_run_ + w, job_.runs - 1);
      double* state = job_.memory.states + run * length * job_.system.nodes * count;
      for (Index back = length - 1; back >= 0; --back)
        for (Index i = 0; i < job_.system.nodes; ++i)
          for (Index k = 0; k < count; ++k) visit(past.moment(k, back)[i * W + w], *state++);
    }
  }

  const Job& job_;
  const Index first_run_, slots_;
  Buffer ring_;
};

// One thread's share of the nodes, in W runs and one stage.
template <Index W>
class Stepper {
 public:
  static constexpr Index kNodes = Evaluator<W>::kNodes;

  Stepper(Job& job, Index stage, Index first_run)
      : job_(job),
        stage_(*job.stages[stage]),
        handed_(stage ? job.stages[stage - 1]->system.program.combine.outputs : job.variables()),
        first_run_(first_run),
        width_(std::min(W, job.runs - first_run)),
        nodes_(job.system.nodes),
        variables_(stage_.system.program.combine.outputs),
        noises_(stage_.system.program.noises),
        evaluator_(stage_.system),
        noise_(Buffer::Zero((noises_ * kBlock + kDraws) * kPack)) {}

  void load(const Fields<W>& fields, Index first, Index last) {
    for (Index w = 0; w < W; ++w) {
      const Index run = first_run_ + std::min(w, width_ - 1);
      for (Index i = first; i < last; ++i)
        for (Index v = 0; v < handed_; ++v) fields[v][i * W + w] = job_.starts(run, i, v);
    }
  }

  // Completes the fields that the last stage has handed over.
  void prepare(const Fields<W>& fields, Index first, Index last, Index step) {
    for (Index k = 0; k < job_.inputs.shape[2]; ++k)
      for (Index i = first; i < last; ++i)
        std::fill_n(fields[handed_ + k] + i * W, W, job_.inputs(step, i, k));
    evaluator_.derive(fields, first, last, time(step));
  }

  void recall(History<W>& history, const Fields<W>& fields, Index first, Index last, Index step) {
    history.remember(fields, first, last, step, stage_.offset);
    evaluator_.set_past(history.seen_from(step, stage_.offset));
    evaluator_.recall(fields, first, last);
  }

  // Fetches in order the sources that other threads wrote, which links would fetch one by one.
  void collect(const Fields<W>& fields, Index own_first, Index own_last) const {
    if (nodes_ > kStreamed) return;
    for (const auto& [layer, field] : stage_.system.program.field_sums)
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
  }

 private:
  double time(Index step) const {
    return (job_.schedule.first_step + step + stage_.offset) * job_.schedule.dt;
  }

  // Noise k of node i is draw k * stride + i. A small network packs its draws, to waste few.
  template <class Meanwhile>
  void draw(Index first, Index last, Index step, Meanwhile meanwhile) {
    if (noises_ == 0) return;
    const Schedule& schedule = job_.schedule;
    const auto fill = [&](Index ahead, Index from, Index count, double* lanes) {
      normals<W>(schedule.seed, schedule.first_step + step + ahead, schedule.first_run + first_run_,
                 from, count, lanes);
    };
    if (const Share& share = job_.share; share.exchange) {
      const Index all = share.all_nodes, stride = all <= kBlock ? all : round_up(all, kDraws);
      for (Index k = 0; k < noises_; ++k) {
        const Index from = k * stride + share.first_node + first, skipped = from % kDraws;
        double* const lanes = noise_.data() + k * kBlock * kPack;
        fill(0, from - skipped, skipped + last - first, lanes);
        evaluator_.set_noise(k, lanes + skipped);
      }
      return;
    }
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
      for (Index v = 0; v < job_.variables(); ++v)
        prefetch(now[v] + i * W), prefetch(next[v] + i * W);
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
            return job_.report({step, first_run_ + w, i, v % job_.variables()});
  }

  Job& job_;
  const Stage& stage_;
  const Index handed_, first_run_, width_, nodes_, variables_, noises_;
  Evaluator<W> evaluator_;
  Buffer noise_;
};

// Takes W runs to their end, on a team that splits the nodes. `polls` marks the caller's thread.
template <Index W>
void integrate(Job& job, Index first_run, int threads, bool polls) {
  constexpr Index kNodes = Stepper<W>::kNodes;
  const Index nodes = job.share.own, work = job.work_before(nodes);
  const Index steps_per_poll = std::max<Index>(1, 100'000 / work);
  const Index stages = job.stages.size();
  const bool delayed = !job.memory.variables.empty();
  // Each stage reads one set of fields and writes the next. A single stage takes turns with two.
  std::vector<Fields<W>> fields;
  fields.reserve(stages + 1);
  for (const Stage* stage : job.stages) fields.emplace_back(stage->system, first_run);
  if (stages == 1) fields.emplace_back(job.system, first_run, &fields[0]);
  History<W> history(job, first_run);
  std::vector<Stepper<W>> steppers;
  steppers.reserve(threads * stages);
  for (Index k = 0; k < threads * stages; ++k) steppers.emplace_back(job, k % stages, first_run);

  in_team(threads, [&](int rank, int size) {
    const auto boundary = [&](int member) {
      Index node = 0;
      while (node < nodes && job.work_before(node) * size < work * member) node += kNodes;
      return std::min(node, nodes);
    };
    const Index begin = boundary(rank), end = boundary(rank + 1);
    const auto each_block = [&](auto visit) {
      for (Index first = begin; first < end; first += kNodes)
        visit(first, std::min(first + kNodes, end));
    };
    Stepper<W>* const own = &steppers[rank * stages];
    // Brings in the other machines' nodes, and completes their fields as it did its own.
    const auto exchange = [&](Stepper<W>& stepper, const Fields<W>& states, Index step) {
      if (!job.share.exchange) return false;
      barrier(size);
      if (rank > 0) return false;
      const Index all = job.system.nodes;
      const bool stops = job.share.exchange(states[0], round_up(all, kPack), job.has_overflowed());
      for (Index first = round_up(nodes, kPack); first < all; first += kNodes) {
        const Index last = std::min(first + kNodes, all);
        if (delayed) stepper.recall(history, states, first, last, step);
        if (step < job.schedule.steps) stepper.prepare(states, first, last, step);
      }
      return stops;
    };
    const Fields<W>* now = &fields[0];
    each_block([&](Index first, Index last) {
      own->load(*now, first, last);
      if (delayed) own->recall(history, *now, first, last, 0);
      own->prepare(*now, first, last, 0);
    });
    if (exchange(*own, *now, 0)) job.stop_at(1);
    barrier(size);
    // A stop raised during a step sets the limit to the step's end, never lower, so that all of
    // the team leave the loop together.
    Index row = 0, until_row = job.schedule.every, until_poll = steps_per_poll;
    for (Index step = 0; step < job.limit.load(std::memory_order_relaxed); ++step) {
      const bool recorded = --until_row == 0;
      if (recorded) ++row, until_row = job.schedule.every;
      for (Index stage = 0; stage < stages; ++stage) {
        const bool ends_step = stage + 1 == stages;
        const Fields<W>* const next = now == &fields.back() ? &fields[0] : now + 1;
        Stepper<W>& following = own[ends_step ? 0 : stage + 1];
        const Index its_step = step + ends_step;
        const bool goes_on = its_step < job.schedule.steps;
        if (stage > 0) barrier(size);
        if (size > 1) own[stage].collect(*now, begin, end);
        each_block([&](Index first, Index last) {
          own[stage].advance(*now, *next, first, last, step, recorded && ends_step ? row : 0);
          if (goes_on && !delayed) following.prepare(*next, first, last, its_step);
        });
        if (delayed) {
          barrier(size);  // Others may still read the slot that is written next.
          each_block([&](Index first, Index last) {
            following.recall(history, *next, first, last, its_step);
            if (goes_on) following.prepare(*next, first, last, its_step);
          });
        }
        if (exchange(following, *next, its_step)) job.stop_at(step + 1);
        now = next;
      }
      if (rank == 0 && !job.share.exchange && --until_poll == 0) {
        until_poll = steps_per_poll;
        const double done = job.steps_done += steps_per_poll * W;
        if (polls) job.monitor.poll(done / job.schedule.steps / job.runs);
        if (job.monitor.cancelled()) job.stop_at(size > 1 ? step + 1 : 0);
      }
      barrier(size);
    }
  });
  history.hand_back(job.schedule.steps);
}

}  // namespace

std::optional<Overflow> simulate(const std::vector<const Stage*>& stages, const Memory& memory,
                                 const Schedule& schedule, const Cube<const double>& starts,
                                 const Cube<const double>& inputs, const Share& share, double* out,
                                 int threads, Monitor& monitor) {
  const Index runs = starts.shape[0];
  const System& system = stages[0]->system;
  Job job{stages, system, memory, schedule, starts,        inputs,
          share,  runs,   out,    monitor,  schedule.steps};
  if (schedule.steps == 0) return std::nullopt;
  const Index shares = std::min(job.work_before(share.own) / kWorkPerThread, share.own / kBlock);
  const int team = static_cast<int>(std::clamp<Index>(shares, 1, threads));
  const auto each = [&](Index groups, int workers, auto body) {
    parallel_for(groups, workers, [&](Index group, int rank) {
      if (rank == 0) monitor.poll(static_cast<double>(group) / groups);
      if (!monitor.cancelled()) body(group, rank == 0);
    });
  };
  if (share.exchange) {
    for (Index run = 0; run < runs; ++run) integrate<1>(job, run, team, true);
  } else if (system.nodes <= kBlock && runs >= kPack) {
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
