#include "coupling.H"

#include "settings.H"
#include "ship.H"

#include <list>

namespace Foam::longship {

// The views of one call. Species are separate fields, so they are copied to one array and back.
struct Coupling::Bound {
    struct Species {
        std::vector<const regIOobject *> fields;
        scalarField values; // one species after another
        bool isOutput;
    };

    const longship_field *viewNamed(const char *name) const {
        for (const longship_field &view : views)
            if (std::string(view.name) == name) return &view;
        return nullptr;
    }

    void addSpecies(const longship_declaration &declared,
                    const std::vector<const regIOobject *> &fields, label cells) {
        Species &added = species.emplace_back(
            Species{fields, scalarField(cells * fields.size()), bool(declared.is_output)});
        for (size_t i = 0; i < fields.size(); i++)
            std::copy_n(valuesOf(*fields[i]), cells, added.values.begin() + i * cells);
        longship_field view = viewOf(declared.name, added.values);
        view.cells = cells, view.width = fields.size();
        view.component_stride = cells * sizeof(scalar);
        views.push_back(view);
    }

    void copySpeciesBack(label cells) const {
        for (const Species &each : species)
            for (size_t i = 0; each.isOutput && i < each.fields.size(); i++)
                std::copy_n(each.values.begin() + i * cells, cells, valuesOf(*each.fields[i]));
    }

    static scalar *valuesOf(const regIOobject &field) {
        return static_cast<scalar *>(viewOf("", field).data);
    }

