// After each step, `type longship;` runs a programme on registered fields, and
// `type longshipRecord;` offers those fields to its Record.
#include "coupling.H"
#include "ship.H"

#include "addToRunTimeSelectionTable.H"
#include "fvMeshFunctionObject.H"

#include <optional>

namespace Foam::longship {

// OpenFOAM reads these for any function object.
static const wordList FUNCTION_ENTRIES{"type",
                                       "libs",
                                       "functionObjectLibs",
                                       "enabled",
                                       "log",
                                       "errors",
                                       "region",
                                       "subRegion",
                                       "useNamePrefix",
                                       "timeStart",
                                       "timeEnd",
                                       "executeControl",
                                       "executeInterval",
                                       "writeControl",
                                       "writeInterval",
                                       "outputControl",
                                       "outputInterval",
                                       "triggerStart",
                                       "triggerEnd",
                                       "controlMode",
                                       "deltaTCoeff",
                                       "nStepsToStartTimeChange"};

class ProgrammeFunction : public functionObjects::fvMeshFunctionObject {
  public:
    TypeName("longship");

    ProgrammeFunction(const word &name, const Time &time, const dictionary &settings)
        : fvMeshFunctionObject(name, time, settings) {
        read(settings);
    }

    bool read(const dictionary &settings) override {
        fvMeshFunctionObject::read(settings);
        hasWriteControl_ = settings.found("writeControl");
        if (postProcess && !canAttach()) {
            Info << "Longship: skipping " << name() << ": " << longship_message() << endl;
            return true;
        }
        coupling_.emplace(mesh_, settings, typeName, FUNCTION_ENTRIES, IOobject::NO_WRITE);
        // Outputs exist from the start for other function objects. postProcess loads fields later.
        if (!postProcess) coupling_->prepare();
        return true;
    }

    bool execute() override {
        if (!coupling_) return true;
        // A declined cell keeps its values, but only where the user can see which they are.
        if (coupling_->hasStatus())
            coupling_->exchange({}, [](const Rows &) {});
        else
            coupling_->exchange();
        return true;
    }

    // The solver wrote its fields before execute() changed them, so those are written again.
    bool write() override {
        if (coupling_ && (hasWriteControl_ || postProcess || time_.writeTime()))
            coupling_->writeOutputs();
        return true;
    }

  private:
    std::optional<Coupling> coupling_;
    bool hasWriteControl_ = false;
};

class RecordFunction : public functionObjects::fvMeshFunctionObject {
  public:
    TypeName("longshipRecord");

    RecordFunction(const word &name, const Time &time, const dictionary &settings)
        : fvMeshFunctionObject(name, time, settings) {
        read(settings);
    }

    bool read(const dictionary &settings) override {
        fvMeshFunctionObject::read(settings);
        if (postProcess && !canAttach()) {
            Info << "Longship: skipping " << name() << ": " << longship_message() << endl;
            return true;
        }
        coupling_.emplace(mesh_, settings, typeName, FUNCTION_ENTRIES, IOobject::NO_WRITE);
        Port &port = coupling_->port();
        port.open();
        if (coupling_->hasStatus())
            port.refuse(typeName + " calls no model, so it has no `status`. Remove that from " +
                        port.settingsName() + '.');
        if (!port.keepsSamples())
            port.refuse(typeName + " needs a programme that keeps samples. Declare it with " +
                        "record=Record(rows).");
        return true;
    }

    bool execute() override {
        if (!coupling_) return true;
        coupling_->record();
        handleStopRequest(time_);
        return true;
    }

    bool write() override {
        return true;
    }

  private:
    std::optional<Coupling> coupling_;
};

defineTypeNameAndDebug(RecordFunction, 0);
addToRunTimeSelectionTable(functionObject, RecordFunction, dictionary);
defineTypeNameAndDebug(ProgrammeFunction, 0);
addToRunTimeSelectionTable(functionObject, ProgrammeFunction, dictionary);

} // namespace Foam::longship
