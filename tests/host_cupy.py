"""Stands in for CuPy where there is no GPU: arrays are NumPy's, and a C++ compiler builds the kernels.

The card has one processor, and a block has one thread. So this checks all of a kernel but its barriers.
"""

import ctypes
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

BUILT_IN = """
#include <math.h>
#include <utility>
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __ldg(address) (*(address))
#define __ldcs(address) (*(address))
static struct { unsigned x; } threadIdx{0}, blockDim{1}, blockIdx, gridDim;
void __syncthreads() {}
namespace cooperative_groups { struct this_grid { void sync() {} }; }
void atomicMin(unsigned long long* least, unsigned long long value) { if (value < *least) *least = value; }
void sincospif(float x, float* sine, float* cosine) { *sine = sin(M_PI * x), *cosine = cos(M_PI * x); }

template <class... Types, std::size_t... k>
void call(void (*kernel)(Types...), void** arguments, std::index_sequence<k...>) {
  kernel(*static_cast<Types*>(arguments[k])...);
}
template <class... Types>
void launch(void (*kernel)(Types...), unsigned blocks, void** arguments) {
  for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    call(kernel, arguments, std::index_sequence_for<Types...>());
}
#define LAUNCHER(name) extern "C" void launch_##name(unsigned blocks, void** all) { launch(name, blocks, all); }
"""


class ndarray(np.ndarray):
    @property
    def data(self):
        assert self.flags.c_contiguous
        return SimpleNamespace(ptr=self.ctypes.data)


def __getattr__(name):
    function = getattr(np, name)
    return lambda *arguments, **options: function(*arguments, **options).view(ndarray)


def asarray(values, dtype=None):
    return np.array(values, dtype).view(ndarray)


def asnumpy(values):
    return np.array(values, order="C")


class RawModule:
    def __init__(self, code, **_):
        kernels = code.replace("#include <cooperative_groups.h>", "")
        source = f"{BUILT_IN}{kernels}LAUNCHER(arrange) LAUNCHER(take_steps)"
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder) / "kernels.so"
            command = ["c++", "-std=c++17", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
            subprocess.run(command, input=source, text=True, check=True)
            self.library = ctypes.CDLL(str(library))

    def get_function(self, name):
        def launch(grid, block, arguments):
            words = [np.asarray(np.uint64(a.data.ptr) if isinstance(a, ndarray) else a) for a in arguments]
            addresses = np.array([word.ctypes.data for word in words])
            getattr(self.library, f"launch_{name}")(grid[0], addresses.ctypes)

        launch.kernel = SimpleNamespace(ptr=0)
        return launch


class Device(nullcontext):
    def __init__(self, card):
        super().__init__()
        if card:
            raise OSError("invalid device ordinal")
        self.attributes = {"MultiProcessorCount": 1}


cuda = SimpleNamespace(
    Device=Device,
    runtime=SimpleNamespace(CUDARuntimeError=OSError),
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda *_: 1),
)
