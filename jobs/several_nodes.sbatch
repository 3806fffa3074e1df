#!/bin/bash
# The flame on two nodes. Each gets a ModelHost, which works on the cores of the ranks that wait
# for it, so give every core a rank. Activate Longship's environment, and from the folder above:
#
#     sbatch jobs/several_nodes.sbatch
#
# That folder must be one that all nodes share. Add your site's --account and --partition below.
#SBATCH --job-name=flame
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:10:00

set -e
# Load your site's MPI here, for example: module load openmpi

exec python -m longship run jobs/02_flame.py "$@"
