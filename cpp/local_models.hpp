// Where a node's local linear models lie in its delay space, and how far each sample is trusted.
#pragma once

#include <Eigen/Core>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

// Reorders the values, of which there must be some. NaN counts as the largest.
double median(std::vector<double>& values);

// Lloyd's steps on points (coordinate, sample), starting from the first `count` of them.
Eigen::MatrixXd k_means(const Eigen::MatrixXd& points, Index count, Index rounds);

// The inverse of each sample's variance, from its place in delay space and its neighbours in time.
// `gates` is (sample, local model), and `fitted` is 1 or 0.
Eigen::VectorXd sample_weights(const Eigen::Ref<const Eigen::VectorXd>& residuals,
                               const Eigen::Ref<const Eigen::MatrixXd>& gates,
                               const Eigen::Ref<const Eigen::VectorXd>& fitted);

}  // namespace netlaw
