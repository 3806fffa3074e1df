// A programme's view of the solver's cells, for one call.
#pragma once

#include "fields.H"

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace Foam::longship {

// A model's own fields, by the names that programmes know them by. They hide registered ones.
using ModelFields = std::map<std::string, const regIOobject *>;

class CellFields {
  public:
    CellFields(const fvMesh &mesh, const ModelFields &modelFields)
        : mesh_(mesh), modelFields_(modelFields) {}

    // A model's field or a registered one. Otherwise null.
    const regIOobject *find(const word &name) const;

    // The same, or one of these: grad(X), gradX, y, deltaT, V and nu. Collective. What is worked
    // out lasts as long as this object.
    const regIOobject *input(const word &name);

    // The species that `name` stands for, in the mechanism's order: none unless it is Y.
    std::vector<const regIOobject *> species(const word &name) const;

    // Every name that `input` or `species` takes, but for gradients.
    std::string known();

  private:
    const regIOobject *gradient(const word &name);
    const regIOobject *wallDistance() const;
    const regIOobject *timeStep();
    const regIOobject *viscosity();
    const regIOobject *keep(std::unique_ptr<regIOobject> field);

    const fvMesh &mesh_;
    const ModelFields &modelFields_;
    std::vector<std::unique_ptr<regIOobject>> workedOut_;
};

} // namespace Foam::longship
