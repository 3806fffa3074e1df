#!/bin/bash
# A run that is longer than the time limit. Slurm warns the ranks, the driver checkpoints and stops,
# and the job goes back into the queue, as often as it takes. Activate Longship's environment, and
# from the folder above this one:
#
#     sbatch jobs/restart.sbatch --steps 1000000
#
# Add your site's --account and --partition below. docs/guides/running/restart.md explains each line.
#SBATCH --job-name=flame
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:10:00
#SBATCH --signal=USR1@60        # seconds enough for one time step and one checkpoint
#SBATCH --requeue
#SBATCH --open-mode=append      # or each start would empty the log

set -e
# Load your site's MPI here, for example: module load openmpi

# A requeued job keeps its number, so it finds its own checkpoint.
exec python -m longship run --requeue jobs/02_flame.py --run-dir "runs/$SLURM_JOB_ID" "$@"
