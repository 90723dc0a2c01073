#include "common.hpp"

namespace {

// The faster builds of the core that lie beside this one and that this CPU runs, the best first.
std::vector<std::string> faster_variants() {
  std::vector<std::string> names;
#ifdef NETLAW_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    names.push_back("avx512");
#endif
#ifdef NETLAW_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2"))
    names.push_back("avx2");
#endif
  return names;
}

}  // namespace

PYBIND11_MODULE(NETLAW_MODULE, module) {
  module.def("faster_variants", &faster_variants);
  module.def("release_threads", &netlaw::release_threads);
  netlaw::register_graph(module);
  netlaw::register_program(module);
  netlaw::register_filter(module);
  netlaw::register_correlograms(module);
  netlaw::register_delays(module);
  netlaw::register_least_squares(module);
  netlaw::register_lasso(module);
  netlaw::register_groups(module);
}
