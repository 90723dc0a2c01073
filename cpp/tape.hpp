// The formula engine: straight-line code whose every instruction acts on a block of lanes.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "parallel.hpp"

namespace netlaw {

constexpr Index kPack = 8;     // Lanes are padded to a multiple of this.
constexpr Index kBlock = 256;  // The most lanes in one call: a tape's registers stay in cache.

using Pack = Eigen::Array<double, kPack, 1>;
using Buffer = Eigen::ArrayXd;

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
class Machine {
 public:
  Machine(const Tape& tape, const std::vector<double>& constants);
  Machine(Machine&&) = default;

  void set_input(Index k, const double* lanes) { registers_[k] = const_cast<double*>(lanes); }
  void set_output(Index k, double* lanes) { registers_[tape_.inputs + k] = lanes; }
  void set_constant(Index k, double value) {
    Eigen::Map<Pack>(registers_[first_constant_ + k]).setConstant(value);
  }
  void run(Index lanes) const;

 private:
  const Tape& tape_;
  Index first_constant_;
  Buffer storage_;
  std::vector<double*> registers_;
};

}  // namespace netlaw
