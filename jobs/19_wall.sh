#!/bin/bash
# Learns a law of the wall from one simpleFoam run, and uses it in the next. With OpenFOAM and
# Longship both active, and scikit-learn and skl2onnx installed:
#
#     bash jobs/19_wall.sh NEW_FOLDER [STEPS]
#
# docs/guides/solvers/openfoam-wall.md walks through it.
set -euo pipefail
jobs=$(cd "$(dirname "$0")" && pwd)
folder=${1:?name a new folder to work in}
steps=${2:-300}
if [[ ! $steps =~ ^[1-9][0-9]*$ ]]; then
    echo "STEPS must be a positive whole number, not $steps" >&2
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
cp -r "$WM_PROJECT_DIR/tutorials/incompressible/simpleFoam/pitzDaily" first
echo "RAS { RASModel kOmegaSST; }" >>first/constant/turbulenceProperties
cat >>first/system/controlDict <<END
$libs
endTime $steps;
writeInterval $steps;
#remove functions
functions { stress { type wallShearStress; libs (fieldFunctionObjects); writeControl writeTime; } }
END
cat >>first/0/nut <<END
boundaryField
{
    upperWall { type longshipWallNut; status wallStatus; }
    lowerWall { type longshipWallNut; status wallStatus; }
}
END
blockMesh -case first >first/log.blockMesh
cp -r first learned

echo "1. A run in which Spalding's law answers the faces outside the viscous sublayer"
python "$jobs/19_wall_train.py" start sublayer.h5
python -m longship run -n 1 --programme sublayer.h5 --run-dir first/run \
    -- simpleFoam -case first >first/log.simpleFoam

echo "2. Training on those answers"
python "$jobs/19_wall_train.py" train first/run network.h5

echo "3. A run with the network"
python -m longship run -n 1 --programme network.h5 --run-dir learned/run \
    -- simpleFoam -case learned >learned/log.simpleFoam

python "$jobs/19_wall_train.py" compare first learned
