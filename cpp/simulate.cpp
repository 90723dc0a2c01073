#include "simulate.hpp"

#include <cmath>
#include <mutex>

#include "evaluator.hpp"
#include "pace.hpp"
#include "random.hpp"

namespace netlaw {
namespace {

constexpr Index kWorkPerThread = 4000;   // Links' worth of work in a step that repays a barrier.
constexpr Index kStreamed = 1 << 16;     // Networks of more nodes do not stay in cache.
constexpr Index kLinksPerNode = 10;      // What updating a node costs, in links.
constexpr Index kWorkPerSpan = 1 << 19;  // About half a millisecond between looks at the clock.
constexpr Index kNodesPerTask = 16 * kBlock;
constexpr Index kMostCopied =
    1 << 24;                       // Links, or 0.2 GB. A larger network is summed where it lies.
constexpr Index kFewestRows = 64;  // Of fewer, packs are mostly padding.
constexpr Index kFewestSums = 24;  // Over all links, which repay copying them.

// The forms that suit each layer of the stages. Diagonals are made only if `may_copy`.
template <class Real>
std::vector<Layout<Real>> layouts_for(const std::vector<const Stage*>& stages, bool may_copy,
                                      int threads) {
  const System& system = stages[0]->system;
  std::vector<Layout<Real>> layouts(system.layers.size());
  std::vector<bool> by_field(layouts.size()), by_link(layouts.size());
  for (const Stage* stage : stages) {
    for (const auto& sum : stage->system.program.field_sums) by_field[sum.first] = true;
    for (const auto& sum : stage->system.program.link_sums) by_link[sum.first] = true;
  }
  Index room = may_copy ? kMostCopied : 0;
  for (std::size_t k = 0; k < layouts.size(); ++k) {
    if (!by_field[k] && !by_link[k]) continue;
    const Graph& graph = *system.layers[k];
    if (system.lags[k]) {
      layouts[k].whole_lags = whole_lags(graph, system.lags[k]);
      continue;
    }
    if (by_field[k]) layouts[k].dense = dense_tiles<Real>(graph);
    const Index links = graph.starts[graph.targets];
    const bool is_needed = by_link[k] || layouts[k].dense.size() == 0;
    if (is_needed && links < room && graph.targets >= kFewestRows) {
      layouts[k].diagonals = Diagonals<Real>(graph, threads);
      room -= links;
    }
  }
  return layouts;
}

// What all runs of one call share.
template <class Real>
struct Job {
  const std::vector<const Stage*>& stages;
  const System& system;                      // The first stage's.
  const std::vector<Layout<Real>>& layouts;  // By layer.
  const Memory& memory;
  const Schedule& schedule;
  const Cube<const double>& starts;
  const Cube<const double>& inputs;
  const Share& share;
  Index runs;
  Real* out;
  Monitor& monitor;
  std::atomic<Index> limit;  // Falls to the step of an overflow, so that the earliest is reported.
  std::atomic<Index> steps_done{0};
  std::optional<Overflow> overflow{};
  std::mutex mutex{};

