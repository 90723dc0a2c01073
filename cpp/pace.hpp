// Chooses between a team and one thread for like spans of work, by their measured times.
// A team that meets at every step is the slower when another process holds one of its cores.
#pragma once

#include <algorithm>
#include <limits>

namespace netlaw {

class Pace {
 public:
  explicit Pace(int team) : team_(team) {}

  int threads() const { return spans_ < kTimedAlone || balance_ < 0 ? 1 : team_; }

  // Takes the time of a span that ran on threads().
  void record(double seconds) {
    if (threads() == 1) {
      alone_ = std::min(alone_, seconds);  // A slower span was interrupted.
      balance_ += kRepaid * seconds;
    } else {
      balance_ = std::min(balance_ + alone_ - seconds, kMostCredit);
    }
    ++spans_;
  }

 private:
  static constexpr int kTimedAlone = 2;        // The first span warms the caches.
  static constexpr double kMostCredit = 0.01;  // Seconds: a few of the scheduler's time slices.
  static constexpr double kRepaid = 0.02;      // So trying the team again costs at most this share.

  int team_;
  long long spans_ = 0;
  double alone_ = std::numeric_limits<double>::infinity();
  double balance_ = kMostCredit / 10;  // The seconds that the team has gained on one thread.
};

}  // namespace netlaw
