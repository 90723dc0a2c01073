#include "local_models.hpp"

#include <cmath>

namespace netlaw {

using Array = Eigen::ArrayXd;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

double median(std::vector<double>& values) {
  for (double& value : values) value = std::isnan(value) ? HUGE_VAL : value;
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return values.size() % 2 ? *middle : (*middle + *std::max_element(values.begin(), middle)) / 2;
}

Matrix k_means(const Matrix& points, Index count, Index rounds) {
  require(count > 0 && points.size() > 0, "k-means needs a centre and a point");
  Matrix centres = points.leftCols(std::min(count, points.cols()));
  for (Index round = 0; round < rounds; ++round) {
    Matrix distances = -2 * centres.transpose() * points;
    distances.colwise() += centres.colwise().squaredNorm().transpose();
    Matrix sums = Matrix::Zero(centres.rows(), centres.cols());
    Vector members = Vector::Zero(centres.cols());
    for (Index k = 0; k < points.cols(); ++k) {
      const double* const column = distances.col(k).data();
      const Index nearest = std::min_element(column, column + centres.cols()) - column;
      sums.col(nearest) += points.col(k);
      ++members[nearest];
    }
    for (Index c = 0; c < centres.cols(); ++c)
      if (members[c] > 0) centres.col(c) = sums.col(c) / members[c];
  }
  return centres;
}

Vector sample_weights(const Eigen::Ref<const Vector>& residuals,
                      const Eigen::Ref<const Matrix>& gates,
                      const Eigen::Ref<const Vector>& fitted) {
  constexpr double kTails = 4;  // Of the Student distribution that discounts badly fitted samples.
  const Index size = residuals.size();
  require(size > 1 && gates.rows() == size && gates.cols() > 0 && fitted.size() == size,
          "gates and the fitted samples must have a row for each residual");
  const Array squares = residuals.array().square() * fitted.array();
  std::vector<double> seen;
  seen.reserve(size);
  for (Index k = 0; k < size; ++k)
    if (fitted[k] > 0) seen.push_back(squares[k]);
  require(!seen.empty(), "no sample is fitted");
  const double floor = 1e-3 * median(seen) + 1e-26;
  const Vector weighted = (squares + floor).log() * fitted.array();
  const Array logs = gates.transpose() * weighted, totals = gates.transpose() * fitted;
  const Vector levels = (logs + logs.sum() / totals.sum()) / (totals + 1);
  // The mean log of a squared normal lies 1.27 below the log of its variance.
  Array variances = kTails * (Array(gates * levels) + 1.27).exp();
  Array mirrored(size + 4);
  mirrored << squares[1], squares[0], squares, squares[size - 1], squares[size - 2];
  for (Index k = 0; k < 5; ++k) variances += 0.2 * mirrored.segment(k, size);
  return (kTails + 1) * fitted.array() / variances;
}

}  // namespace netlaw
