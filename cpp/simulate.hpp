// Iterates programs, one for each stage of a step. A stage's outputs are the first fields of the
// next one, and the last stage's are the next state. The scheme itself is in their formulas.
#pragma once

#include <optional>
#include <tuple>

#include "program.hpp"

namespace netlaw {

struct Schedule {
  Index first_step, steps, every;
  double dt;
  std::uint64_t seed;
  Index first_run;  // The number of the first run, which keys its noise.
};

struct Stage {
  System system;
  double offset;  // Its time within the step, from 0 to 1.
};

// The variables that a delayed law reads, and their states (run, time, node, remembered variable)
// up to the start. Those up to the end take their place.
struct Memory {
  std::vector<Index> variables;
  Index length;
  double* states;
};

// Steps taken, run, node and variable at which a state first stopped being finite.
using Overflow = std::tuple<Index, Index, Index, Index>;

// `starts` is (run, node, variable), and `out` is (run, steps / every + 1, node, variable). Its row
// 0 is left to the caller, so that it takes no memory while the working states do. `inputs` is
// (step, node, input): the varying fields that follow those which a stage is handed.
std::optional<Overflow> simulate(const std::vector<const Stage*>& stages, const Memory& memory,
                                 const Schedule& schedule, const Cube<const double>& starts,
                                 const Cube<const double>& inputs, double* out, int threads,
                                 Monitor& monitor);

}  // namespace netlaw
