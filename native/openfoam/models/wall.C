// `type longshipWallNut;` takes the friction velocity of a wall's faces from a programme.
//
// All the patches that name one programme share one exchange, so that a model with state sees each
// face in a row of its own. A face that the programme does not answer gets the stock function's
// nut.
#include "inputs.H"
#include "settings.H"
#include "ship.H"

#include "addToRunTimeSelectionTable.H"
#include "functionObject.H"
#include "fvPatchFieldMapper.H"
#include "nutUSpaldingWallFunctionFvPatchScalarField.H"
#include "turbulenceModel.H"

#include <algorithm>
#include <optional>

namespace Foam::longship {

// Below this Reynolds number the fluid is still. Any error in the stress would give a huge nut.
static constexpr scalar LEAST_RE = 1e-8;

// No programme answers this, so it marks the faces that were left as they were.
static const scalar UNANSWERED = -VGREAT;

static const wordList STOCK_ENTRIES{"type",  "patchType", "value",   "U",        "Cmu",
                                    "kappa", "E",         "maxIter", "tolerance"};

// The flow at one patch's faces.
struct WallFlow {
    WallFlow(const turbulenceModel &model, const fvPatchVectorField &U)
        : relative(U.patchInternalField() - U), speed(mag(relative)), gradient(mag(U.snGrad())),
          y(model.y()[U.patch().index()]), nu(model.nu(U.patch().index())), Re(speed * y / nu),
          normal(U.patch().nf()) {}

    // By the names that programmes know them by.
    std::map<word, longship_field> views() const {
        return {{"Urel", viewOf("", relative)}, {"speed", viewOf("", speed)},
                {"y", viewOf("", y)},           {"nu", viewOf("", nu)},
                {"Re", viewOf("", Re)},         {"normal", viewOf("", normal)}};
    }

    bool isStill(label face) const {
        return Re[face] < LEAST_RE || gradient[face] < ROOTVSMALL;
    }

    vectorField relative;
    scalarField speed, gradient, y, nu, Re;
    vectorField normal;
};

class WallNut : public nutUSpaldingWallFunctionFvPatchScalarField {
  public:
    using Stock = nutUSpaldingWallFunctionFvPatchScalarField;
    using Cells = DimensionedField<scalar, volMesh>;

    TypeName("longshipWallNut");

    WallNut(const fvPatch &patch, const Cells &cells) : Stock(patch, cells) {}

    // Utilities construct and copy it outside a run, so the entries are only kept here.
    WallNut(const fvPatch &patch, const Cells &cells, const dictionary &settings)
        : Stock(patch, cells, settings), settings_(settings) {
        for (const word &name : STOCK_ENTRIES) settings_.remove(name);
    }

    WallNut(const WallNut &other, const fvPatch &patch, const Cells &cells,
            const fvPatchFieldMapper &mapper)
        : Stock(other, patch, cells, mapper), settings_(other.settings_) {}

    WallNut(const WallNut &other, const Cells &cells)
        : Stock(other, cells), settings_(other.settings_) {}

    tmp<fvPatchScalarField> clone() const override {
        return clone(internalField());
    }

    tmp<fvPatchScalarField> clone(const Cells &cells) const override {
        return tmp<fvPatchScalarField>(new WallNut(*this, cells));
    }

    // Collective. The first patch to be asked updates all of the field's.
    void updateCoeffs() override;

    // From the stress that the solver applies, which needs no exchange.
    tmp<scalarField> yPlus() const override {
        const WallFlow at = flow();
        return at.y * sqrt((*this + at.nu) * at.gradient) / at.nu;
    }

    void write(Ostream &stream) const override {
        Stock::write(stream);
        for (const entry &setting : settings_) stream << setting;
    }

  private:
    friend class WallExchange;

    WallFlow flow() const {
        const auto &model = db().lookupObject<turbulenceModel>(
            IOobject::groupName(turbulenceModel::propertiesName, internalField().group()));
        return WallFlow(model, U(model).boundaryField()[patch().index()]);
    }

    // The stock function's ten iterations may be too few for a sample to learn from.
    tmp<scalarField> convergedUTau(const WallFlow &at) const {
        scalarField errors;
        return calcUTau(at.gradient, 1000, errors);
    }

    void readSettings();
    void open();
    void createFaceField(const word &name, int width, const std::string &role) const;

