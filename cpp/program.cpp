#include "program.hpp"

#include <optional>

#include "evaluator.hpp"

namespace netlaw {

Program::Program(Index varying_, Index fixed_, Index noises_, Tape derive_,
                 std::vector<std::pair<Index, Index>> field_sums_,
                 std::vector<std::pair<Index, Tape>> link_sums_, Tape combine_)
    : varying(varying_),
      fixed(fixed_),
      noises(noises_),
      derive(std::move(derive_)),
      field_sums(std::move(field_sums_)),
      link_sums(std::move(link_sums_)),
      combine(std::move(combine_)) {
  bool sound = varying >= 0 && varying <= derive.inputs && fixed == derive.inputs - varying &&
               noises >= 0 && noises <= combine.inputs && derive.constants > 0 &&
               combine.constants > 0;
  require(sound, "a program's tapes do not fit together");
  Index count = static_cast<Index>(field_sums.size());
  for (const auto& [layer, field] : field_sums) sound &= field >= 0 && field < fields();
  for (const auto& [layer, tape] : link_sums) {
    sound &= tape.inputs == 2 * fields() && tape.constants > 0;
    count += tape.outputs;
  }
  require(sound && count == sums(), "a program's tapes do not fit together");
}

System::System(const Program& program_, Index nodes_, std::vector<const Graph*> layers_,
               std::vector<double> constants_, const Cube<const double>& fixed_)
    : program(program_),
      nodes(nodes_),
      layers(std::move(layers_)),
      constants(std::move(constants_)),
      fixed(fixed_),
      recalls(program.varying),
      lags(layers.size()) {
  const auto check = [&](Index layer) {
    require(layer >= 0 && layer < static_cast<Index>(layers.size()) && layers[layer] &&
                layers[layer]->targets == nodes && layers[layer]->nodes == nodes,
            "the program needs a layer that is missing or of another size");
  };
  for (const auto& sum : program.field_sums) check(sum.first);
  for (const auto& sum : program.link_sums) check(sum.first);
}

void evaluate(const System& system, const Cube<const double>& states, double* out, int threads) {
  constexpr Index W = kPack;
  const Program& program = system.program;
  const Index nodes = system.nodes, times = states.shape[2], outputs = program.combine.outputs;
  require(program.noises == 0 && states.shape[0] == program.varying && states.shape[1] == nodes,
          "states must be (field, node, time)");

  struct Workspace {
    Fields<W> fields;
    Evaluator<W> evaluator;
    Buffer results;
  };
  std::vector<std::optional<Workspace>> workspaces(threads);
  parallel_for((times + W - 1) / W, threads, [&](Index task, int rank) {
    if (!workspaces[rank])
      workspaces[rank].emplace(
          Workspace{Fields<W>(system), Evaluator<W>(system), Buffer::Zero(outputs * kBlock)});
    Fields<W>& fields = workspaces[rank]->fields;
    Evaluator<W>& evaluator = workspaces[rank]->evaluator;
    Buffer& results = workspaces[rank]->results;
    const Index start = task * W, width = std::min(W, times - start);
    for (Index k = 0; k < outputs; ++k) evaluator.set_output(k, results.data() + k * kBlock);
    in_blocks<W>(0, nodes, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i)
        for (Index f = 0; f < program.varying; ++f)
          for (Index w = 0; w < W; ++w)
            fields[f][i * W + w] = states(f, i, start + std::min(w, width - 1));
      evaluator.derive(fields, first, last, 0.0);
    });
    in_blocks<W>(0, nodes, [&](Index first, Index last) {
      evaluator.combine(fields, first, last, 0.0);
      for (Index k = 0; k < outputs; ++k)
        for (Index i = first; i < last; ++i) {
          const double* from = results.data() + k * kBlock + (i - first) * W;
          double* to = out + (k * nodes + i) * times + start;
          if (width == W)
            Eigen::Map<Pack>{to} = Eigen::Map<const Pack>(from);
          else
            std::copy_n(from, width, to);
        }
    });
  });
}

}  // namespace netlaw
