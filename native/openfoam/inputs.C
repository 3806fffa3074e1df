#include "inputs.H"

#include "settings.H"

#include "basicMultiComponentMixture.H"
#include "fluidThermo.H"
#include "localEulerDdtScheme.H"
#include "turbulenceModel.H"
#include "wallDist.H"

#include <set>

namespace Foam::longship {

const regIOobject *CellFields::find(const word &name) const {
    const auto own = modelFields_.find(name);
    return own == modelFields_.end() ? mesh_.cfindObject<regIOobject>(name) : own->second;
}

const regIOobject *CellFields::input(const word &name) {
    const regIOobject *field = find(name);
    // A registered grad(X) is a cache or another function object's result, and may be stale.
    const bool mayBeStale = name.starts_with("grad(") && !modelFields_.count(name);
    if (field && !mayBeStale) return field;
    if (name == "y") return wallDistance();
    if (name == "deltaT") return timeStep();
    if (name == "V") return &mesh_.V();
    if (name == "nu") return viscosity();
    const regIOobject *fresh = gradient(name);
    return fresh ? fresh : field;
}

const regIOobject *CellFields::keep(std::unique_ptr<regIOobject> field) {
    return workedOut_.emplace_back(std::move(field)).get();
}

const regIOobject *CellFields::gradient(const word &name) {
    if (!name.starts_with("grad")) return nullptr;
    const bool hasBrackets = name.starts_with("grad(") && name.ends_with(')');
    const regIOobject *source =
        find(hasBrackets ? name.substr(5, name.size() - 6) : name.substr(4));
    return source ? keep(gradientOf(*source)) : nullptr;
}

const regIOobject *CellFields::wallDistance() const {
    if (!mesh_.schemesDict().isDict("wallDist"))
        failOnSetting("the input y is the distance to a wall. Say how to find it in "
                      "system/fvSchemes: `wallDist { method meshWave; }`.");
    return &wallDist::New(mesh_).y();
}

static IOobject unregistered(const word &name, const fvMesh &mesh) {
    return IOobject(name, mesh.time().timeName(), mesh, IOobject::NO_READ, IOobject::NO_WRITE,
                    false);
}

static std::unique_ptr<volScalarField::Internal> cellsOf(const word &name, const fvMesh &mesh,
                                                         const scalarField &values) {
    return std::make_unique<volScalarField::Internal>(unregistered(name, mesh), mesh, dimless,
                                                      values);
}

const regIOobject *CellFields::timeStep() {
    // With local time stepping each cell has its own. A model's first call may come before those.
    if (const auto *rates = mesh_.cfindObject<volScalarField>(fv::localEulerDdt::rDeltaTName))
        return keep(cellsOf("deltaT", mesh_, 1 / rates->primitiveField()));
    return keep(cellsOf("deltaT", mesh_, scalarField(mesh_.nCells(), mesh_.time().deltaTValue())));
}

const regIOobject *CellFields::viscosity() {
    if (const auto *model = mesh_.cfindObject<turbulenceModel>(turbulenceModel::propertiesName))
        return keep(cellsOf("nu", mesh_, model->nu()().primitiveField()));
    if (const auto *thermo = mesh_.cfindObject<fluidThermo>(basicThermo::dictName))
        return keep(cellsOf("nu", mesh_, thermo->nu()().primitiveField()));
    // As icoFoam has it.
    const auto *transport = mesh_.cfindObject<IOdictionary>("transportProperties");
    if (!transport || !transport->found("nu")) return nullptr;
    const dimensionedScalar nu("nu", dimViscosity, *transport);
    return keep(cellsOf("nu", mesh_, scalarField(mesh_.nCells(), nu.value())));
}

std::vector<const regIOobject *> CellFields::species(const word &name) const {
    std::vector<const regIOobject *> fields;
    if (name != "Y") return fields;
    // A mechanism may have a species of that name, but then Y still means them all.
    const auto *mixture = dynamic_cast<const basicMultiComponentMixture *>(
        mesh_.cfindObject<basicThermo>(basicThermo::dictName));
    if (mixture && !(find(name) && !mixture->species().found(name)))
        for (const volScalarField &fraction : mixture->Y()) fields.push_back(&fraction);
    return fields;
}

std::string CellFields::known() {
    std::set<std::string> names{"y", "deltaT", "V"};
    if (viscosity()) names.insert("nu");
    if (!species("Y").empty()) names.insert("Y");
    for (const auto &own : modelFields_) names.insert(own.first);
    for (const word &other : mesh_.thisDb().sortedToc())
        if (widthOf(*find(other))) names.insert(other);
    return joined(names);
}

} // namespace Foam::longship