    bool isAnswer(const longship_declaration &declared) const {
        return declared.is_output && port_->fieldName(declared) == answerName_;
    }

    dictionary settings_;
    std::optional<Port> port_;
    word answerName_, statusName_;
};

void WallNut::readSettings() {
    if (port_) return;
    wordList entries(STOCK_ENTRIES);
    entries.append(wordList{"libs", "status"});
    port_.emplace(settings_, typeName, entries);
    if (const entry *name = settings_.findEntry("status"))
        statusName_ = nameIn(*name, port_->settingsName());
}

void WallNut::open() {
    if (!answerName_.empty()) return;
    port_->open();
    port_->requireOutput({"uTau", "yPlus"});
    answerName_ = port_->writes("uTau") ? "uTau" : "yPlus";
    const auto &declared = port_->declared();
    const auto answers = [&](const longship_declaration &each) {
        return port_->fieldName(each) == "uTau" || port_->fieldName(each) == "yPlus";
    };
    if (std::count_if(declared.begin(), declared.end(), answers) > 1)
        port_->refuse(typeName + " takes one output named uTau or yPlus, and neither can be an " +
                      "input. Remove the other, or rename it in " + port_->settingsName() + ".");
    for (const auto &each : declared) {
        const std::string role = std::string("output '") + each.name + "'";
        if (isAnswer(each) && each.width != 1)
            port_->refuse(role + " has width " + std::to_string(each.width) + ", and must have 1.");
        if (each.is_output && !isAnswer(each))
            createFaceField(port_->fieldName(each), each.width, role);
    }
    if (statusName_.empty()) return;
    if (port_->writes(statusName_))
        port_->refuse("`status` in " + port_->settingsName() + " names the output '" + statusName_ +
                      "'. Write, for example, `status wallStatus;`.");
    createFaceField(statusName_, 1, "`status`");
}

static bool isFaceField(const regIOobject *field) {
    return field && field->note() == WallNut::typeName;
}

// As with OpenFOAM's yPlus, only the walls of such a field have values. Patches may share one.
void WallNut::createFaceField(const word &name, int width, const std::string &role) const {
    const fvMesh &mesh = patch().boundaryMesh().mesh();
    const regIOobject *found = mesh.cfindObject<regIOobject>(name);
    if (isFaceField(found) && widthOf(*found) == width) return;
    if (found || name.empty() || word::validate(name) != name)
        port_->refuse(role + " of " + typeName + " must be a new field, and '" + name +
                      "' cannot be one. Choose another name in " + port_->settingsName() + ".");
    if (!createField(mesh, name, mesh.time().timeName(), width, IOobject::AUTO_WRITE, "calculated"))
        port_->refuse(role + " has width " + std::to_string(width) +
                      ", and OpenFOAM's fields have 1, 3, 6 or 9. Declare it as several outputs.");
    mesh.lookupObjectRef<regIOobject>(name).note() = typeName;
    Info << "Longship: " << port_->programme().c_str() << " creates the field " << name << endl;
}

static scalar &valueAt(const longship_field &view, int64_t row, int64_t component) {
    return *reinterpret_cast<scalar *>(static_cast<char *>(view.data) + row * view.cell_stride +
                                       component * view.component_stride);
}

// One call of one programme. Its rows are the faces of its patches, one patch after another.
class WallExchange {
  public:
    WallExchange(const fvMesh &mesh, const std::vector<WallNut *> &walls)
        : mesh_(mesh), port_(*walls.front()->port_), cellFields_(mesh, noModelFields_) {
        for (WallNut *wall : walls) {
            parts_.push_back({*wall, wall->flow(), rows_});
            rows_ += wall->size();
            // The samples of all patches are learned from together.
            if (&answerOf(parts_.back()) != &answerOf(parts_.front()) ||
                wall->answerName_ != walls.front()->answerName_)
                port_.refuse("`fields` in " + port_.settingsName() + " and in " +
                             wall->port_->settingsName() + " choose different outputs as the " +
                             "wall's answer. Choose the same one, or use two programmes.");
        }
    }

    // Collective, because of gradients.
    void run() {
        Rows moving;
        for (const Part &part : parts_) {
            gather(part);
            forAll(part.wall, face) {
                if (!part.flow.isStill(face)) moving.push_back(part.start + face);
            }
        }
        const bool hasStillFaces = label(moving.size()) < rows_;
        port_.exchange(views([](const auto &) { return true; }), mesh_.time(), &statuses_,
                       hasStillFaces ? &moving : nullptr);
        for (const Part &part : parts_) {
            setNut(part);
            showOutputs(part);
        }
        if (port_.keepsSamples()) record();
    }

