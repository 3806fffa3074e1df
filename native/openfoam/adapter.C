// The whole adapter as one unit, because each unit spends most of its time in OpenFOAM's headers.
#include "coupling.C"
#include "fields.C"
#include "function_object.C"
#include "models.C"
#include "ship.C"
