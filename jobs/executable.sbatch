#!/bin/bash
# A solver in C on two nodes, which goes back into the queue if the time limit comes first. Activate
# Longship's environment, and from the folder above this one, which all nodes must share:
#
#     python jobs/07_heat.py
#     mpicc -O2 jobs/07_heat.c -o heat $(longship config --cflags --libs)
#     sbatch jobs/executable.sbatch 2000 rod.txt
#
# Add your site's --account and --partition below. docs/guides/running/restart.md explains the last three options.
#SBATCH --job-name=heat
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:10:00
#SBATCH --signal=USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

set -e
# Load your site's MPI here, for example: module load openmpi

exec python -m longship run --requeue --programme conductivity.h5 -- ./heat "$@"