  Index variables() const { return starts.shape[2]; }
  Real* frame(Index run, Index row) const {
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
template <Index W, class Real>
class History {
 public:
  History(const Job<Real>& job, Index first_run)
      : job_(job),
        first_run_(first_run),
        slots_(job.memory.length + 2),
        stride_(job.system.nodes * W),
        ring_(BufferOf<Real>::Zero(slots_ * job.memory.variables.size() * stride_)) {
    // Twice round the ring, so that a view from any slot needs no wrapping.
    for (Index k = 2 * slots_ - 1; k >= 0; --k)
      moments_.push_back(ring_.data() + k % slots_ * (ring_.size() / slots_));
    each_state(0, W, [](Real& lane, double& state) { lane = static_cast<Real>(state); });
  }

  Past<Real> seen_from(Index step, double offset) {
    const bool ahead = offset > 0;
    return {&moments_[slots_ - 1 - (step + ahead) % slots_], slots_, stride_, ahead - offset};
  }

  // Extrapolates a stage's state to the step's end, so that a delay of 0 reads that state.
  void remember(const Fields<W, Real>& fields, Index first, Index last, Index step, double offset) {
    const Past<Real> past = seen_from(step, offset);
    for (std::size_t k = 0; k < job_.memory.variables.size(); ++k) {
      const Real* const state = fields[job_.memory.variables[k]];
      const Real* const start = past.moment(k, 1);
      Real* const newest = past.moment(k, 0);
      for (Index lane = first * W; lane < last * W; ++lane)
        newest[lane] =
            offset > 0 ? start[lane] + (state[lane] - start[lane]) / Real(offset) : state[lane];
    }
  }

  void hand_back(Index step) {
    each_state(step, std::min(W, job_.runs - first_run_),
               [](Real& lane, double& state) { state = lane; });
  }

 private:
  template <class Visit>
  void each_state(Index step, Index width, Visit visit) {
    const Past<Real> past = seen_from(step, 0);
    const Index count = job_.memory.variables.size(), length = job_.memory.length;
    for (Index w = 0; count > 0 && w < width; ++w) {
      const Index run = std::min(first_run_ + w, job_.runs - 1);
      double* state = job_.memory.states + run * length * job_.system.nodes * count;
      for (Index back = length - 1; back >= 0; --back)
        for (Index i = 0; i < job_.system.nodes; ++i)
          for (Index k = 0; k < count; ++k) visit(past.moment(k, back)[i * W + w], *state++);
    }
  }

  const Job<Real>& job_;
  const Index first_run_, slots_, stride_;
  BufferOf<Real> ring_;
  std::vector<Real*> moments_;
};

// One thread's share of the nodes, in W runs and one stage.
template <Index W, class Real>
class Stepper {
  static constexpr Index kPack = kPackOf<Real>;
  using Pack = PackOf<Real>;
  using Buffer = BufferOf<Real>;
  using State = Fields<W, Real>;

 public:
  static constexpr Index kNodes = Evaluator<W, Real>::kNodes;

  Stepper(Job<Real>& job, Index stage, Index first_run)
      : job_(job),
        stage_(*job.stages[stage]),
        handed_(stage ? job.stages[stage - 1]->system.program.combine.outputs : job.variables()),
        first_run_(first_run),
        width_(std::min(W, job.runs - first_run)),
        nodes_(job.system.nodes),
        variables_(stage_.system.program.combine.outputs),
        noises_(stage_.system.program.noises),
        evaluator_(stage_.system, job.layouts.data()),
        noise_(Buffer::Zero((noises_ * kBlock + kDraws) * kPack)) {}

  void load(const State& fields, Index first, Index last) {
    for (Index w = 0; w < W; ++w) {
      const Index run = first_run_ + std::min(w, width_ - 1);
      for (Index i = first; i < last; ++i)
        for (Index v = 0; v < handed_; ++v) fields[v][i * W + w] = job_.starts(run, i, v);
    }
  }

  // Completes the fields that the last stage has handed over.
  void prepare(const State& fields, Index first, Index last, Index step) {
    for (Index k = 0; k < job_.inputs.shape[2]; ++k)
      for (Index i = first; i < last; ++i)
        std::fill_n(fields[handed_ + k] + i * W, W, job_.inputs(step, i, k));
    evaluator_.derive(fields, first, last, time(step));
  }

  void recall(History<W, Real>& history, const State& fields, Index first, Index last, Index step) {
    history.remember(fields, first, last, step, stage_.offset);
    set_past(history, step);
    evaluator_.recall(fields, first, last);
  }

  void set_past(History<W, Real>& history, Index step) {
    evaluator_.set_past(history.seen_from(step, stage_.offset));
  }

  // Fetches in order the sources that other threads wrote, which links would fetch one by one.
  void collect(const State& fields, Index own_first, Index own_last) const {
    if (nodes_ > kStreamed) return;
    for (Index i = 0; i < nodes_; i += kPack)
      if (i < own_first || i >= own_last) evaluator_.fetch_sources(fields, i);
  }

  // `row` is where the new state is recorded, or 0 where it is not.
  void advance(const State& now, const State& next, Index first, Index last, Index step,
               Index row) {
    draw(first, last, step,
         [&](Index part, Index parts) { fetch(now, next, first, last, part, parts); });
    for (Index v = 0; v < variables_; ++v) evaluator_.set_output(v, next[v] + first * W);
    evaluator_.combine(now, first, last, time(step));
    check(next, first, last, step + 1);
    for (Index w = 0; row > 0 && w < width_; ++w) {
      Real* const frame = job_.frame(first_run_ + w, row);
      for (Index v = 0; v < variables_; ++v) {
        const Real* const lanes = next[v] + w;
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
    const auto fill = [&](Index ahead, Index from, Index count, Real* lanes) {
      normals<W>(schedule.seed, schedule.first_step + step + ahead, schedule.first_run + first_run_,
                 from, count, lanes);
    };
    if (const Share& share = job_.share; share.exchange) {
      const Index all = share.all_nodes, stride = all <= kBlock ? all : round_up(all, kDraws);
      for (Index k = 0; k < noises_; ++k) {
        const Index from = k * stride + share.first_node + first, skipped = from % kDraws;
        Real* const lanes = noise_.data() + k * kBlock * kPack;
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

  void fetch(const State& now, const State& next, Index first, Index last, Index part,
             Index parts) const {
    for (Index i = first + part * kPack; i < last; i += parts * kPack)
      for (Index v = 0; v < job_.variables(); ++v)
        prefetch(now[v] + i * W), prefetch(next[v] + i * W);
    for (std::size_t k = 0; k < job_.layouts.size(); ++k) {
      const Graph* const layer = job_.system.layers[k];
      if (!layer || layer->targets != nodes_) continue;
      const auto fetch_rows = [&](Index from, Index to) {
        const Index begin = layer->starts[from];
        const Index count = std::min<Index>(layer->starts[to] - begin, 32 * kBlock);
        for (Index link = begin + count * part / parts; link < begin + count * (part + 1) / parts;
             link += 16) {
          prefetch(layer->sources + link);
          if (!layer->uniform) prefetch(layer->weights + link), prefetch(layer->weights + link + 8);
        }
      };
      const auto& blocks = job_.layouts[k].diagonals.blocks;
      if (blocks.empty()) {
        fetch_rows(first, last);
        continue;
      }
      // Diagonals are fetched as they are summed, which leaves the hubs.
      const auto& block = blocks[first / kBlock];
      for (Index place = block.packed; place < last - first; ++place)
        fetch_rows(first + block.order[place], first + block.order[place] + 1);
    }
  }

  void check(const State& fields, Index first, Index last, Index step) {
    // Zero times the state is zero unless the state is infinite or NaN.
    Pack probe = Pack::Zero();
    for (Index v = 0; v < variables_; ++v) {
      Eigen::Map<Buffer>(fields[v] + last * W, round_up(last * W, kPack) - last * W).setZero();
      for (Index lane = first * W; lane < last * W; lane += kPack)
        probe += Real{0} * Eigen::Map<const Pack>(fields[v] + lane);
    }
    if (probe.sum() == 0) return;
    for (Index w = 0; w < width_; ++w)
      for (Index i = first; i < last; ++i)
        for (Index v = 0; v < variables_; ++v)
          if (!std::isfinite(fields[v][i * W + w]))
            return job_.report({step, first_run_ + w, i, v % job_.variables()});
  }

  Job<Real>& job_;
  const Stage& stage_;
  const Index handed_, first_run_, width_, nodes_, variables_, noises_;
  Evaluator<W, Real> evaluator_;
  Buffer noise_;
};

// Takes W runs to their end, on a team that splits the nodes.
template <Index W, class Real>
class Integration {
 public:
  Integration(Job<Real>& job, Index first_run, int threads)
      : job_(job),
        threads_(threads),
        nodes_(job.share.own),
        stages_(job.stages.size()),
        is_delayed_(!job.memory.variables.empty()),
        history_(job, first_run) {
    fields_.reserve(stages_ + 1);
    for (const Stage* stage : job.stages) fields_.emplace_back(stage->system, first_run);
    if (stages_ == 1) fields_.emplace_back(job.system, first_run, &fields_[0]);
    steppers_.reserve(threads * stages_);
    for (Index k = 0; k < threads * stages_; ++k)
      steppers_.emplace_back(job, k % stages_, first_run);
  }

  // `polls` marks the caller's thread.
  void run(bool polls) {
    const Index span = std::max<Index>(1, kWorkPerSpan / job_.work_before(nodes_));
    in_team(threads_, [&](int rank, int size) { start(member(rank, size)); });
    Pace pace(threads_);
    for (Index first = 0; first < job_.limit; first += span) {
      const auto take_span = [&](int rank, int size) {
        take_steps(member(rank, size), first, first + span);
        return span;
      };
      nodes_ > kStreamed ? in_team(threads_, take_span) : pace.run(take_span);
      if (job_.share.exchange) continue;  // Machines stop together.
      const double done = job_.steps_done += std::min(span, job_.schedule.steps - first) * W;
      if (polls) job_.monitor.poll(done / job_.schedule.steps / job_.runs);
      if (job_.monitor.cancelled()) job_.stop_at(0);
    }
    history_.hand_back(job_.schedule.steps);
  }

 private:
  static constexpr Index kNodes = Stepper<W, Real>::kNodes;

  struct Member {
    int rank, team_size;
    Index begin, end;            // Its nodes, in a network that stays in cache.
    Stepper<W, Real>* steppers;  // By stage.
  };

  Member member(int rank, int size) {
    const Index work = job_.work_before(nodes_);
    const auto boundary = [&](int k) {
      Index node = 0;
      while (node < nodes_ && job_.work_before(node) * size < work * k) node += kNodes;
      return std::min(node, nodes_);
    };
    return {rank, size, boundary(rank), boundary(rank + 1), &steppers_[rank * stages_]};
  }

  // Nodes stay with one thread while its cache can hold them. Else they go to whichever is idle.
  template <class Visit>
  void each_block(const Member& member, Visit visit) const {
    if (W > 1 || nodes_ <= kStreamed) return in_blocks<W>(member.begin, member.end, visit);
    share_out((nodes_ + kNodesPerTask - 1) / kNodesPerTask, member.team_size, [&](Index task) {
      in_blocks<W>(task * kNodesPerTask, std::min((task + 1) * kNodesPerTask, nodes_), visit);
    });
  }

  void start(const Member& member) {
    Stepper<W, Real>& stepper = member.steppers[0];
    each_block(member, [&](Index first, Index last) {
      stepper.load(fields_[0], first, last);
      if (is_delayed_) stepper.recall(history_, fields_[0], first, last, 0);
      stepper.prepare(fields_[0], first, last, 0);
    });
    if (exchange(member, stepper, fields_[0], 0)) job_.stop_at(1);
  }

  // A stop raised during a step sets the limit to the step's end, never lower, so that all of the
  // team leave the loop together.
  void take_steps(const Member& member, Index first, Index last) {
    const Index every = job_.schedule.every;
    Index row = first / every, until_row = every - first % every;
    for (Index step = first; step < std::min(last, job_.limit.load(std::memory_order_relaxed));
         ++step) {
      const bool is_recorded = --until_row == 0;
      if (is_recorded) ++row, until_row = every;
      for (Index stage = 0; stage < stages_; ++stage) {
        take_stage(member, step, stage, is_recorded && stage + 1 == stages_ ? row : 0);
        barrier(member.team_size);
      }
    }
  }

  void take_stage(const Member& member, Index step, Index stage, Index row) {
    const bool ends_step = stage + 1 == stages_;
    const Index next_stage = ends_step ? 0 : stage + 1, next_step = step + ends_step;
    const Fields<W, Real>& now = fields_[stages_ == 1 ? step % 2 : stage];
    const Fields<W, Real>& next = fields_[stages_ == 1 ? next_step % 2 : next_stage];
    Stepper<W, Real>& stepper = member.steppers[stage];
    Stepper<W, Real>& following = member.steppers[next_stage];
    const bool goes_on = next_step < job_.schedule.steps;
    if (member.team_size > 1) stepper.collect(now, member.begin, member.end);
    if (is_delayed_) stepper.set_past(history_, step);
    each_block(member, [&](Index first, Index last) {
      stepper.advance(now, next, first, last, step, row);
      if (goes_on && !is_delayed_) following.prepare(next, first, last, next_step);
    });
    if (is_delayed_) {
      barrier(member.team_size);  // Others may still read the slot that is written next.
      each_block(member, [&](Index first, Index last) {
        following.recall(history_, next, first, last, next_step);
        if (goes_on) following.prepare(next, first, last, next_step);
      });
    }
    if (exchange(member, following, next, next_step)) job_.stop_at(step + 1);
  }

  // Brings in the other machines' nodes, and completes their fields as it did its own.
  bool exchange(const Member& member, Stepper<W, Real>& stepper, const Fields<W, Real>& states,
                Index step) {
    if (!job_.share.exchange) return false;
    barrier(member.team_size);
    if (member.rank > 0) return false;
    const Index all = job_.system.nodes, stride = round_up(all, kPackOf<Real>);
    const bool stops = job_.share.exchange(states[0], stride, job_.has_overflowed());
    for (Index first = round_up(nodes_, Share::kGhostsFrom); first < all; first += kNodes) {
      const Index last = std::min(first + kNodes, all);
      if (is_delayed_) stepper.recall(history_, states, first, last, step);
      if (step < job_.schedule.steps) stepper.prepare(states, first, last, step);
    }
    return stops;
  }

  Job<Real>& job_;
  const int threads_;
  const Index nodes_, stages_;
  const bool is_delayed_;
  // Each stage reads one set of fields and writes the next. A single stage takes turns with two.
  std::vector<Fields<W, Real>> fields_;
  History<W, Real> history_;
  std::vector<Stepper<W, Real>> steppers_;
};

}  // namespace

template <class Real>
std::optional<Overflow> simulate(const std::vector<const Stage*>& stages, const Memory& memory,
                                 const Schedule& schedule, const Cube<const double>& starts,
                                 const Cube<const double>& inputs, const Share& share, Real* out,
                                 int threads, Monitor& monitor) {
  constexpr Index W = kPackOf<Real>;
  const Index runs = starts.shape[0];
  const System& system = stages[0]->system;
  if (schedule.steps == 0) return std::nullopt;
  const bool in_lanes = !share.exchange && system.nodes <= kBlock && runs >= kPack;
  // A network is shared among machines for want of memory, so a part of it is never copied.
  const double sums = 1.0 * runs * schedule.steps * stages.size();
  const bool may_copy = !in_lanes && !share.exchange && sums >= kFewestSums;
  const auto layouts = layouts_for<Real>(stages, may_copy, threads);
  Job<Real> job{stages, system, layouts, memory, schedule, starts,
                inputs, share,  runs,    out,    monitor,  schedule.steps};
  const Index shares = std::min(job.work_before(share.own) / kWorkPerThread, share.own / kBlock);
  const int team = static_cast<int>(std::clamp<Index>(shares, 1, threads));
  const auto each = [&](Index groups, int workers, auto body) {
    parallel_for(groups, workers, [&](Index group, int rank) {
      if (!monitor.cancelled()) body(group, rank == 0);
    });
  };
  const auto single = [&](Index run, int size, bool polls) {
    Integration<1, Real>(job, run, size).run(polls);
  };
  if (in_lanes) {
    each((runs + W - 1) / W, threads,
         [&](Index group, bool polls) { Integration<W, Real>(job, group * W, 1).run(polls); });
  } else if (!share.exchange && team < threads && runs > team) {
    each(runs, threads, [&](Index run, bool polls) { single(run, 1, polls); });
  } else {
    each(runs, 1, [&](Index run, bool) { single(run, team, true); });
  }
  return job.overflow;
}

template decltype(simulate<float>) simulate<float>;
template decltype(simulate<double>) simulate<double>;

}  // namespace netlaw
