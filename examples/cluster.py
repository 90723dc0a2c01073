"""Reconstructs a large network on all ranks of an MPI job. Run again, it resumes from its finished blocks.

mpiexec -n 64 python -m mpi4py.futures examples/cluster.py series.npy links.csv
"""

import sys

import netlaw as nl
from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    series, links = sys.argv[1:]
    with MPIPoolExecutor() as pool:
        wiring = nl.reconstruct(nl.read_series(series), executor=pool, checkpoint=f"{links}.blocks", threads=8)
    wiring.write(links)
    print(wiring)
