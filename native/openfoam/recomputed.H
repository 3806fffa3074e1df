// Outputs that the solver would work out again from other fields, which would undo the programme.
#pragma once

#include "port.H"

#include "volFields.H"

#include <functional>
#include <map>
#include <vector>

namespace Foam::longship {

class RecomputedFields {
  public:
    using Outputs = std::vector<regIOobject *>;

    explicit RecomputedFields(const fvMesh &mesh) : mesh_(mesh) {}

    // Collective. Refuses a field that stock solvers are known to recompute. Warns of any other
    // that the solver has replaced since the last step without solving for it.
    void beforeCommit(const Outputs &outputs, const Port &port, bool isAfterStep);

    // A new temperature is also put into the energy, from which the solver takes it.
    void afterCommit(const Outputs &outputs);

  private:
    std::string remedyFor(const word &name, const Outputs &outputs) const;
    void warnIfReplaced(const regIOobject &field, const Port &port) const;

    const fvMesh &mesh_;
    label firstIndex_ = -1, lastIndex_ = -1;
    std::map<word, unsigned> checksums_;
    std::map<word, scalarField> energiesBefore_; // by the name of each temperature
    std::vector<std::function<void()>> trends_;
};

} // namespace Foam::longship
