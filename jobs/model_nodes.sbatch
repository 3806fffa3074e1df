#!/bin/bash
# The flame on two nodes, and its model on a third. Activate Longship's environment, and from the
# folder above this one:
#
#     sbatch jobs/model_nodes.sbatch
#
# Add your site's --account below, and a --partition to each part.
#SBATCH --job-name=flame
#SBATCH --time=00:10:00

# The solver's nodes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2

#SBATCH hetjob

# The model's nodes: one rank on each, with all the CPUs that its ModelHost should use.
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4

set -e
# Load your site's MPI here, for example: module load openmpi

# The driver passes the number on, as Longship.launch(..., host_nodes=N).
exec python -m longship run jobs/02_flame.py --host-nodes "$SLURM_JOB_NUM_NODES_HET_GROUP_1" "$@"
