#!/bin/bash
# From OpenFOAM's counter-flow flame to one with learned chemistry. With OpenFOAM and Longship both
# active, and torch installed:
#
#     bash jobs/20_chemistry.sh NEW_FOLDER [END_TIME [CELLS_ALONG CELLS_ACROSS]]
#
# docs/guides/solvers/openfoam-chemistry.md walks through it.
set -euo pipefail
jobs=$(cd "$(dirname "$0")" && pwd)
folder=${1:?name a new folder to work in}
end=${2:-0.3} along=${3:-100} across=${4:-40}
if [[ ! $end =~ ^[0-9]*\.?[0-9]+$ || ! "$along $across" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ ]]; then
    echo "END_TIME must be in seconds, as 0.3 is, and the numbers of cells must be whole" >&2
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
for case in recorded learned stock; do
    cp -r "$WM_PROJECT_DIR/tutorials/combustion/reactingFoam/laminar/counterFlowFlame2D" $case
    printf '#remove functions\nendTime %s; writeInterval %s;\n' "$end" "$end" >>$case/system/controlDict
    echo "Treact 600;" >>$case/constant/chemistryProperties
    sed -i "s/(100 40 1)/($along $across 1)/" $case/system/blockMeshDict
    blockMesh -case $case >$case/log.blockMesh
done
for case in recorded learned; do
    echo "$libs" >>$case/system/controlDict
    cat >>$case/constant/chemistryProperties <<END
chemistryType { method longshipChemistry; }
longshipChemistryCoeffs { programmeFiles ("<case>/flame.h5"); status chemistryStatus; }
END
done

echo "1. OpenFOAM integrates every cell, and Longship keeps a sample"
python "$jobs/20_chemistry.py" record recorded/flame.h5
(cd recorded && LONGSHIP_RUN_DIR=run reactingFoam >log.reactingFoam)

echo "2. Training"
python "$jobs/20_chemistry.py" train recorded/run learned/flame.h5

echo "3. A flame whose inlets are half as fast again, with the network and without"
for case in learned stock; do
    echo "boundaryField { fuel { value uniform (0.15 0 0); } air { value uniform (-0.15 0 0); } }" \
        >>$case/0/U
    (cd $case && LONGSHIP_RUN_DIR=run reactingFoam >log.reactingFoam)
    echo "$case: $(grep ExecutionTime $case/log.reactingFoam | tail -n 1)"
done
python "$jobs/20_chemistry.py" compare stock learned
