#!/bin/bash
# From a stock OpenFOAM run, to a network trained on it, to a coupled run. With OpenFOAM and
# Longship both active, and scikit-learn installed:
#
#     bash jobs/09_openfoam.sh NEW_FOLDER [STEPS]
#
# STEPS is a multiple of 10. docs/guides/solvers/openfoam.md walks through it.
set -euo pipefail
jobs=$(cd "$(dirname "$0")" && pwd)
folder=${1:?name a new folder to work in}
steps=${2:-200}
if [[ ! $steps =~ ^[1-9][0-9]*0$ ]]; then
    echo "STEPS must be a multiple of 10, not $steps" >&2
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
for case in stock coupled; do
    cp -r "$WM_PROJECT_DIR/tutorials/incompressible/pisoFoam/LES/pitzDaily" $case
    cat >>$case/system/controlDict <<END
#remove functions
endTime ${steps}e-5;
writeInterval $((steps / 10));
END
    blockMesh -case $case >$case/log.blockMesh
done

echo "1. The stock run, which also writes the network's inputs"
echo "LES { LESModel Smagorinsky; }" >>stock/constant/turbulenceProperties
cat >>stock/system/controlDict <<END
functions
{
    gradU { type grad; libs (fieldFunctionObjects); field U; result gradU; writeControl writeTime; }
    delta { type writeObjects; libs (utilityFunctionObjects); objects (delta); writeControl writeTime; }
}
END
pisoFoam -case stock >stock/log.pisoFoam

echo "2. Training"
python "$jobs/09_openfoam_train.py" train stock closure.h5

echo "3. The coupled run"
echo "$libs" >>coupled/system/controlDict
echo "LES { LESModel longshipNut; }" >>coupled/constant/turbulenceProperties
python -m longship run -n 1 --programme closure.h5 --run-dir coupled/run --profile-every 1 \
    -- pisoFoam -case coupled >coupled/log.pisoFoam

python "$jobs/09_openfoam_train.py" compare stock coupled
