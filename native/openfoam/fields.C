#include "fields.H"

#include "extrapolatedCalculatedFvPatchFields.H"
#include "fvcGrad.H"

#include <set>

namespace Foam::longship {

template <class Type> using Cells = DimensionedField<Type, volMesh>;
template <class Type> using CellsAndPatches = GeometricField<Type, fvPatchField, volMesh>;

// Calls `visit` with a value of each type, until it returns true.
template <class Visit> static bool anyType(Visit visit) {
    return visit(scalar()) || visit(vector()) || visit(symmTensor()) || visit(tensor());
}

ModelArray::ModelArray(const fvMesh &mesh, const scalarField &values, label width)
    : regIOobject(IOobject("array", mesh.time().constant(), mesh, IOobject::NO_READ,
                           IOobject::NO_WRITE, false)),
      view(viewOf<scalar>("", values)) {
    view.cells = mesh.nCells(), view.width = width, view.cell_stride = width * sizeof(scalar);
}

int widthOf(const regIOobject &object) {
    return viewOf("", object).width;
}

longship_field viewOf(const char *name, const regIOobject &field) {
    longship_field view{};
    if (const auto *array = dynamic_cast<const ModelArray *>(&field))
        view = array->view, view.name = name;
    anyType([&](auto value) {
        using Type = decltype(value);
        const auto *cells = dynamic_cast<const Cells<Type> *>(&field);
        if (cells) view = viewOf<Type>(name, *cells);
        return cells != nullptr;
    });
    return view;
}

longship_field faceViewOf(const regIOobject &field, label patch) {
    longship_field view{};
    anyType([&](auto value) {
        using Type = decltype(value);
        const auto *whole = dynamic_cast<const CellsAndPatches<Type> *>(&field);
        if (whole) view = viewOf<Type>("", whole->boundaryField()[patch]);
        return whole != nullptr;
    });
    return view;
}

template <class Type>
static std::unique_ptr<regIOobject> gradientOf(const CellsAndPatches<Type> &field) {
    // The result may be OpenFOAM's cached one, so it is moved only if it is ours.
    using Gradient = CellsAndPatches<typename outerProduct<vector, Type>::type>;
    const IOobject unregistered("grad(" + field.name() + ')', field.instance(), field.db(),
                                IOobject::NO_READ, IOobject::NO_WRITE, false);
    return std::make_unique<Gradient>(unregistered, fvc::grad(field));
}

std::unique_ptr<regIOobject> gradientOf(const regIOobject &field) {
    if (const auto *scalars = isA<volScalarField>(field)) return gradientOf<scalar>(*scalars);
    if (const auto *vectors = isA<volVectorField>(field)) return gradientOf<vector>(*vectors);
    return nullptr;
}

bool createField(const fvMesh &mesh, const word &name, const word &time, int width,
                 IOobject::writeOption writing, const word &patchType) {
    return anyType([&](auto value) {
        using Type = decltype(value);
        if (pTraits<Type>::nComponents != width) return false;
        regIOobject::store(new CellsAndPatches<Type>(
            IOobject(name, time, mesh, IOobject::READ_IF_PRESENT, writing), mesh,
            dimensioned<Type>(dimless, Zero), patchType));
        return true;
    });
}

void createStatusField(const fvMesh &mesh, const word &name, const Port &port,
                       IOobject::writeOption writing) {
    // A function object is made anew when its dictionary changes, and finds its own field.
    static std::set<std::pair<const fvMesh *, word>> created;
    if (created.count({&mesh, name})) return;
    if (mesh.foundObject<regIOobject>(name) || word::validate(name) != name)
        port.refuse("`status` in " + port.settingsName() + " must name a new field, and '" + name +
                    "' cannot be one. Write, for example, `status cellStatus;`.");
    createField(mesh, name, mesh.time().timeName(), 1, writing);
    created.insert({&mesh, name});
}

bool hasOldTimes(const regIOobject &field) {
    return anyType([&](auto value) {
        const auto *whole = dynamic_cast<const CellsAndPatches<decltype(value)> *>(&field);
        return whole && whole->nOldTimes() > 0;
    });
}

void beforeCommit(regIOobject &field) {
    anyType([&](auto value) {
        auto *whole = dynamic_cast<CellsAndPatches<decltype(value)> *>(&field);
        if (whole) whole->storeOldTimes();
        return whole != nullptr;
    });
}

std::function<void()> keepTrend(regIOobject &field) {
    std::function<void()> shiftOlderLevel = [] {};
    anyType([&](auto value) {
        auto *whole = dynamic_cast<CellsAndPatches<decltype(value)> *>(&field);
        if (whole && whole->nOldTimes() > 1)
            shiftOlderLevel = [whole, before = whole->primitiveField()] {
                whole->oldTime().primitiveFieldRef() += whole->primitiveField() - before;
            };
        return whole != nullptr;
    });
    return shiftOlderLevel;
}

void afterCommit(regIOobject &field) {
    field.setUpToDate(); // which makes its cached gradient stale
    anyType([&](auto value) {
        auto *whole = dynamic_cast<CellsAndPatches<decltype(value)> *>(&field);
        if (!whole) return false;
        // A calculated patch waits for an assignment, and a programme gives only cells.
        for (auto &patch : whole->boundaryFieldRef())
            if (patch.type() == "calculated") patch == patch.patchInternalField();
        whole->correctBoundaryConditions();
        return true;
    });
}

} // namespace Foam::longship
