#include "groups.hpp"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cmath>
#include <set>

#include "local_models.hpp"

namespace netlaw {
namespace {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

bool holds(const std::vector<Index>& sources, Index source) {
  return std::find(sources.begin(), sources.end(), source) != sources.end();
}

std::vector<Index> without(std::vector<Index> sources, Index source) {
  sources.erase(std::remove(sources.begin(), sources.end(), source), sources.end());
  return sources;
}

}  // namespace

GroupProblem::GroupProblem(Matrix gram, Index width, std::vector<Index> references, double samples)
    : gram_(std::move(gram)), width_(width), references_(std::move(references)), samples_(samples) {
  require(width > 0 && gram_.rows() > 0 && gram_.rows() == gram_.cols() &&
              (gram_.rows() - 1) % width == 0 && samples >= 0 && samples < 1e15,
          "the Gram matrix must hold whole groups of columns, and the target");
  sources_ = (gram_.rows() - 1) / width;
  for (Index source : references_) require(source >= 0 && source < sources_, "no such source");
  for (Index source = 0; source < sources_; ++source) {
    auto diagonal = gram_.diagonal().segment(source * width, width);
    diagonal.array() += 1e-9 * diagonal.mean() + 1e-200;
  }
}

Groups GroupProblem::given(const std::vector<Index>& chosen) const {
  const Index last = gram_.rows() - 1, count = static_cast<Index>(chosen.size()) * width_;
  std::vector<Index> inside;
  for (Index source : chosen) {
    require(source >= 0 && source < sources_, "no such source");
    for (Index k = 0; k < width_; ++k) inside.push_back(source * width_ + k);
  }
  const Matrix rows = gram_(inside, Eigen::placeholders::all);
  const Matrix inverse = count ? Matrix(Matrix(gram_(inside, inside)).inverse()) : Matrix();
  const Matrix fitted = inverse * rows;
  const Vector slopes = gram_.col(last) - rows.transpose() * fitted.col(last);
  Groups groups{chosen, Matrix(width_, sources_), Matrix::Zero(width_, width_), Vector(sources_),
                std::max({slopes[last], 1e-14 * gram_(last, last), 1e-300})};
  Matrix precision;
  Eigen::PartialPivLU<Matrix> factors(width_);
  for (Index source = 0; source < sources_; ++source) {
    const Index first = source * width_;
    const Index place = (std::find(chosen.begin(), chosen.end(), source) - chosen.begin()) * width_;
    auto estimate = groups.estimates.col(source);
    if (place < count) {
      precision = inverse.block(place, place, width_, width_).inverse();
      estimate = fitted.col(last).segment(place, width_);
    } else {
      precision = gram_.block(first, first, width_, width_);
      precision.noalias() -=
          rows.middleCols(first, width_).transpose() * fitted.middleCols(first, width_);
      estimate = factors.compute(precision).solve(slopes.segment(first, width_));
    }
    groups.gains[source] = estimate.dot(precision.lazyProduct(estimate));
    groups.precision += precision / static_cast<double>(sources_);
  }
  return groups;
}

// Smooth signals explain one another by chance. The share that a typical reference explains
// measures that chance.
double GroupProblem::effective_samples(const Groups& groups, Index ignored) const {
  const double width = static_cast<double>(width_), free = samples_ - width * groups.chosen.size();
  std::vector<double> shares;
  for (Index source : references_)
    if (source != ignored && !holds(groups.chosen, source))
      shares.push_back(groups.gains[source] / groups.residual);
  if (shares.size() < 4) return free;
  const double typical = -std::log1p(-std::min(median(shares), 0.999));
  const double median_chi2 = width * std::pow(1 - 2 / (9 * width), 3);
  // The median of a few is uncertain, and the benefit of the doubt goes to the plain count.
  const double doubt = 1 + 2 / std::sqrt(width * shares.size());
  return std::min(free, median_chi2 / (typical + 1e-300) * doubt);
}

Groups GroupProblem::select(std::vector<Index> start, double cost) const {
  const auto most = static_cast<std::size_t>(samples_ / 2 / width_);
  start.resize(std::min(start.size(), most));
  Groups groups = given(start);
  for (std::set<std::set<Index>> seen;
       seen.emplace(groups.chosen.begin(), groups.chosen.end()).second;) {
    std::vector<Index> chosen = groups.chosen;
    if (!chosen.empty()) {
      const Index weakest = *std::min_element(chosen.begin(), chosen.end(), [&](Index a, Index b) {
        return groups.gains[a] < groups.gains[b];
      });
      Groups fewer = given(without(chosen, weakest));
      if (effective_samples(fewer) * std::log(fewer.residual / groups.residual) < cost) {
        groups = std::move(fewer);
        continue;
      }
    }
    Index best = -1;
    double least = -std::expm1(-cost / effective_samples(groups)) * groups.residual;
    for (Index source = 0; source < sources_; ++source)
      if (groups.gains[source] > least && !holds(chosen, source))
        best = source, least = groups.gains[source];
    if (best >= 0 && chosen.size() < most) {
      chosen.push_back(best);
      groups = given(chosen);
    }
  }
  return groups;
}

Vector GroupProblem::freedoms(const std::vector<Index>& chosen) const {
  Vector out(chosen.size() + 1);
  for (std::size_t k = 0; k < chosen.size(); ++k)
    out[k] = effective_samples(given(without(chosen, chosen[k])), chosen[k]);
  out[chosen.size()] = effective_samples(given(chosen));
  return out;
}

Matrix solve_ridge(Matrix gram, const Matrix& right) {
  require(gram.rows() > 0 && gram.rows() == gram.cols() && gram.rows() == right.rows(),
          "the Gram matrix must be square, with a row for each of the right side's");
  const double floor = 1e-12 * gram.diagonal().mean() + 1e-300;
  gram.diagonal() = gram.diagonal().array() * (1 + 1e-7) + floor;
  const Eigen::LLT<Eigen::Ref<Matrix>> factors(gram);
  require(factors.info() == Eigen::Success, "the Gram matrix is not positive definite");
  return factors.solve(right);
}

}  // namespace netlaw
