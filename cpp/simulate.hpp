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

// One machine's part of a network. Its own nodes come first in the system. From the next multiple
// of kGhostsFrom on follow the other machines' nodes that its links read, which `exchange` fills
// after each stage. That takes the variables as (variable, node), their stride, and whether a state
// here has overflowed. It returns whether all machines stop, and must not throw.
struct Share {
  static constexpr Index kGhostsFrom = kPackOf<float>;
  Index own, first_node, all_nodes;
  std::function<bool(void*, Index, bool)> exchange;  // Empty for a whole network.
};

// Steps taken, run, node and variable at which a state first stopped being finite.
using Overflow = std::tuple<Index, Index, Index, Index>;

// `starts` is (run, own node, variable), and `out` is (run, steps / every + 1, node, variable). Its
// row 0 is left to the caller, so that it takes no memory while the working states do. `inputs` is
// (step, node, input): the varying fields that follow those which a stage is handed.
template <class Real>
std::optional<Overflow> simulate(const std::vector<const Stage*>& stages, const Memory& memory,
                                 const Schedule& schedule, const Cube<const double>& starts,
                                 const Cube<const double>& inputs, const Share& share, Real* out,
                                 int threads, Monitor& monitor);

}  // namespace netlaw
