// The one place that knows OpenMP. Every region states its own thread count, because other
// libraries in the process (torch among them) change the default.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace netlaw {

using Index = std::ptrdiff_t;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

constexpr Index round_up(Index value, Index multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Calls body(rank, size) on each member of a team. The team may be smaller than asked for, and is
// one thread when nested. The body must not throw.
template <class Body>
void in_team([[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
  if (threads > 1 && !omp_in_parallel()) {
#pragma omp parallel num_threads(threads)
    body(omp_get_thread_num(), omp_get_num_threads());
    return;
  }
#endif
  body(0, 1);
}

inline void barrier([[maybe_unused]] int team_size) {
#ifdef _OPENMP
  if (team_size > 1) {
#pragma omp barrier
  }
#endif
}

// Within a team, calls body(item) for each item on whichever member is idle, with no barrier after.
template <class Body>
void share_out(Index items, [[maybe_unused]] int team_size, Body body) {
#ifdef _OPENMP
  if (team_size > 1) {
#pragma omp for schedule(dynamic) nowait
    for (Index item = 0; item < items; ++item) body(item);
    return;
  }
#endif
  for (Index item = 0; item < items; ++item) body(item);
}

// Calls body(item, rank) for each item, handing items out as threads fall idle.
template <class Body>
void parallel_for(Index items, int threads, Body body) {
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  in_team(static_cast<int>(std::min<Index>(threads, items)), [&](int rank, int) {
    try {
      for (Index item = next++; item < items && !failed; item = next++) body(item, rank);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

// A forked child hangs in its first parallel region unless the parent's threads were released.
inline void release_threads() {
#if defined(_OPENMP) && !defined(_MSC_VER)
  omp_pause_resource_all(omp_pause_soft);
#endif
}

// Lets a long kernel report progress and be cancelled. Only rank 0, the caller's thread, polls.
class Monitor {
 public:
  // `report` takes the fraction done, and returns false to cancel.
  explicit Monitor(std::function<bool(double)> report) : report_(std::move(report)) {}

  void poll(double fraction) {
    const auto now = std::chrono::steady_clock::now();
    if (cancelled_ || now - last_ < std::chrono::milliseconds(100)) return;
    last_ = now;
    cancelled_ = !report_(fraction);
  }
  bool cancelled() const { return cancelled_; }

 private:
  std::function<bool(double)> report_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::atomic<bool> cancelled_{false};
};

}  // namespace netlaw
