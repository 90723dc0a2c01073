// A continuous-discrete Gaussian filter for each node, with its sources at their filtered means.
//
// A program gives the rates of each node's moments: its means, the lower triangle of its covariance
// by rows, and any further ones. Its last output bounds the square of how fast they change. Lane 0
// has the parameters themselves and every other lane has one of them moved, so differences between
// lanes are derivatives. More than kPack lanes are copies of the network, one after the other in
// the system's nodes.
#pragma once

#include "program.hpp"

namespace netlaw {

// One measured variable. Its reading is the lagging state if it has one, else the variable, plus
// any coloured error, plus white error of variance white + relative h^2 + counts |h|.
struct Channel {
  Index variable, lagging, coloured;  // States, or -1.
  Index constants;                    // The first of the fixed fields below.
  enum Constant { kWhite, kRelative, kCounts, kKeep, kPrompt, kMemory, kColoured, kCount };
};

struct Filter {
  const System& system;  // Varying fields: moments, whether the node is free, the step, inputs.
  Index variables, states, nodes;  // The states are the variables, then the sensor's.
  std::vector<Channel> channels;
  Index euler;                // The fixed field that is 1/m if m Euler steps lie between samples.
  bool only_euler;            // Whether m is 1 in all lanes.
  Cube<const double> limits;  // (1, 3, state): the means' lowest and highest, and a vague variance.
  Cube<const double> record;  // (channel or input, node, time); NaN is a gap.
  Cube<const double> free;    // (1, node, time): 0 where a node is held, and only a source.
  Cube<const double> clock;   // (1, 2, time): the time, and the step to the next sample.
  Cube<const double> starts;  // (stretch, node, moment)
  Cube<const double> shifts;  // (1, lane, moment): added to the starts.

  // Threads take whole parts of the nodes, so that no sum depends on how many threads there are.
  Index parts = 1;
  Index part_start(Index part) const { return nodes * part / parts; }
};

struct FilterOutput {
  // For a group of stretches, (part, 2, lane, lane): the products of the derivatives of the
  // innovations, and of their log variances. In place of lane 0's stands what they should explain.
  double* products;
  bool by_node;    // Whether each node has products of its own.
  double* totals;  // (node, 2): twice the negative log-likelihood, and the number of samples.
  double* trace;   // (time, node, 2 channels + 2 traced), or null: innovations, their variances,
  Index traced;    // and the first so many moments before and after each update.
};

// Filters the samples from `first` up to `last`, which are stretch number `stretch`.
void filter_stretch(const Filter& filter, Index stretch, Index first, Index last,
                    const FilterOutput& output, int threads, const Monitor& monitor);

}  // namespace netlaw
