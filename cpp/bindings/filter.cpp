#include "filter.hpp"

#include "system.hpp"

namespace netlaw {
namespace {

void check(const Filter& filter) {
  const Program& program = filter.system.program;
  const Index states = filter.states, channels = filter.channels.size();
  const auto is_fixed = [&](Index field) {
    return field >= program.varying && field < program.given();
  };
  bool sound = filter.variables > 0 && states >= filter.variables && states < 1000 &&
               program.noises == 0 && program.combine.outputs > states * (states + 3) / 2 &&
               filter.record.shape[0] >= channels && is_fixed(filter.euler) &&
               program.varying == program.combine.outputs + 1 + filter.record.shape[0] - channels;
  for (const Channel& channel : filter.channels)
    sound &= channel.variable >= 0 &&
             std::max({channel.variable, channel.lagging, channel.coloured}) < states &&
             is_fixed(channel.constants) && is_fixed(channel.constants + Channel::kCount - 1);
  require(sound, "the filter's parts do not fit together");
}

// Each group of stretches has its own sums, so that they do not depend on the number of threads.
py::tuple bound_filter(const Program& program, const Layers& layers, std::vector<double> constants,
                       const Strided& fixed, const std::vector<std::array<Index, 4>>& channels,
                       Index variables, Index euler, bool only_euler, const Strided& limits,
                       const Strided& record, const Strided& free, const Strided& clock,
                       const Dense<Index>& stretches, const Strided& starts, const Strided& shifts,
                       Index groups, Index parts, bool by_node, Index traced, int threads) {
  const System system = make_system(program, layers, std::move(constants), fixed);
  require_threads(threads);
  require_shape(record, {kAny, kAny, kAny}, "the record must be (field, node, time)");
  const Index nodes = record.shape(1), times = record.shape(2),
              moments = program.combine.outputs - 1;
  require(nodes > 0 && system.nodes % nodes == 0 && groups > 0 && groups <= 4096 && parts > 0 &&
              parts <= nodes && traced <= moments,
          "the filter's sizes are out of range");
  const Index lanes = system.nodes / nodes * kPack;
  require_shape(limits, {1, 3, kAny}, "limits must be (1, 3, state)");
  require_shape(free, {1, nodes, times}, "free must be (1, node, time)");
  require_shape(clock, {1, 2, times}, "the clock must be (1, 2, time)");
  require_shape(stretches, {kAny, 2}, "stretches must be (stretch, 2)");
  require_shape(starts, {stretches.shape(0), nodes, moments},
                "starts must be (stretch, node, moment)");
  require_shape(shifts, {1, lanes, moments}, "shifts must be (1, lane, moment)");
  const Index count = stretches.shape(0), *const ends = stretches.data();
  require(std::all_of(ends, ends + 2 * count, [&](Index end) { return end >= 0 && end <= times; }),
          "a stretch lies outside the record");
  Filter filter{system,      variables,    limits.shape(2), nodes,        {},
                euler,       only_euler,   view(limits),    view(record), view(free),
                view(clock), view(starts), view(shifts)};
  for (const auto [variable, lagging, coloured, first] : channels)
    filter.channels.push_back({variable, lagging, coloured, first});
  filter.parts = parts;
  check(filter);

  const Index apart = by_node ? nodes : filter.parts;
  Dense<double> products({groups, apart, Index{2}, lanes, lanes}),
      totals({groups, nodes, Index{2}});
  Dense<double> trace({traced < 0 ? 0 : times, nodes,
                       2 * (static_cast<Index>(channels.size()) + std::max<Index>(traced, 0))});
  const FilterOutput all{products.mutable_data(), by_node, totals.mutable_data(),
                         traced < 0 ? nullptr : trace.mutable_data(), traced};
  std::fill_n(all.products, products.size(), 0.0);
  std::fill_n(all.totals, totals.size(), 0.0);
  std::fill_n(all.trace, trace.size(), std::nan(""));
  monitored(py::none(), [&](Monitor& monitor) {
    parallel_for(groups, threads, [&](Index group, int rank) {
      const FilterOutput own{all.products + group * apart * 2 * lanes * lanes, by_node,
                             all.totals + group * nodes * 2, all.trace, traced};
      for (Index k = group; k < count; k += groups) {
        if (rank == 0) monitor.poll(0);
        filter_stretch(filter, k, ends[2 * k], ends[2 * k + 1], own, threads, monitor);
      }
    });
  });
  return py::make_tuple(products, totals, trace);
}

}  // namespace

void register_filter(py::module_& module) { module.def("filter", &bound_filter); }

}  // namespace netlaw
