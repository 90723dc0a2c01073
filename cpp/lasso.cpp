#include "lasso.hpp"

#include "descent.hpp"

namespace netlaw {
namespace {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

// A design gives problem k (all folds but k; the last problem has all folds) through a few
// products. A tall design is reduced to its Gram matrices in one pass.
class TallDesign {
 public:
  TallDesign(const std::vector<Matrix>& moments, bool intercept)
      : moments_(moments), p_(moments[0].rows() - 2) {
    for (std::size_t k = moments.size() > 1 ? 0 : 1; k <= moments.size(); ++k) {
      Matrix total = Matrix::Zero(p_ + 2, p_ + 2);
      for (std::size_t fold = 0; fold < moments.size(); ++fold)
        if (fold != k) total += moments[fold];
      total /= double{total(p_ + 1, p_ + 1)};
      means.push_back(total.col(p_ + 1).head(p_ + 1) * (intercept ? 1.0 : 0.0));
      grams_.push_back(total.topLeftCorner(p_ + 1, p_ + 1) -
                       means.back() * means.back().transpose());
    }
  }

  std::vector<Vector> means;  // Of [x, y], for each problem.

  Descent start(Index k) const { return {grams_[k].col(p_).head(p_), grams_[k](p_, p_)}; }
  Matrix products(Index k, const std::vector<Index>& rows, const std::vector<Index>& columns) {
    return grams_[k](rows, columns);
  }
  // Returns the held-out error, which comes from the same products.
  double refresh(Index k, Descent& descent, double /*penalty*/) const {
    Vector combination = Vector::Zero(p_ + 2);
    combination(descent.working) = -descent.beta;
    combination[p_] = 1;
    descent.gradient = (grams_[k] * combination.head(p_ + 1)).head(p_);
    if (k + 1 == static_cast<Index>(means.size())) return 0;
    combination[p_ + 1] = -means[k].dot(combination.head(p_ + 1));
    return combination.dot(moments_[k] * combination) / moments_[k](p_ + 1, p_ + 1);
  }

 private:
  const std::vector<Matrix>& moments_;
  Index p_;
  std::vector<Matrix> grams_;
};

// Fold k starts at this row; the first folds take the rows that are left over.
Index fold_start(Index rows, Index folds, Index k) {
  return k * (rows / folds) + std::min(k, rows % folds);
}

// A wide design is kept as it is, and only the working sets' Gram matrices are formed.
class WideDesign {
 public:
  WideDesign(const Eigen::Ref<const RowMatrix>& x, const Vector& y, const Vector& weights,
             const Vector& shift, Index folds, bool intercept)
      : x_(x.rows(), x.cols()),
        directions_(x.rows(), x.cols()),
        norms_(x.cols()),
        y_(y.array() - shift[x.cols()]),
        all_weights_(weights),
        folds_(folds) {
    constexpr Index kTile = 16;  // Columns transposed at once, within the cache.
    for (Index j = 0; j < x.cols(); j += kTile)
      for (Index i = 0; i < x.rows(); ++i) {
        const Index width = std::min(kTile, x.cols() - j);
        x_.row(i).segment(j, width) =
            x.row(i).segment(j, width) - shift.segment(j, width).transpose();
      }
    for (Index j = 0; j < x.cols(); ++j) {
      norms_[j] = x_.col(j).norm();
      directions_.col(j) = x_.col(j).normalized().cast<float>();
    }
    for (Index k = folds > 1 ? 0 : 1; k <= folds; ++k) {
      Vector& kept = weights_.emplace_back(weights);
      if (k < folds) fold_of(kept, k).setZero();
      kept /= kept.sum();
      Vector& mean = means.emplace_back(Vector::Zero(x.cols() + 1));
      if (intercept) mean << x_.transpose() * kept, y_.dot(kept);
    }
  }

  std::vector<Vector> means;

  Descent start(Index k) const {
    const Vector centred = y_.array() - means[k][x_.cols()];
    const Vector weighted = weights_[k].cwiseProduct(centred);
    return {x_.transpose() * weighted, weighted.dot(centred)};
  }
  Matrix products(Index k, const std::vector<Index>& rows, const std::vector<Index>& columns) {
    Matrix right = x_(Eigen::placeholders::all, columns);
    right = weights_[k].asDiagonal() * (right.rowwise() - means[k](columns).transpose());
    Matrix out(rows.size(), columns.size());
    for (Index r = 0; r < out.rows(); ++r)
      out.row(r).noalias() = x_.col(rows[r]).transpose() * right;
    return out;
  }
  double refresh(Index k, Descent& descent, double penalty) {
    Vector residual =
        y_.array() - means[k][x_.cols()] + descent.beta.dot(means[k](descent.working));
    for (Index r = 0; r < descent.beta.size(); ++r)
      if (descent.beta[r] != 0) residual -= descent.beta[r] * x_.col(descent.working[r]);
    // Reading x is the cost here. Single precision halves it, and settles all columns but those
    // that may be within its rounding error of the penalty.
    const Vector weighted = weights_[k].cwiseProduct(residual);
    const double size = weighted.norm();
    const Eigen::VectorXf unit = weighted.normalized().cast<float>();
    const Eigen::VectorXf cosines = directions_.transpose() * unit;
    descent.gradient = size * norms_.cwiseProduct(cosines.cast<double>());
    for (Index j = 0; j < x_.cols(); ++j)
      if (std::abs(descent.gradient[j]) + 1e-5 * size * norms_[j] > 0.99 * penalty)
        descent.gradient[j] = x_.col(j).dot(weighted);
    if (k + 1 == static_cast<Index>(means.size())) return 0;
    const auto weights = fold_of(all_weights_, k);
    return weights.dot(fold_of(residual, k).cwiseAbs2()) / weights.sum();
  }