  private:
    struct Part {
        WallNut &wall;
        WallFlow flow;
        label start;
    };

    // The part's rows of what the programme declares.
    longship_field rowsOf(const longship_declaration &declared, label start = 0) {
        scalarField &values = values_[declared.name];
        values.setSize(rows_ * declared.width);
        longship_field view = viewOf(declared.name, values);
        view.data = values.data() + start * declared.width;
        view.cells = rows_ - start, view.width = declared.width;
        view.cell_stride = declared.width * sizeof(scalar);
        return view;
    }

    template <class Wanted> Views views(Wanted isWanted) {
        Views chosen;
        for (const auto &declared : port_.declared()) {
            const auto isIt = [&](const auto &view) { return view.name == string(declared.name); };
            if (isWanted(declared) && std::none_of(chosen.begin(), chosen.end(), isIt))
                chosen.push_back(rowsOf(declared));
        }
        return chosen;
    }

    const longship_declaration &answerOf(const Part &part) const {
        const auto &declared = port_.declared();
        return *std::find_if(declared.begin(), declared.end(),
                             [&](const auto &each) { return part.wall.isAnswer(each); });
    }

    const regIOobject *cellInput(const word &name) {
        // Otherwise nut's messages to other ranks are still on their way, with the gradient's tag.
        if (UPstream::parRun() && name.starts_with("grad") &&
            UPstream::defaultCommsType != UPstream::commsTypes::nonBlocking)
            port_.refuse("a wall's input '" + name + "' needs OpenFOAM's default " +
                         "`commsType nonBlocking;` in OptimisationSwitches.");
        auto [place, isNew] = cellInputs_.try_emplace(name);
        if (isNew) place->second = cellFields_.input(name);
        return place->second;
    }

    // The values on the patch's own faces that `name` stands for. Otherwise the width is 0.
    longship_field onFaces(const word &name, const Part &part) const {
        const auto own = part.flow.views();
        if (own.count(name)) return own.at(name);
        const bool asksForWall = name.starts_with("wall(") && name.ends_with(')');
        const regIOobject *field =
            cellFields_.find(asksForWall ? word(name.substr(5, name.size() - 6), false) : name);
        if (!(asksForWall && field) && !isFaceField(field)) return {};
        return faceViewOf(*field, part.wall.patch().index());
    }

    void gather(const Part &part) {
        const Port &port = *part.wall.port_;
        const labelUList &beside = part.wall.patch().faceCells();
        for (const auto &declared : port.declared()) {
            const longship_field rows = rowsOf(declared, part.start);
            if (part.wall.isAnswer(declared)) {
                forAll(beside, face) valueAt(rows, face, 0) = UNANSWERED;
                continue;
            }
            const word name = port.fieldName(declared);
            Views sources{onFaces(name, part)};
            const bool isOnFaces = sources[0].width;
            if (!isOnFaces) sources = inCells(name, declared, port);
            int64_t width = 0;
            for (const longship_field &source : sources) width += source.width;
            if (width != declared.width)
                port.refuse(std::string("'") + declared.name + "' has width " +
                            std::to_string(declared.width) + ", but the field '" + name + "' has " +
                            std::to_string(width) + " components.");
            int64_t column = 0;
            for (const longship_field &source : sources)
                for (int64_t component = 0; component < source.width; component++, column++)
                    forAll(beside, face) {
                        valueAt(rows, face, column) =
                            valueAt(source, isOnFaces ? face : beside[face], component);
                    }
        }
    }

    Views inCells(const word &name, const longship_declaration &declared, const Port &port) {
        Views sources;
        for (const regIOobject *field : cellFields_.species(name))
            sources.push_back(viewOf("", *field));
        if (!sources.empty()) return sources;
        const regIOobject *field = cellInput(name);
        if (!field || !widthOf(*field))
            port.refuse(std::string("input '") + declared.name + "' needs a field named '" + name +
                        "'. A wall has speed, y, nu, Re, Urel and normal, and its cells have: " +
                        cellFields_.known() + ". Name one, or grad() or wall() of a field, in " +
                        port.settingsName() + ": `fields { " + declared.name + " FIELD; }`.");
        return {viewOf("", *field)};
    }

