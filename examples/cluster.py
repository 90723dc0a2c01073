"""Reconstructs a large network on all ranks of an MPI job. Run again, it resumes from its finished blocks.

mpiexec -n 64 python -m mpi4py.futures examples/cluster.py series.npy links.csv
"""

import sys

import netlaw as nl
from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    series, links = sys.argv[1:]
    with MPIPoolExecutor(use_pkl5=True) as pool:  # Plain messages end at 2 GiB.
        wiring = nl.reconstruct(nl.read_series(series), executor=pool, checkpoint=f"{links}.blocks", threads=8)
    wiring.write(links)
    print(wiring)
