#include "ship.H"

#include "MeshObject.H"
#include "Time.H"
#include "stringOps.H"

#include <cstdlib>
#include <iostream>
#include <set>

namespace Foam::longship {

static longship_ship *attached = nullptr;
static std::string files;
static std::set<std::string> unused; // on the first rank

// The library is linked with -z nodelete, so this outlives OpenFOAM's dlclose.
static void detachAtExit(int status, void *) {
    if (status != 0) {
        std::string cause = "OpenFOAM exited with status " + std::to_string(status);
        const std::string message = stringOps::trim(FatalError.message() + FatalIOError.message());
        if (!message.empty()) cause += ": " + message.substr(0, message.find('\n'));
        longship_fail(attached, cause.c_str());
    } else {
        // OpenFOAM goes on without a function object whose type or region is misspelt.
        for (const std::string &name : unused)
            std::cerr << "longship: warning: no model or function object used the programme '"
                      << name << "'\n";
    }
    longship_detach(attached);
    attached = nullptr;
}

void useFiles(const std::string &paths) {
    if (paths == files) return;
    if (attached || !files.empty())
        fail("one `programmeFiles` names " + paths +
             ", but another dictionary names other files, " +
             "or none. Give every model and function object the same list of all the files.");
    files = paths;
}

bool canAttach() {
    if (attached) return true;
    if (longship_attach_to(files.c_str(), UPstream::myProcNo(), UPstream::nProcs(), &attached) !=
        LONGSHIP_OK)
        return false;
    if (UPstream::master())
        while (const char *name = longship_programme_name(attached, unused.size()))
            unused.insert(name);
    on_exit(detachAtExit, nullptr);
    return true;
}

longship_ship *ship() {
    if (!canAttach()) fail(longship_message());
    return attached;
}

void noteUse(const std::string &programme) {
    unused.erase(programme);
}

void fail(const std::string &cause) {
    if (attached) longship_fail(attached, cause.c_str());
    // OpenFOAM would catch a function object's error, warn, and go on without the programme.
    FatalError.dontThrowExceptions();
    FatalErrorIn("the Longship adapter") << cause.c_str() << exit(FatalError);
    std::abort();
}

void warnOnce(const std::string &text) {
    static std::set<std::string> given;
    if (UPstream::master() && given.insert(text).second)
        std::cerr << "longship: warning: " + text + '\n';
}

void check(longship_status status) {
    if (status != LONGSHIP_OK) fail(longship_message());
}

// A mesh destroys its topological objects whenever its cells are renumbered, added or removed, and
// keeps them when only its points move.
class Generation : public MeshObject<fvMesh, TopologicalMeshObject, Generation> {
  public:
    TypeNameNoDebug("longshipGeneration");

    explicit Generation(const fvMesh &mesh) : MeshObject(mesh) {}

    ~Generation() override {
        if (attached) longship_topology_changed(attached);
    }
};

defineTypeName(Generation);

void watchTopology(const fvMesh &mesh) {
    Generation::New(mesh);
}

void handleStopRequest(const Time &time) {
    static label askedAt = -1;
    static int stop = 0;
    // Time::stopAt would carry a run that is at its last step beyond its end.
    const bool isLastStep = time.value() >= time.endTime().value() - 0.5 * time.deltaTValue();
    if (stop || isLastStep || time.subCycling() || time.timeIndex() == askedAt) return;
    askedAt = time.timeIndex();
    check(longship_stop_requested(ship(), &stop));
    if (stop) {
        Info << "Longship: asked to stop. The next step is written, and is the last." << endl;
        time.stopAt(Time::saWriteNow);
    }
}

} // namespace Foam::longship
