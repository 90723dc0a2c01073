// Iterates a program whose outputs are the next state. The scheme itself is in its formulas.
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

// Steps taken, run, node and variable at which a state first stopped being finite.
using Overflow = std::tuple<Index, Index, Index, Index>;

// `starts` is (run, node, variable), and `out` is (run, steps / every + 1, node, variable). Its row
// 0 is left to the caller, so that it takes no memory while the working states do. `inputs` is
// (step, node, input): the varying fields that follow the state's.
std::optional<Overflow> simulate(const System& system, const Schedule& schedule,
                                 const Cube<const double>& starts, const Cube<const double>& inputs,
                                 double* out, int threads, Monitor& monitor);

}  // namespace netlaw
