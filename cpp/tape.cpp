#include "tape.hpp"

namespace netlaw {
namespace {

// One table gives the codes, the names that Python lowers to, and the arithmetic.
#define NETLAW_OPERATIONS(X)                     \
  X(copy, a)                                     \
  X(add, a + b)                                  \
  X(subtract, a - b)                             \
  X(multiply, (a * b))                           \
  X(divide, a / b)                               \
  X(multiply_add, (a * b) + c)                   \
  X(multiply_subtract, c - a * b)                \
  X(abs, a.abs())                                \
  X(sqrt, a.sqrt())                              \
  X(exp, a.exp())                                \
  X(log, a.log())                                \
  X(pow, a.pow(b))                               \
  X(sin, a.sin())                                \
  X(cos, a.cos())                                \
  X(tan, a.sin() / a.cos())                      \
  X(sinh, a.sinh())                              \
  X(cosh, a.cosh())                              \
  X(tanh, a.tanh())                              \
  X(asin, a.asin())                              \
  X(acos, a.acos())                              \
  X(atan, a.atan())                              \
  X(atan2, a.atan2(b))                           \
  X(floor, a.floor())                            \
  X(sign, a.sign())                              \
  X(min, a.template min<Eigen::PropagateNaN>(b)) \
  X(max, a.template max<Eigen::PropagateNaN>(b)) \
  X(if_positive, (a > 0).select(b, c))

enum class Operation {
#define X(name, formula) name,
  NETLAW_OPERATIONS(X)
#undef X
      count
};

// A constant is one pack, read again for every pack of lanes.
template <class Real>
struct Operand {
  const Real* lanes;
  Index mask;
  auto at(Index lane) const { return Eigen::Map<const PackOf<Real>>(lanes + (lane & mask)); }
};

}  // namespace

std::vector<std::string> operation_names() {
#define X(name, formula) #name,
  return {NETLAW_OPERATIONS(X)};
#undef X
}

Tape::Tape(std::vector<Instruction> code_, Index inputs_, Index outputs_, Index temporaries_,
           Index constants_)
    : code(std::move(code_)),
      inputs(inputs_),
      outputs(outputs_),
      temporaries(temporaries_),
      constants(constants_) {
  for (Index count : {inputs, outputs, temporaries, constants})
    require(count >= 0 && count <= (1 << 20), "a tape's register count is out of range");
  const Index first_constant = inputs + outputs + temporaries;
  std::vector<bool> used(inputs);
  for (const Instruction& step : code) {
    require(step[0] >= 0 && step[0] < static_cast<int>(Operation::count), "unknown operation");
    require(step[1] >= inputs && step[1] < first_constant, "a tape writes outside its registers");
    for (int k = 2; k < 5; ++k) {
      require(step[k] >= 0 && step[k] < first_constant + constants,
              "a tape reads outside its registers");
      if (step[k] < inputs) used[step[k]] = true;
    }
  }
  for (Index k = 0; k < inputs; ++k)
    if (used[k]) used_inputs.push_back(k);
}

template <class Real>
Machine<Real>::Machine(const Tape& tape, const std::vector<double>& constants)
    : tape_(tape),
      first_constant_(tape.inputs + tape.outputs + tape.temporaries),
      storage_(BufferOf<Real>::Zero(tape.temporaries * kBlock + tape.constants * kPackOf<Real>)),
      registers_(first_constant_ + tape.constants) {
  require(static_cast<Index>(constants.size()) >= tape.constants, "too few constants for the tape");
  Real* next = storage_.data();
  for (Index k = 0; k < tape.temporaries; ++k, next += kBlock)
    registers_[tape.inputs + tape.outputs + k] = next;
  for (Index k = 0; k < tape.constants; ++k, next += kPackOf<Real>) {
    registers_[first_constant_ + k] = next;
    set_constant(k, constants[k]);
  }
}

template <class Real>
[[gnu::flatten]] void Machine<Real>::run(Index lanes) const {
  Real* const* const registers = registers_.data();
  const Index first_constant = first_constant_;
  const auto operand = [=](Index k) {
    return Operand<Real>{registers[k], k < first_constant ? -1 : 0};
  };
  for (const Instruction& step : tape_.code) {
    Real* const out = registers[step[1]];
    const Operand<Real> first = operand(step[2]), second = operand(step[3]),
                        third = operand(step[4]);
    switch (static_cast<Operation>(step[0])) {
#define X(name, formula)                                                                       \
  case Operation::name:                                                                        \
    for (Index lane = 0; lane < lanes; lane += kPackOf<Real>) {                                \
      [[maybe_unused]] const auto a = first.at(lane), b = second.at(lane), c = third.at(lane); \
      Eigen::Map<PackOf<Real>>(out + lane) = formula;                                          \
    }                                                                                          \
    break;
      NETLAW_OPERATIONS(X)
#undef X
      case Operation::count:
        break;
    }
  }
}

template class Machine<float>;
template class Machine<double>;

}  // namespace netlaw
