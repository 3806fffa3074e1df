// What the models share, and the function objects, as one unit. Each unit spends most of its time
// in OpenFOAM's headers.
#include "coupling.C"
#include "fields.C"
#include "function_object.C"
#include "inputs.C"
#include "port.C"
#include "recomputed.C"
#include "settings.C"
#include "ship.C"
