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

// The duality gap relative to y'y. `slope` is the gradient where `beta` is given, and `gradient`
// is that on all columns.
inline double relative_gap(const Eigen::VectorXd& beta, const Eigen::VectorXd& cross,
                           const Eigen::VectorXd& slope, const Eigen::VectorXd& gradient,
                           double square, double penalty) {
  if (square <= 0) return 0;
  const double steepest = gradient.lpNorm<Eigen::Infinity>();
  const double shrink = steepest > penalty ? penalty / steepest : 1.0;
  const double residual = square - beta.dot(cross + slope);
  const double primal = residual / 2 + penalty * beta.lpNorm<1>();
  const double dual = shrink * (square - beta.dot(cross)) - shrink * shrink * residual / 2;
  return (primal - dual) / square;
}

// The problem on a few columns, given by their Gram matrix.
class Subproblem {
 public:
  using Vector = Eigen::VectorXd;
  using Matrix = Eigen::MatrixXd;

  Subproblem(Matrix gram, Vector cross, double square, double penalty, Vector start)
      : beta(std::move(start)),
        gram_(std::move(gram)),
        cross_(std::move(cross)),
        slope_(cross_ - gram_ * beta),
        square_(square),
        penalty_(penalty) {}

  Vector beta;

  // Descends until the gap is within `tolerance`. Returns the sweeps made.
  Index solve(double tolerance, Index max_sweeps) {
    Matrix history(beta.size(), kMemory + 1);
    history.col(0) = beta;
    for (Index sweeps = 1;; ++sweeps) {
      sweep();
      if (sweeps >= max_sweeps ||
          relative_gap(beta, cross_, slope_, slope_, square_, penalty_) <= tolerance)
        return sweeps;
      history.col((sweeps - 1) % kMemory + 1) = beta;
      if (sweeps % kMemory == 0) {
        extrapolate(history);
        history.col(0) = beta;
      }
    }
  }

  // Moves to `point`, stopping each coefficient at zero, if that lowers the objective.
  void try_point(Vector point) {
    point = (point.array() * beta.array() > 0).select(point, 0.0);
    const Vector there = slope_ - gram_ * (point - beta);
    if (objective(point, there) < objective(beta, slope_)) beta = point, slope_ = there;
  }

 private:
  static constexpr Index kMemory = 5;

  double objective(const Vector& at, const Vector& slope) const {
    return penalty_ * at.lpNorm<1>() - at.dot(cross_ + slope) / 2;
  }

  void sweep() {
    for (Index j = 0; j < beta.size(); ++j) {
      const double curvature = gram_(j, j), free = slope_[j] + curvature * beta[j];
      const double excess = std::abs(free) - penalty_;
      const double next = excess > 0 && curvature > 0 ? std::copysign(excess, free) / curvature : 0;
      if (next == beta[j]) continue;
      slope_ -= (next - beta[j]) * gram_.col(j);
      beta[j] = next;
    }
  }

  // Anderson acceleration (Bertrand and Massias, AISTATS 2021).
  void extrapolate(const Matrix& history) {
    const Matrix moves = history.rightCols(kMemory) - history.leftCols(kMemory);
    const Matrix products = moves.transpose().lazyProduct(moves);
    const Vector mix = products.ldlt().solve(Vector::Ones(kMemory));
    if (const Vector point = history.rightCols(kMemory) * (mix / mix.sum()); point.allFinite())
      try_point(point);
  }

  Matrix gram_;
  Vector cross_, slope_;
  double square_, penalty_;
};

// One problem along a path. It keeps the Gram matrix of every column that has come near entering.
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

  double gap(double penalty) const {
    return relative_gap(beta, cross_(working), gradient(working), gradient, square_, penalty);
  }

  // Adds the columns whose gradient is above `threshold`, at most doubling the working set.
  // `products(added)` returns the Gram matrix's rows `working` (the added included), columns
  // `added`.
  template <class Products>
  void admit(double threshold, Products products) {
    std::vector<Index> added;
    for (Index j = 0; j < gradient.size(); ++j)
      if (!member_[j] && std::abs(gradient[j]) > threshold) added.push_back(j);
    if (added.empty()) return;
    std::stable_sort(added.begin(), added.end(), [&](Index a, Index b) {
      return std::abs(gradient[a]) > std::abs(gradient[b]);
    });
    added.resize(std::min(added.size(), std::max<std::size_t>(32, working.size())));
    const Index old = beta.size(), extra = static_cast<Index>(added.size()), size = old + extra;
    for (Index j : added) working.push_back(j), member_[j] = true;
    if (size > gram_.rows()) {
      const Index capacity = std::min<Index>(2 * size, cross_.size());
      gram_.conservativeResize(capacity, capacity);
    }
    const Matrix block = products(added);
    gram_.block(0, old, size, extra) = block;
    gram_.block(old, 0, extra, old) = block.topRows(old).transpose();
    beta.conservativeResizeLike(Vector::Zero(size));
    previous_.conservativeResizeLike(Vector::Zero(size));
  }

  // Solves for the columns that are in, or whose gradient is above `threshold`. Returns the sweeps.
  Index descend(double penalty, double threshold, double tolerance, Index max_sweeps) {
    if (penalty < penalty_) {
      stride_ = (beta - previous_) / fall_;
      previous_ = beta;
      fall_ = penalty_ - penalty;
    }
    std::vector<Index> live;
    for (Index k = 0; k < beta.size(); ++k)
      if (beta[k] != 0 || std::abs(gradient[working[k]]) > threshold) live.push_back(k);
    Index sweeps = 1;
    if (!live.empty()) {
      Subproblem part(gram_(live, live), Vector(cross_(working))(live), square_, penalty,
                      beta(live));
      // Between changes of support the path is linear, so its last stretch predicts the next.
      if (penalty < penalty_) part.try_point(part.beta + fall_ * stride_(live));
      sweeps = part.solve(tolerance, max_sweeps);
      beta(live) = part.beta;
    }
    penalty_ = penalty;
    return sweeps;
  }

 private:
  Vector cross_;
  double square_;
  std::vector<bool> member_;
  Matrix gram_;
  Vector previous_, stride_;  // The solution one penalty back, and the path's slope since then.
  double penalty_ = 0, fall_ = 1;
};

}  // namespace netlaw
