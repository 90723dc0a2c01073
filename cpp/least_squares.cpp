#include "least_squares.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <vector>

namespace netlaw {
namespace {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using Columns = Eigen::Map<const Matrix>;

// Source columns that agree to this relative size share their coefficient instead of cancelling.
constexpr double kRidge = 3e-7;
// Directions of a Gram matrix below this relative eigenvalue are rounding error.
constexpr double kResolved = 1e-14;
constexpr Index kPanel = 64;
constexpr double kResolvedSchur = 1e-11;

Matrix gram(const Eigen::Ref<const Matrix>& columns) {
  Matrix out = Matrix::Zero(columns.cols(), columns.cols());
  out.selfadjointView<Eigen::Lower>().rankUpdate(columns.transpose());
  return out;
}

// T with T' G T = I on the eigenvectors of G (its lower half) above `floor`.
Matrix whitener(const Matrix& lower, double floor) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(lower);
  const Index kept = (solver.eigenvalues().array() > floor).count();
  return solver.eigenvectors().rightCols(kept) *
         solver.eigenvalues().tail(kept).array().rsqrt().matrix().asDiagonal();
}

Vector unit_scales(const Eigen::Ref<const Matrix>& columns) {
  const Vector norms = columns.colwise().norm();
  return (norms.array() > 0).select(norms.array().inverse(), 1.0);
}

// The triangular factor of the sources, by Householder steps on one block of samples at a time.
Matrix factor_sources(const Columns& sources, int threads, Monitor& monitor) {
  const Index p = sources.cols(), block = std::max<Index>(2048, 4 * p);
  // The number of parts does not follow the thread count, so that neither does the result.
  const Index parts = std::clamp<Index>(sources.rows() / block, 1, 4);
  // A panel of columns at a time, which skips the factor's zeros, and lets Ctrl-C through.
  const auto absorb = [&](Matrix& factor, const Eigen::Ref<const Matrix>& rows, bool polls) {
    Matrix stacked(kPanel + rows.rows(), p);
    stacked.bottomRows(rows.rows()) = rows;
    for (Index first = 0; first < p && !monitor.cancelled(); first += kPanel) {
      const Index width = std::min(kPanel, p - first), rest = p - first - width;
      auto active = stacked.bottomRightCorner(width + rows.rows(), p - first);
      active.topRows(width) = factor.block(first, first, width, p - first);
      const Eigen::HouseholderQR<Matrix> qr(active.leftCols(width));
      active.rightCols(rest).applyOnTheLeft(qr.householderQ().transpose());
      active.topLeftCorner(width, width) =
          qr.matrixQR().topRows(width).triangularView<Eigen::Upper>();
      factor.block(first, first, width, p - first) = active.topRows(width);
      if (polls) monitor.poll(0);
    }
  };
  std::vector<Matrix> factors(parts, Matrix::Zero(p, p));
  factors[0].diagonal() = kRidge * unit_scales(sources).cwiseInverse();
  parallel_for(parts, threads, [&](Index part, int rank) {
    const Index end = sources.rows() * (part + 1) / parts;
    for (Index row = sources.rows() * part / parts; row < end && !monitor.cancelled(); row += block)
      absorb(factors[part], sources.middleRows(row, std::min(block, end - row)), rank == 0);
  });
  for (Index part = 1; part < parts; ++part) absorb(factors[0], factors[part], true);
  return factors[0];
}

Matrix own_columns(const NodeProblems& problems, Index target) {
  const Columns z(problems.z + target * problems.delays * problems.samples, problems.samples,
                  problems.delays);
  Matrix columns = Matrix::Ones(problems.samples, problems.monomials);
  for (Index m = 0; m < problems.monomials; ++m)
    for (Index k = 0; k < problems.delays; ++k)
      for (int power = 0; power < problems.exponents[m * problems.delays + k]; ++power)
        columns.col(m).array() *= z.col(k).array();
  return columns;
}

void solve_target(const NodeProblems& problems, const Columns& sources, const Matrix& factor,
                  Index target, double* own, double* coupling) {
  const Index p = sources.cols(), width = problems.width, first = problems.node[target] * width;
  const auto upper = factor.triangularView<Eigen::Upper>();
  const Eigen::Map<const Vector> y(problems.y + target * problems.samples, problems.samples);

  // Delays of a smooth signal make the monomials nearly collinear. Whitening them twice (here,
  // and through their own Gram matrix below) is as accurate as a QR factorisation, and faster.
  const Matrix columns = own_columns(problems, target);
  const Vector scales = unit_scales(columns);
  const Matrix to_basis =
      scales.asDiagonal() * whitener(scales.asDiagonal() * gram(columns) * scales.asDiagonal(),
                                     kResolved * columns.cols());
  const Index m = to_basis.cols();
  Matrix basis(problems.samples, m + 1);
  basis.leftCols(m).noalias() = columns * to_basis;
  basis.col(m) = y;

  // Coordinates of the basis and of y in the sources' span, less the part that only the
  // target's own source columns reach.
  Matrix inside = upper.transpose().solve(sources.transpose() * basis);
  Matrix barred = Matrix::Zero(p, width);
  barred.middleRows(first, width).setIdentity();
  upper.transpose().solveInPlace(barred);
  barred = barred.householderQr().householderQ() * Matrix::Identity(p, width);
  inside -= barred * (barred.transpose() * inside);

  const Matrix schur = gram(basis) - gram(inside);
  Vector a = Vector::Zero(m);
  if (m > 0) {
    const Matrix root = whitener(schur.topLeftCorner(m, m), kResolvedSchur);
    a = root * (root.transpose() * schur.row(m).head(m).transpose());
  }
  Eigen::Map<Vector>(own, problems.monomials) = to_basis * a;
  Eigen::Map<Vector> b(coupling, p);
  b = upper.solve(inside.col(m) - inside.leftCols(m) * a);
  b.segment(first, width).setZero();
}

}  // namespace

void solve_nodes(const NodeProblems& problems, double* own, double* coupling, int threads,
                 Monitor& monitor) {
  const Index p = problems.nodes * problems.width;
  const Columns sources(problems.sources, problems.samples, p);
  const Matrix factor = factor_sources(sources, threads, monitor);
  parallel_for(problems.targets, threads, [&](Index target, int rank) {
    if (rank == 0) monitor.poll(static_cast<double>(target) / problems.targets);
    if (monitor.cancelled()) return;
    solve_target(problems, sources, factor, target, own + target * problems.monomials,
                 coupling + target * p);
  });
}

}  // namespace netlaw
