// `type longship;` runs a programme on registered fields after each step.
#include "coupling.H"
#include "ship.H"

#include "addToRunTimeSelectionTable.H"
#include "fvMeshFunctionObject.H"

#include <optional>

namespace Foam::longship {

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
        coupling_.emplace(mesh_, settings, IOobject::NO_WRITE);
        // Outputs exist from the start for other function objects. postProcess loads fields later.
        if (!postProcess) coupling_->prepare();
        return true;
    }

    bool execute() override {
        if (coupling_) coupling_->exchange();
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

defineTypeNameAndDebug(ProgrammeFunction, 0);
addToRunTimeSelectionTable(functionObject, ProgrammeFunction, dictionary);

} // namespace Foam::longship