 private:
  Eigen::VectorBlock<Vector> fold_of(Vector& values, Index k) const {
    const Index first = fold_start(values.size(), folds_, k);
    return values.segment(first, fold_start(values.size(), folds_, k + 1) - first);
  }

  Matrix x_;
  Eigen::MatrixXf directions_;  // The columns of x at unit length.
  Vector norms_, y_, all_weights_;
  Index folds_;
  std::vector<Vector> weights_;
};

template <class Design>
LassoPath follow_path(Design& design, const LassoOptions& options, Monitor& monitor) {
  const Index problems = static_cast<Index>(design.means.size()), whole = problems - 1;
  const Index p = design.means[0].size() - 1, count = options.penalties.size();
  LassoPath path{options.penalties, Vector(count), RowMatrix::Zero(count, p),
                 RowMatrix(whole, count), 0};
  if (options.relative)
    path.penalties *= design.start(whole).gradient.template lpNorm<Eigen::Infinity>();
  Vector gaps = Vector::Zero(problems);
  parallel_for(problems, options.threads, [&](Index task, int rank) {
    const Index k = whole - task;  // The largest problem goes first.
    Descent descent = design.start(k);
    for (Index step = 0; step < count && !monitor.cancelled(); ++step) {
      const double penalty = path.penalties[step];
      // The strong rule (Tibshirani et al., 2012) guesses which columns will enter.
      double threshold = 2 * penalty - path.penalties[std::max<Index>(step - 1, 0)];
      double error = 0;
      for (Index sweeps = 0; sweeps < options.max_sweeps; threshold = 0.99 * penalty) {
        descent.admit(threshold, [&](const std::vector<Index>& added) {
          return design.products(k, descent.working, added);
        });
        sweeps +=
            descent.descend(penalty, threshold, options.tolerance, options.max_sweeps - sweeps);
        error = design.refresh(k, descent, penalty);
        if (descent.gap(penalty) <= options.tolerance) break;
      }
      gaps[k] = std::max(gaps[k], descent.gap(penalty));
      if (k < whole) {
        path.errors(k, step) = error;
      } else {
        path.coefficients.row(step)(descent.working) = descent.beta.transpose();
        path.intercepts[step] =
            design.means[k][p] - descent.beta.dot(design.means[k](descent.working));
      }
      if (rank == 0) monitor.poll((task + static_cast<double>(step) / count) / problems);
    }
  });
  path.worst_gap = gaps.maxCoeff();
  return path;
}

// Each fold's Gram matrix of [x - shift, y - shift, 1], from blocks of rows that stay in cache.
std::vector<Matrix> fold_moments(const Eigen::Ref<const RowMatrix>& x,
                                 const Eigen::Ref<const Vector>& y,
                                 const Eigen::Ref<const Vector>& weights, const Vector& shift,
                                 Index folds, int threads) {
  constexpr Index kRows = 256, kParts = 4;
  const Index p = x.cols();
  std::vector<Matrix> parts(folds * kParts, Matrix::Zero(p + 2, p + 2));
  parallel_for(folds * kParts, threads, [&](Index task, int) {
    const Index first = fold_start(x.rows(), folds, task / kParts);
    const Index length = fold_start(x.rows(), folds, task / kParts + 1) - first;
    const Index end = first + length * (task % kParts + 1) / kParts;
    Matrix block(p + 2, kRows);
    for (Index row = first + length * (task % kParts) / kParts; row < end; row += kRows) {
      const Index rows = std::min(kRows, end - row);
      for (Index r = 0; r < rows; ++r) {
        const double root = std::sqrt(weights[row + r]);
        block.col(r).head(p) = root * (x.row(row + r).transpose() - shift.head(p));
        block(p, r) = root * (y[row + r] - shift[p]);
        block(p + 1, r) = root;
      }
      parts[task].selfadjointView<Eigen::Lower>().rankUpdate(block.leftCols(rows));
    }
  });
  std::vector<Matrix> moments(folds, Matrix::Zero(p + 2, p + 2));
  for (Index task = 0; task < folds * kParts; ++task)
    moments[task / kParts] += Matrix(parts[task].selfadjointView<Eigen::Lower>());
  return moments;
}

}  // namespace

LassoPath lasso(const std::vector<Matrix>& moments, const LassoOptions& options, Monitor& monitor) {
  TallDesign design(moments, options.intercept);
  return follow_path(design, options, monitor);
}

LassoPath lasso(const Eigen::Ref<const RowMatrix>& x, const Eigen::Ref<const Vector>& y,
                const Eigen::Ref<const Vector>& weights, Index folds, const LassoOptions& options,
                Monitor& monitor) {
  constexpr Index kWidestGram = 1000;
  const Index p = x.cols();
  // Subtracting a typical row first keeps a large offset from cancelling in the Gram matrices.
  Vector shift = Vector::Zero(p + 1);
  const Index few = std::min<Index>(x.rows(), 64);
  if (options.intercept) shift << x.topRows(few).colwise().mean().transpose(), y.head(few).mean();
  LassoPath path;
  if (p > std::min(x.rows(), kWidestGram)) {
    WideDesign design(x, y, weights, shift, folds, options.intercept);
    path = follow_path(design, options, monitor);
  } else {
    path = lasso(fold_moments(x, y, weights, shift, folds, options.threads), options, monitor);
  }
  path.intercepts.array() += shift[p] - (path.coefficients * shift.head(p)).array();
  return path;
}

}  // namespace netlaw
