// The recent states that a delayed law reads, between steps by linear interpolation.
#pragma once

#include <vector>

#include "tape.hpp"

namespace netlaw {

// A field that is a remembered variable as it was some steps ago.
struct Recall {
  Index variable = -1;  // Among the remembered ones; -1 for a field that is none of them.
  Index lag = -1;       // The fixed field that holds those steps; -1 for the present.
};

// A view of a ring of moments, each (variable, node, lane), from the time of one stage of a step.
template <class Real>
struct Past {
  Real* const* moments = nullptr;  // From the newest one back.
  Index slots = 0, stride = 0;     // The stride is that of a variable.
  double shift = 0;                // How many steps the newest moment lies ahead of the stage.

  Real* moment(Index variable, Index back) const { return moments[back] + variable * stride; }

  // N lanes from `lane` on, `lag` steps before the stage.
  template <Index N>
  Eigen::Array<Real, N, 1> at(Index variable, Index lane, double lag) const {
    using Lanes = Eigen::Map<const Eigen::Array<Real, N, 1>>;
    const double back = std::min<double>(slots - 2, std::max(0.0, lag + shift));
    const Index whole = static_cast<Index>(back);
    const Lanes later(moment(variable, whole) + lane), earlier(moment(variable, whole + 1) + lane);
    return later + static_cast<Real>(back - whole) * (earlier - later);
  }
};

}  // namespace netlaw