    Views views;
    std::vector<regIOobject *> outputs;
    std::list<Species> species;
};

static wordList withStatus(wordList entries) {
    entries.append("status");
    return entries;
}

Coupling::Coupling(const fvMesh &mesh, const dictionary &settings, const word &user,
                   const wordList &otherEntries, IOobject::writeOption writing)
    : mesh_(mesh), writing_(writing), startTime_(mesh.time().timeName()),
      port_(settings, user, withStatus(otherEntries)), recomputed_(mesh) {
    checkHiddenEntries(mesh, user);
    if (const entry *name = settings.findEntry("status"))
        statusName_ = nameIn(*name, port_.settingsName());
}

void Coupling::prepare(const ModelFields &modelFields) {
    if (isPrepared_) return;
    isPrepared_ = true;
    port_.open();
    const CellFields fields(mesh_, modelFields);
    // The start time's files do not fit a mesh that the first step has refined.
    const word time = mesh_.topoChanging() ? mesh_.time().timeName() : startTime_;
    for (const auto &declared : port_.declared()) {
        const word name = port_.fieldName(declared);
        if (!declared.is_output || fields.find(name) || !fields.species(name).empty()) continue;
        if (name.empty() || word::validate(name) != name)
            port_.refuse("OpenFOAM cannot name a field '" + name + "'. Rename the output in " +
                         port_.settingsName() + ": `fields { \"" + declared.name + "\" FIELD; }`.");
        if (!createField(mesh_, name, time, declared.width, writing_))
            port_.refuse(
                "output '" + name + "' has width " + std::to_string(declared.width) +
                ", and OpenFOAM's fields have 1, 3, 6 or 9. Declare it as several outputs.");
        Info << "Longship: " << port_.programme().c_str() << " creates the field " << name << endl;
    }
    if (hasStatus()) createStatusField(mesh_, statusName_, port_, writing_);
}

void Coupling::bind(const longship_declaration &declared, CellFields &fields, Bound &bound) const {
    const word name = port_.fieldName(declared);
    const std::string role =
        std::string(declared.is_output ? "output '" : "input '") + declared.name + "'";
    const longship_field *earlier = bound.viewNamed(declared.name);

    if (const auto species = fields.species(name); !species.empty()) {
        if (int64_t(species.size()) != declared.width) {
            wordList names;
            for (const regIOobject *field : species) names.append(field->name());
            port_.refuse(role + " has width " + std::to_string(declared.width) + ", but Y has " +
                         std::to_string(species.size()) + " species: " + joined(names) + ".");
        }
        if (!earlier) bound.addSpecies(declared, species, mesh_.nCells());
        if (!declared.is_output) return;
        for (Bound::Species &each : bound.species)
            each.isOutput |= earlier && earlier->data == each.values.cdata();
        for (const regIOobject *field : species)
            bound.outputs.push_back(const_cast<regIOobject *>(field));
        return;
    }

    const regIOobject *field = declared.is_output ? fields.find(name) : fields.input(name);
    if (!field || !widthOf(*field))
        port_.refuse(role + " needs a cell field named '" + name + "', and the solver has only: " +
                     fields.known() + ". Name one, or grad() of one, in " + port_.settingsName() +
                     ": `fields { " + declared.name + " FIELD; }`.");
    if (widthOf(*field) != declared.width)
        port_.refuse(role + " has width " + std::to_string(declared.width) + ", but the field '" +
                     name + "' has " + std::to_string(widthOf(*field)) + " components.");
    if (!earlier) bound.views.push_back(viewOf(declared.name, *field));
    if (declared.is_output) bound.outputs.push_back(const_cast<regIOobject *>(field));
}

void Coupling::exchange(const ModelFields &modelFields, const AnswerDeclined &answerDeclined,
                        const Rows *active) {
    prepare(modelFields);
    watchTopology(mesh_);
    CellFields fields(mesh_, modelFields);
    Bound bound;
    for (const auto &declared : port_.declared()) bind(declared, fields, bound);

    std::vector<regIOobject *> solversOutputs;
    for (regIOobject *output : bound.outputs) {
        const auto isIt = [&](const auto &own) { return own.second == output; };
        if (std::none_of(modelFields.begin(), modelFields.end(), isIt))
            solversOutputs.push_back(output);
        beforeCommit(*output);
    }
    recomputed_.beforeCommit(solversOutputs, port_, modelFields.empty());

    const bool wantsStatuses = hasStatus() || answerDeclined;
    port_.exchange(bound.views, mesh_.time(), wantsStatuses ? &statuses_ : nullptr, active);
    bound.copySpeciesBack(mesh_.nCells());
    const Rows declined = declinedRows(statuses_);
    if (answerDeclined)
        answerDeclined(declined);
    else if (!declined.empty())
        port_.refuse("cell " + std::to_string(declined[0]) + " on rank " +
                     std::to_string(UPstream::myProcNo()) + " was declined, and " + port_.user() +
                     " has no answer of its own. Give the programme a fallback, or an exact one.");
    if (hasStatus()) showStatuses();

    for (regIOobject *output : bound.outputs) afterCommit(*output);
    recomputed_.afterCommit(solversOutputs);
    handleStopRequest(mesh_.time());
}

void Coupling::showStatuses() const {
    auto &field = mesh_.lookupObjectRef<volScalarField>(statusName_);
    std::copy(statuses_.begin(), statuses_.end(), field.primitiveFieldRef().begin());
    afterCommit(field);
}

void Coupling::record(const ModelFields &modelFields, const Rows *cells) {
    port_.open();
    if (!port_.keepsSamples()) return;
    CellFields fields(mesh_, modelFields);
    Bound bound;
    for (const auto &declared : port_.declared()) {
        const word name = port_.fieldName(declared);
        const bool isComputed = modelFields.empty()
                                    ? fields.find(name) || !fields.species(name).empty()
                                    : modelFields.count(name) > 0;
        if (!declared.is_output || isComputed) bind(declared, fields, bound);
    }
    port_.record(bound.views, cells);
}

void Coupling::writeOutputs() const {
    const ModelFields none;
    const CellFields fields(mesh_, none);
    for (const auto &declared : port_.declared()) {
        if (!declared.is_output) continue;
        const word name = port_.fieldName(declared);
        const auto species = fields.species(name);
        for (const regIOobject *field : species) field->write();
        if (species.empty()) fields.find(name)->write();
    }
    if (hasStatus()) fields.find(statusName_)->write();
}

} // namespace Foam::longship
