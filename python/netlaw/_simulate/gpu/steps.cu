// Takes runs through many steps in one launch, as cpp/simulate.cpp does on a CPU. In front of this
// file, source.py puts what it generates from the law: Real, the k constants and each Stage<s>.
//
// Runs go in groups of kLanes. A site is one node of one run, and arrays by site are
// (group, node, lane). The threads that wait for each other after a stage are a team: one block for
// each group if kTeamIsBlock, and else the whole grid.

#include <cooperative_groups.h>

struct Job {
  Index nodes, runs, groups;
  Index first_run, first_step, steps, every;
  unsigned long long seed;
  double dt;
  const int* numbers;  // By node, its number in the caller's network.
  const Real* inputs;  // (step, input, number or 1)
  Index input_width;
  Real* ring;  // (slot, remembered variable, site): step n is in slot n % slots.
  Index slots;
  Real* kept;                    // (run, row, number, variable)
  unsigned long long* overflow;  // The least place in (step of the span, run, number, variable).
  Real* fields[kStages];         // (field, site). A single stage takes turns with two such arrays.
  const Real* constants[kStages];
  Layer layers[kLayers];
};

struct Site {
  Index group;
  int node, lane;

  __device__ Index run() const { return group * kLanes + lane; }
  __device__ Index among(Index nodes) const { return (group * nodes + node) * kLanes + lane; }
  __device__ Site at(int other) const { return {group, other, lane}; }
};

// Shares the sites of so many nodes among the team.
template <class Visit>
__device__ __forceinline__ void each_site(const Job& job, Index nodes, Visit visit) {
  if constexpr (kTeamIsBlock) {
    for (int k = threadIdx.x; k < nodes * kLanes; k += blockDim.x)
      visit(Site{blockIdx.x, k / kLanes, k % kLanes});
  } else {
    const Index threads = Index{gridDim.x} * blockDim.x;
    for (Index k = Index{blockIdx.x} * blockDim.x + threadIdx.x; k < job.groups * nodes * kLanes;
         k += threads)
      visit(Site{k / kLanes / nodes, int(k / kLanes % nodes), int(k % kLanes)});
  }
}

__device__ __forceinline__ void barrier() {
  if constexpr (kTeamIsBlock)
    __syncthreads();
  else
    cooperative_groups::this_grid().sync();
}

// A large network's links pass by once a stage, and should not push its states out of the cache.
template <class Value>
__device__ __forceinline__ Value streamed(const Value* address) {
  return kTeamIsBlock ? __ldg(address) : __ldcs(address);
}

// One stage of one step. Whole arrays of fields are loaded; the compiler drops what no tape reads.
template <int s>
class Moment {
  using Law = Stage<s>;
  static constexpr int kFields = Law::kFields;
  static constexpr bool kIsAhead = Law::kOffset > 0;

 public:
  __device__ Moment(const Job& job, Index step)
      : job_(job),
        step_(step),
        sites_(job.groups * job.nodes * kLanes),
        fields_(job.fields[s] + (kStages == 1 ? step % 2 : 0) * kFields * sites_),
        newest_((step + kIsAhead) % job.slots),
        time_((job.first_step + step + Law::kOffset) * job.dt) {}

  __device__ Real& field(int f, Site site) const {
    return fields_[f * sites_ + site.among(job_.nodes)];
  }

