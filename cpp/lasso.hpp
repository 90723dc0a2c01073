// Minimises  sum_i w_i (y_i - c - x_i b)^2 / (2 sum_i w_i) + penalty |b|_1  along a path of
// penalties, by coordinate descent, and scores each penalty by k-fold cross-validation.
#pragma once

#include <Eigen/Core>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct LassoOptions {
  Eigen::VectorXd penalties;  // Falling.
  bool relative;              // They are fractions of the least penalty that gives b = 0.
  bool intercept;
  double tolerance;  // Stop at a duality gap of this times the mean square of y.
  Index max_sweeps;
  int threads;
};

struct LassoPath {
  Eigen::VectorXd penalties, intercepts;
  RowMatrix coefficients;  // (penalty, column), fitted to all folds.
  RowMatrix errors;        // (fold, penalty): the held-out mean squared error; empty for one fold.
  double worst_gap;        // Relative, over all folds and penalties.
};

// Folds are consecutive stretches of rows.
LassoPath lasso(const Eigen::Ref<const RowMatrix>& x, const Eigen::Ref<const Eigen::VectorXd>& y,
                const Eigen::Ref<const Eigen::VectorXd>& weights, Index folds,
                const LassoOptions& options, Monitor& monitor);

// The same from each fold's weighted Gram matrix of the columns [x, y, 1].
LassoPath lasso(const std::vector<Eigen::MatrixXd>& moments, const LassoOptions& options,
                Monitor& monitor);

}  // namespace netlaw
