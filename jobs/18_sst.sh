#!/bin/bash
# Teaches k-omega SST the normal stresses of a better model, with a tensor-basis network. With
# OpenFOAM and Longship both active, and PyTorch installed:
#
#     bash jobs/18_sst.sh NEW_FOLDER [ITERATIONS]
#
# docs/guides/solvers/openfoam-rans.md walks through it.
set -euo pipefail
jobs=$(cd "$(dirname "$0")" && pwd)
folder=${1:?name a new folder to work in}
iterations=${2:-400}
if [[ ! $iterations =~ ^[1-9][0-9]*$ ]]; then
    echo "ITERATIONS must be a whole number above 0, not $iterations" >&2
    exit 2
fi
if [[ $(realpath -m -- "$folder") == *[[:space:]]* ]]; then
    echo "OpenFOAM cannot run in a folder whose path has a space. Name another." >&2
    exit 2
fi
libs=$(python -m longship openfoam build)
mkdir -- "$folder"
cd -- "$folder"

# In an OpenFOAM dictionary, a later entry replaces an earlier one.
prepare() {
    cp -r "$WM_PROJECT_DIR/tutorials/incompressible/simpleFoam/pitzDaily" "$1"
    echo "RAS { RASModel $2; }" >>"$1/constant/turbulenceProperties"
    cat >>"$1/system/controlDict" <<END
#remove functions
endTime $iterations;
writeInterval $iterations;
functions
{
    gradU { type grad; libs (fieldFunctionObjects); field U; result gradU; writeControl writeTime; }
    R { type turbulenceFields; libs (fieldFunctionObjects); field R; writeControl writeTime; }
}
END
    blockMesh -case "$1" >"$1/log.blockMesh"
}

echo "1. The reference, which stands in for LES data, and stock SST"
prepare reference ShihQuadraticKE
simpleFoam -case reference >reference/log.simpleFoam
prepare stock kOmegaSST
simpleFoam -case stock >stock/log.simpleFoam

echo "2. Training"
python "$jobs/18_sst_train.py" train reference closure.h5

echo "3. The corrected run"
prepare corrected longshipSST
echo "$libs" >>corrected/system/controlDict
LONGSHIP_PROGRAMME=$PWD/closure.h5 simpleFoam -case corrected >corrected/log.simpleFoam

python "$jobs/18_sst_train.py" compare reference stock corrected
