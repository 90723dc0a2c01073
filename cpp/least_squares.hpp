// One least-squares problem a node, all sharing the sources' columns and their factorisation.
#pragma once

#include <Eigen/Core>

#include "parallel.hpp"

namespace netlaw {

// For each target i, minimises |y_i - P(z_i) a_i - sum over j != node(i) of S_j b_ij|, where P
// holds monomials of the target's delays. Arrays are contiguous, with samples last.
struct NodeProblems {
  Index samples, nodes, width, targets, delays, monomials;
  const double* sources;  // (node, width, sample)
  const double* z;        // (target, delay, sample)
  const double* y;        // (target, sample)
  const int* node;        // (target): the source that a target is, and so may not use.
  const int* exponents;   // (monomial, delay)
};

// own is (target, monomial), and coupling is (target, node, width).
void solve_nodes(const NodeProblems& problems, double* own, double* coupling, int threads,
                 Monitor& monitor);

}  // namespace netlaw
