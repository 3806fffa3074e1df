// One programme of the run, tied to one mesh's cell fields by their names.
#pragma once

#include "inputs.H"
#include "port.H"
#include "recomputed.H"

#include <functional>

namespace Foam::longship {

class Coupling {
  public:
    // Writes the solver's own answers into the model's output fields, in the given cells. It is
    // called on every rank, even with none, so it may be collective.
    using AnswerDeclined = std::function<void(const Rows &cells)>;

    // Collective. Reads a Port's entries and `status`, and does not attach. Outputs that nothing
    // has registered will be created, with `writing`.
    Coupling(const fvMesh &mesh, const dictionary &settings, const word &user,
             const wordList &otherEntries, IOobject::writeOption writing);

    // Collective. Attaches, reads the programme's declaration and creates its missing outputs.
    void prepare(const ModelFields &modelFields = {});

    // Collective, because of processor patches. Views are bound anew each time, since OpenFOAM
    // moves a field's memory on assignment and when the mesh changes. Without `answerDeclined`, a
    // declined cell ends the run. `active` limits the exchange to those cells.
    void exchange(const ModelFields &modelFields = {}, const AnswerDeclined &answerDeclined = {},
                  const Rows *active = nullptr);

    // Offers the inputs to the programme's Record, with the outputs that are the model's fields,
    // or without a model the solver's. Collective, because of gradients.
    void record(const ModelFields &modelFields = {}, const Rows *cells = nullptr);

    void writeOutputs() const;

    Port &port() {
        return port_;
    }

    // Of the exchange in progress. `answerDeclined` may change them before they are shown.
    Statuses &statuses() {
        return statuses_;
    }

    bool hasStatus() const {
        return !statusName_.empty();
    }

  private:
    struct Bound;

    void bind(const longship_declaration &declared, CellFields &fields, Bound &bound) const;
    void showStatuses() const;

    const fvMesh &mesh_;
    const IOobject::writeOption writing_;
    const word startTime_; // some models are first called when the time has moved on
    Port port_;
    word statusName_;
    Statuses statuses_;
    RecomputedFields recomputed_;
    bool isPrepared_ = false;
};

} // namespace Foam::longship
