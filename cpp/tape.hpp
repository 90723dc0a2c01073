// The formula engine: straight-line code whose every instruction acts on a block of lanes.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

// Lanes are padded to whole packs, each of which fills a cache line.
template <class Real>
constexpr Index kPackOf = 64 / sizeof(Real);
template <class Real>
using PackOf = Eigen::Array<Real, kPackOf<Real>, 1>;
template <class Real>
using BufferOf = Eigen::Array<Real, Eigen::Dynamic, 1>;

constexpr Index kPack = kPackOf<double>;
using Pack = PackOf<double>;
using Buffer = BufferOf<double>;

constexpr Index kBlock = 256;  // The most lanes in one call: a tape's registers stay in cache.

// The operations' names, in the order of their codes.
std::vector<std::string> operation_names();

// Operation, destination and three operands.
using Instruction = std::array<std::int32_t, 5>;

// Registers are numbered inputs first, then outputs, temporaries and constants.
struct Tape {
  Tape(std::vector<Instruction> code, Index inputs, Index outputs, Index temporaries,
       Index constants);

  std::vector<Instruction> code;
  Index inputs, outputs, temporaries, constants;
  std::vector<Index> used_inputs;
};

// One thread's registers for a tape. Inputs and outputs point at the caller's memory.
template <class Real>
class Machine {
 public:
  Machine(const Tape& tape, const std::vector<double>& constants);
  Machine(Machine&&) = default;

  void set_input(Index k, const Real* lanes) { registers_[k] = const_cast<Real*>(lanes); }
  void set_output(Index k, Real* lanes) { registers_[tape_.inputs + k] = lanes; }
  void set_constant(Index k, double value) {
    Eigen::Map<PackOf<Real>>(registers_[first_constant_ + k]).setConstant(static_cast<Real>(value));
  }
  void run(Index lanes) const;

 private:
  const Tape& tape_;
  Index first_constant_;
  BufferOf<Real> storage_;
  std::vector<Real*> registers_;
};

}  // namespace netlaw
