// Chooses between a team and one thread for spans of work, by their measured times.
// A team that meets at every step is the slower when another process holds one of its cores.
#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

#include "parallel.hpp"

namespace netlaw {

class Pace {
 public:
  explicit Pace(int team) : team_(team) {}

  // Calls body(rank, size) for one span, as in_team does. It returns how much work the span held.
  template <class Body>
  void run(Body body) {
    const auto started = std::chrono::steady_clock::now();
    double work = 1;
    in_team(threads(), [&](int rank, int size) {
      const double done = body(rank, size);
      if (rank == 0) work = done;
    });
    record(std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count(), work);
  }

 private:
  int threads() const { return spans_ < kTimedAlone || balance_ < 0 ? 1 : team_; }

  void record(double seconds, double work) {
    if (threads() == 1) {
      alone_ = std::min(alone_, seconds / work);  // A slower span was interrupted.
      balance_ += kRepaid * seconds;
    } else if (spans_ > kTimedAlone) {  // The team's first span also starts its threads.
      balance_ = std::min(balance_ + alone_ * work - seconds, kMostCredit);
    }
    ++spans_;
  }

  static constexpr int kTimedAlone = 2;        // The first span warms the caches.
  static constexpr double kMostCredit = 0.01;  // Seconds: a few of the scheduler's time slices.
  static constexpr double kRepaid = 0.02;      // So trying the team again costs at most this share.

  int team_;
  long long spans_ = 0;
  double alone_ = std::numeric_limits<double>::infinity();  // Seconds for a unit of work.
  double balance_ = kMostCredit / 10;  // The seconds that the team has gained on one thread.
};

}  // namespace netlaw
