// OpenFOAM's cell fields, whatever their rank, as Longship sees them.
#pragma once

#include "port.H"

#include "volFields.H"

#include <functional>
#include <memory>

namespace Foam::longship {

// A model's own array of any width, with a row for each cell, to stand among its fields.
struct ModelArray : regIOobject {
    ModelArray(const fvMesh &mesh, const scalarField &values, label width);

    bool writeData(Ostream &) const override {
        return false;
    }

    longship_field view;
};

// Values a cell, or 0 if the object is not a field of scalars, vectors or tensors on cells.
int widthOf(const regIOobject &object);

longship_field viewOf(const char *name, const regIOobject &field);

// One patch's values. The width is 0 if the object has no patches.
longship_field faceViewOf(const regIOobject &field, label patch);

// Null unless the field is a volScalarField or a volVectorField.
std::unique_ptr<regIOobject> gradientOf(const regIOobject &field);

// Registers a field, from its file at `time` if there is one. False if no type has that width.
bool createField(const fvMesh &mesh, const word &name, const word &time, int width,
                 IOobject::writeOption writing, const word &patchType = "extrapolatedCalculated");

// Registers the field that a `status` entry names.
void createStatusField(const fvMesh &mesh, const word &name, const Port &port,
                       IOobject::writeOption writing);

// Whether a time derivative has been taken of it.
bool hasOldTimes(const regIOobject &field);

// To be called before and after Longship writes a field's cells.
void beforeCommit(regIOobject &field);
void afterCommit(regIOobject &field);

// A scheme with two old time levels reads a change after the step as a trend, and enlarges it. To be
// called before such a change. What it returns is called after, and changes the older level alike.
std::function<void()> keepTrend(regIOobject &field);

} // namespace Foam::longship
