#!/bin/bash
#SBATCH --job-name=netlaw
#SBATCH --nodes=100
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=02:00:00
#SBATCH --requeue

# Rank 0 leads and the others work. Each holds the whole record, so a machine gets one rank with threads.
source .venv/bin/activate
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python -m mpi4py.futures examples/cluster.py series.npy links.csv
