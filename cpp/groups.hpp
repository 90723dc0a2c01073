// Chooses sources, each a group of columns, from a Gram matrix with the target last.
#pragma once

#include <Eigen/Core>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

// Each source's effect given the chosen others.
struct Groups {
  std::vector<Index> chosen;
  Eigen::MatrixXd estimates;  // (column, source)
  Eigen::MatrixXd precision;  // That of a typical source's estimate, for a residual variance of 1.
  Eigen::VectorXd gains;      // The residual square that each source removes.
  double residual;
};

class GroupProblem {
 public:
  // `references` are sources drawn at random, of which most are no links.
  GroupProblem(Eigen::MatrixXd gram, Index width, std::vector<Index> references, double samples);

  Groups given(const std::vector<Index>& chosen) const;

  // Adds and removes sources while that gains `cost`, in twice the log-likelihood.
  Groups select(std::vector<Index> start, double cost) const;

  // How many independent samples the residual is worth to each chosen source, as on entering
  // last, and then to any other.
  Eigen::VectorXd freedoms(const std::vector<Index>& chosen) const;

 private:
  double effective_samples(const Groups& groups, Index ignored = -1) const;

  Eigen::MatrixXd gram_;
  Index width_, sources_;
  std::vector<Index> references_;
  double samples_;
};

// Solves gram x = right. Neighbouring columns overlap, and a faint ridge settles their shares.
Eigen::MatrixXd solve_ridge(Eigen::MatrixXd gram, const Eigen::MatrixXd& right);

}  // namespace netlaw
