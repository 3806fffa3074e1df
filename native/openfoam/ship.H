// The process's one ship. It attaches when a programme is first needed, so that utilities can load
// the adapter outside a run, and it detaches when the process exits with status 0.
#pragma once

#include "fvMesh.H"
#include "longship.h"

#include <string>

namespace Foam::longship {

// For the attachment that is yet to come. Every dictionary that names files must name the same.
void useFiles(const std::string &paths);

// Collective the first time. False if there is no run, and longship_message() then says why.
bool canAttach();

// The same, but no run is a fatal error.
longship_ship *ship();

// A run that ends well warns of each programme that was never noted.
void noteUse(const std::string &programme);

// Ends the run on every rank, and then this process.
[[noreturn]] void fail(const std::string &cause);

// On the first rank's standard error, since a solver's log is seldom read.
void warnOnce(const std::string &text);

void check(longship_status status);

// The next change of this mesh's topology will start a new generation.
void watchTopology(const fvMesh &mesh);

// Every rank calls it at the same steps. After a request, the next step is written and is the last.
void handleStopRequest(const Time &time);

} // namespace Foam::longship
