#!/bin/bash
# The flame on one node. Activate Longship's environment, and from the folder above this one:
#
#     sbatch jobs/one_node.sbatch
#
# Add your site's --account and --partition below.
#SBATCH --job-name=flame
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --time=00:10:00

set -e
# Load your site's MPI here, for example: module load openmpi

exec python -m longship run jobs/02_flame.py "$@"
