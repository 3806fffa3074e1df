// What differs between openfoam.com's releases. Elsewhere the adapter keeps to calls that v1912 and
// v2412 both have.
#pragma once

#include "Pstream.H"
#include "argList.H"
#include "fvMesh.H"

namespace Foam::longship {

// The dictionary's file and scope, from the case's folder.
inline fileName nameOf(const dictionary &settings) {
    return settings.name().relative(argList::envGlobalPath());
}

// Collective. Every rank gets the first rank's value.
template <class Type> void broadcast(Type &value) {
#if OPENFOAM < 2312
    Pstream::scatter(value);
#else
    Pstream::broadcast(value);
#endif
}

// Has an entry for each field that a linear solver has solved for in this step.
inline const dictionary &solvedFields(const fvMesh &mesh) {
#if OPENFOAM < 2312
    return mesh.solverPerformanceDict();
#else
    return mesh.data().solverPerformanceDict();
#endif
}

} // namespace Foam::longship