  // Completes the fields that the stage before has handed over.
  __device__ __forceinline__ void complete(Site site) const {
    remember(site);
    if (step_ == job_.steps) return;
    Real values[kFields];
    load(site, values);
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      const Index number = job_.input_width == 1 ? 0 : job_.numbers[site.node];
      values[Law::kHanded + k] = job_.inputs[(step_ * kInputs + k) * job_.input_width + number];
    }
#pragma unroll
    for (int f = Law::kHanded + kInputs; f < Law::kVarying; ++f)
      values[f] = recall(Law::recalled(f), site, values[Law::lag_field(f)]);
    Law::derive(values, job_.constants[s], time_, values + Law::kGiven);
#pragma unroll
    for (int f = Law::kHanded; f < kFields; ++f)
      if (f < Law::kVarying || f >= Law::kGiven) field(f, site) = values[f];
  }

  // Sums the links that long rows have beyond their own lines.
  __device__ __forceinline__ void sum_pieces() const {
    bool has_pieces = false;
#pragma unroll
    for (int k = 0; k < kLayers; ++k) {
      const Layer& layer = job_.layers[k];
      const Index pieces = layer.lines - job_.nodes;
      if (!Law::reads(k) || pieces == 0) continue;
      has_pieces = true;
      each_site(job_, pieces, [&](Site piece) {
        Real sums[Law::kSums + 1] = {};
        add_line(k, job_.nodes + piece.node, piece.at(layer.targets[piece.node]), sums);
#pragma unroll
        for (int m = 0; m < Law::kSums; ++m)
          if (Law::layer_of(m) == k) total(layer, m, piece) = sums[m];
      });
    }
    if (has_pieces) barrier();
  }

  __device__ __forceinline__ void advance(Site site, Real* outputs) const {
    Real values[kFields + Law::kSums + Law::kNoises] = {};
    Real* const sums = values + kFields;
#pragma unroll
    for (int k = 0; k < kLayers; ++k) {
      if (!Law::reads(k)) continue;
      add_line(k, site.node, site, sums);
      add_pieces(k, site, sums);
    }
    load(site, values);
#pragma unroll
    for (int k = 0; k < Law::kNoises; ++k) {
      const Index draw = k * noise_stride(job_.nodes) + job_.numbers[site.node];
      sums[Law::kSums + k] =
          normal(job_.seed, job_.first_step + step_, job_.first_run + site.run(), draw);
    }
    Law::combine(values, job_.constants[s], time_, outputs);
  }

 private:
  __device__ __forceinline__ void load(Site site, Real* values) const {
#pragma unroll
    for (int f = 0; f < kFields; ++f) values[f] = field(f, site);
  }

  __device__ Real& past(int variable, int back, Site site) const {
    const Index slot = newest_ - back + (back > newest_ ? job_.slots : 0);
    return job_.ring[(slot * kRemembered + variable) * sites_ + site.among(job_.nodes)];
  }

  // Extrapolates a stage's state to the step's end, so that a delay of 0 reads that state.
  __device__ __forceinline__ void remember(Site site) const {
#pragma unroll
    for (int k = 0; k < kRemembered; ++k) {
      const Real state = field(remembered(k), site);
      const Real start = past(k, 1, site);
      past(k, 0, site) = kIsAhead ? start + (state - start) / Real(Law::kOffset) : state;
    }
  }

  // As it was `lag` steps before this stage, by linear interpolation.
  __device__ __forceinline__ Real recall(int variable, Site site, double lag) const {
    const double back = fmin(job_.slots - 2.0, lag + (kIsAhead - Law::kOffset));
    const int whole = static_cast<int>(back);
    const Real later = past(variable, whole, site);
    const Real earlier = back > whole ? past(variable, whole + 1, site) : later;
    return fma(static_cast<Real>(back - whole), earlier - later, later);
  }

  __device__ __forceinline__ void add_line(int k, Index line, Site target, Real* sums) const {
    const Layer& layer = job_.layers[k];
    const Index first = layer.first_link(line);
    const int length = layer.lengths[line];
    Real ends[2 * kFields];
    Real* const there = ends + kFields;
    load(target, ends);
#pragma unroll 4
    for (int depth = 0; depth < length; ++depth) {
      const Index link = first + depth * kSlice;
      const Site source = target.at(streamed(layer.sources + link));
      load(source, there);
#pragma unroll
      for (int f = 0; f < Law::kVarying; ++f) {
        if (!has_lags(k) || Law::recalled(f) < 0) continue;
        const double lag = Law::lag_field(f) < 0 ? 0 : there[Law::lag_field(f)];
        there[f] = recall(Law::recalled(f), source, streamed(layer.lags + link) + lag);
      }
      Law::add_link(k, streamed(layer.weights + link), ends, job_.constants[s], time_, sums);
    }
  }

  __device__ __forceinline__ void add_pieces(int k, Site site, Real* sums) const {
    const Layer& layer = job_.layers[k];
    if (layer.lines == job_.nodes) return;
    const int end = layer.first_pieces[site.node + 1];
#pragma unroll 8
    for (int piece = layer.first_pieces[site.node]; piece < end; ++piece)
#pragma unroll
      for (int m = 0; m < Law::kSums; ++m)
        if (Law::layer_of(m) == k) sums[m] += total(layer, m, site.at(piece));
  }

  __device__ Real& total(const Layer& layer, int sum, Site piece) const {
    const Index pieces = layer.lines - job_.nodes;
    return layer.totals[sum * job_.groups * pieces * kLanes + piece.among(pieces)];
  }

  const Job& job_;
  const Index step_, sites_;
  Real* const fields_;
  const Index newest_;  // The ring's slot. Within a step, it holds the stage's guess at the end.
  const Real time_;
};

// Takes stage s and those after it. `row` is where the new state is kept, or 0 where it is not.
template <int s>
__device__ __forceinline__ void take_stages(const Job& job, Index first, Index step, Index row) {
  constexpr bool kEndsStep = s + 1 == kStages;
  // Links may still be reading the guess that the next stage replaces.
  constexpr bool kWaits = kRemembered > 0 && Stage<s>::kOffset > 0;
  const Moment<s> now(job, step);
  const Moment<(s + 1) % kStages> next(job, step + kEndsStep);
  now.sum_pieces();
  each_site(job, job.nodes, [&](Site site) {
    if (site.run() >= job.runs) return;
    Real outputs[Stage<s>::kOutputs];
    now.advance(site, outputs);
    const Index number = job.numbers[site.node];
    const Index frame = site.run() * (job.steps / job.every + 1) + row;
    const Index when = (step - first) * job.runs + site.run();
#pragma unroll
    for (int v = 0; v < Stage<s>::kOutputs; ++v) {
      next.field(v, site) = outputs[v];
      if (kEndsStep && row > 0)
        job.kept[(frame * job.nodes + number) * kVariables + v] = outputs[v];
      if (!isfinite(outputs[v]))
        atomicMin(job.overflow, (when * job.nodes + number) * kVariables + v % kVariables);
    }
    if (!kWaits) next.complete(site);
  });
  if (kWaits) {
    barrier();
    each_site(job, job.nodes, [&](Site site) { next.complete(site); });
  }
  barrier();
  if constexpr (!kEndsStep) take_stages<s + 1>(job, first, step, row);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    take_steps(const Job job, Index first, Index last) {
  if (first == 0) {
    each_site(job, job.nodes, [&](Site site) { Moment<0>(job, 0).complete(site); });
    barrier();
  }
  Index row = first / job.every, until_row = job.every - first % job.every;
  for (Index step = first; step < last; ++step) {
    const bool is_kept = --until_row == 0;
    if (is_kept) ++row, until_row = job.every;
    take_stages<0>(job, first, step, is_kept ? row : 0);
  }
}
