// Coordinate descent for one LASSO problem, on a working set of columns that only grows.
// It sees the design through the working set's Gram matrix and, now and then, a full gradient.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <cmath>
#include <numeric>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

class Descent {
 public:
  using Vector = Eigen::VectorXd;
  using Matrix = Eigen::MatrixXd;

  // `cross` is X'y and `square` is y'y, both centred and divided by the total weight.
  Descent(Vector cross, double square)
      : gradient(cross), cross_(std::move(cross)), square_(square), member_(cross_.size()) {}

  std::vector<Index> working;
  Vector beta;      // On the working set.
  Vector gradient;  // X'(y - X beta) on all columns; the design refreshes it after a descent.

  // The duality gap relative to y'y, which needs a fresh gradient.
  double gap(double penalty) const {
    return relative_gap(penalty, gradient(working), gradient.lpNorm<Eigen::Infinity>());
  }

  // Columns outside the working set with a gradient above `threshold`, the largest first.
  std::vector<Index> violators(double threshold) const {
    std::vector<Index> found;
    for (Index j = 0; j < gradient.size(); ++j)
      if (!member_[j] && std::abs(gradient[j]) > threshold) found.push_back(j);
    std::stable_sort(found.begin(), found.end(), [&](Index a, Index b) {
      return std::abs(gradient[a]) > std::abs(gradient[b]);
    });
    found.resize(std::min(found.size(), std::max<std::size_t>(32, working.size())));
    return found;
  }

  // `products(added)` returns the Gram matrix's rows `working` (the added included), columns `added`.
  template <class Products>
  void admit(const std::vector<Index>& added, Products products) {
    const Index old = beta.size(), extra = static_cast<Index>(added.size()), size = old + extra;
    if (extra == 0) return;
    for (Index j : added) working.push_back(j), member_[j] = true;
    if (size > gram_.rows()) {
      const Index capacity = round_up(std::min<Index>(size * 3 / 2, cross_.size()), 8);
      gram_.conservativeResize(capacity, capacity);
    }
    const Matrix block = products(added);
    gram_.block(0, old, size, extra) = block;
    gram_.block(old, 0, extra, old) = block.topRows(old).transpose();
    beta.conservativeResize(size);
    beta.tail(extra).setZero();
  }

  // Descends until the working set's gap is within `tolerance`. Returns the sweeps made.
  Index descend(double penalty, double tolerance, Index max_sweeps) {
    const Index size = beta.size();
    if (size == 0) return 1;
    Vector slope = gradient(working);
    const Vector start = beta, start_slope = slope;
    // Between changes of support the path is linear, so its last stretch predicts the next.
    if (penalty < penalty_ && stride_.size() > 0) {
      stride_.conservativeResizeLike(Vector::Zero(size));
      try_point(beta + (penalty_ - penalty) * stride_, penalty, slope);
    }
    Matrix history(size, kMemory + 1);
    history.col(0) = beta;
    Index sweeps = 0;
    while (sweeps < max_sweeps) {
      sweep(penalty, slope);
      const Index slot = sweeps++ % kMemory + 1;
      if (relative_gap(penalty, slope, slope.lpNorm<Eigen::Infinity>()) <= tolerance) break;
      history.col(slot) = beta;
      if (slot == kMemory) {
        extrapolate(history, penalty, slope);
        history.col(0) = beta;
      }
    }
    if (penalty < penalty_) stride_ = (beta - start) / (penalty_ - penalty);
    penalty_ = penalty;
    return sweeps;
  }

 private:
  static constexpr Index kMemory = 5;

  double residual_square(const Vector& at, const Vector& slope) const {
    return square_ - at.dot(cross_(working) + slope);
  }
  double objective(const Vector& at, const Vector& slope, double penalty) const {
    return residual_square(at, slope) / 2 + penalty * at.lpNorm<1>();
  }
  double relative_gap(double penalty, const Vector& slope, double steepest) const {
    if (square_ <= 0) return 0;
    const double shrink = steepest > penalty ? penalty / steepest : 1.0;
    const double dual = shrink * (square_ - beta.dot(cross_(working))) -
                        shrink * shrink * residual_square(beta, slope) / 2;
    return (objective(beta, slope, penalty) - dual) / square_;
  }

  void sweep(double penalty, Vector& slope) {
    const Index size = beta.size();
    for (Index j = 0; j < size; ++j) {
      const double curvature = gram_(j, j), free = slope[j] + curvature * beta[j];
      const double excess = std::abs(free) - penalty;
      const double next = excess > 0 && curvature > 0 ? std::copysign(excess, free) / curvature : 0;
      if (next == beta[j]) continue;
      slope -= (next - beta[j]) * gram_.col(j).head(size);
      beta[j] = next;
    }
  }

  // Moves to `point`, stopping each coefficient at zero, if that lowers the objective.
  void try_point(Vector point, double penalty, Vector& slope) {
    point = (point.array() * beta.array() > 0).select(point, 0.0);
    Vector there = slope;
    for (Index j = 0; j < beta.size(); ++j)
      if (point[j] != beta[j]) there -= (point[j] - beta[j]) * gram_.col(j).head(beta.size());
    if (objective(point, there, penalty) < objective(beta, slope, penalty))
      beta = point, slope = there;
  }

  // Anderson acceleration (Bertrand and Massias, AISTATS 2021).
  void extrapolate(const Matrix& history, double penalty, Vector& slope) {
    const Matrix moves = history.rightCols(kMemory) - history.leftCols(kMemory);
    const Vector mix = moves.transpose().lazyProduct(moves).eval().ldlt().solve(Vector::Ones(kMemory));
    if (const Vector point = history.rightCols(kMemory) * (mix / mix.sum()); point.allFinite())
      try_point(point, penalty, slope);
  }

  Vector cross_;
  double square_;
  std::vector<bool> member_;
  Matrix gram_;
  Vector stride_;  // The change of beta per unit fall of the penalty, over the last stretch.
  double penalty_ = 0;
};

}  // namespace netlaw