    // The factor that turns the programme's answer into a friction velocity.
    static scalar unitOf(const Part &part, label face) {
        return part.wall.answerName_ == "uTau" ? 1 : part.flow.nu[face] / part.flow.y[face];
    }

    void setNut(const Part &part) {
        const longship_field answers = rowsOf(answerOf(part), part.start);
        const WallFlow &at = part.flow;
        scalarField nut(part.wall.size()), stock;
        forAll(nut, face) {
            const scalar answer = valueAt(answers, face, 0);
            if (answer == UNANSWERED || at.isStill(face)) {
                if (stock.empty()) stock = part.wall.calcNut();
                nut[face] = stock[face];
            } else if (answer < 0) {
                port_.refuse(std::string("output '") + answers.name + "' is " + name(answer) +
                             " at face " + std::to_string(face) + " of " +
                             part.wall.patch().name() + " on rank " +
                             std::to_string(UPstream::myProcNo()) +
                             ", and cannot be negative. With valid=(0, None), Spalding's law " +
                             "answers such faces.");
            } else {
                const scalar stress = sqr(answer * unitOf(part, face));
                nut[face] = max(stress / at.gradient[face] - at.nu[face], scalar(0));
            }
        }
        part.wall == nut;
    }

    void showOutputs(const Part &part) {
        const Port &port = *part.wall.port_;
        const auto facesOf = [&](const word &name) {
            return faceViewOf(*cellFields_.find(name), part.wall.patch().index());
        };
        for (const auto &declared : port.declared()) {
            if (!declared.is_output || part.wall.isAnswer(declared)) continue;
            const longship_field rows = rowsOf(declared, part.start);
            std::copy_n(static_cast<const scalar *>(rows.data), part.wall.size() * rows.width,
                        static_cast<scalar *>(facesOf(port.fieldName(declared)).data));
        }
        if (!part.wall.statusName_.empty())
            std::copy_n(statuses_.begin() + part.start, part.wall.size(),
                        static_cast<scalar *>(facesOf(part.wall.statusName_).data));
    }

    void record() {
        const Rows declined = declinedRows(statuses_);
        if (declined.empty()) return;
        for (const Part &part : parts_) {
            const longship_field answers = rowsOf(answerOf(part), part.start);
            const scalarField uTau(part.wall.convergedUTau(part.flow));
            forAll(uTau, face) valueAt(answers, face, 0) = uTau[face] / unitOf(part, face);
        }
        const WallNut &first = parts_.front().wall;
        port_.record(
            views([&](const auto &each) { return !each.is_output || first.isAnswer(each); }),
            &declined);
    }

    const fvMesh &mesh_;
    const Port &port_;
    const ModelFields noModelFields_;
    CellFields cellFields_;
    std::map<word, const regIOobject *> cellInputs_; // so that patches share a gradient
    std::vector<Part> parts_;
    label rows_ = 0;
    std::map<std::string, scalarField> values_;
    Statuses statuses_;
};

void WallNut::updateCoeffs() {
    if (updated()) return;
    // Post-processing needs no run: the programme's nut has just been read from its file.
    if (functionObject::postProcess) return fixedValueFvPatchScalarField::updateCoeffs();

    std::vector<WallNut *> walls;
    for (const auto &other : refCast<const volScalarField>(internalField()).boundaryField())
        if (const auto *wall = dynamic_cast<const WallNut *>(&other))
            walls.push_back(&wall->patch() == &patch() ? this : const_cast<WallNut *>(wall));
    // Any of them may name the programmes' files, and the first to be opened attaches.
    for (WallNut *wall : walls) wall->readSettings();
    std::map<std::string, std::vector<WallNut *>> byProgramme;
    for (WallNut *wall : walls) {
        wall->open();
        byProgramme[wall->port_->programme()].push_back(wall);
    }

    const fvMesh &mesh = patch().boundaryMesh().mesh();
    watchTopology(mesh);
    for (const auto &group : byProgramme) WallExchange(mesh, group.second).run();
    for (WallNut *wall : walls) wall->fixedValueFvPatchScalarField::updateCoeffs();
    handleStopRequest(mesh.time());
}

makePatchTypeField(fvPatchScalarField, WallNut);

} // namespace Foam::longship
