#include "sst_corrections.H"

#include "settings.H"

#include "StringStream.H"
#include "divScheme.H"
#include "fvcDiv.H"
#include "fvcGrad.H"
#include "fvcMeshPhi.H"
#include "wallFvPatch.H"

namespace Foam::longship {

template <class Type> using Whole = GeometricField<Type, fvPatchField, volMesh>;

static const word USER = "longshipSST";

static wordList entriesOfSst() {
    return turbulenceEntries({"alphaK1", "alphaK2", "alphaOmega1", "alphaOmega2", "gamma1",
                              "gamma2", "beta1", "beta2", "betaStar", "a1", "b1", "c1", "F3",
                              "decayControl", "kInf", "omegaInf"});
}

// Turbulent stress vanishes at a wall. So the wall's stress is still nuEff times the shear, which
// is all that wall functions and the `forces` function object know of.
template <class Type>
static Whole<Type> outputField(const word &name, const volScalarField &k, const dimensionSet &units,
                               const Type &neutral) {
    const fvMesh &mesh = k.mesh();
    wordList types;
    for (const fvPatch &patch : mesh.boundary())
        types.append(isA<wallFvPatch>(patch) ? "fixedValue" : "extrapolatedCalculated");
    const IOobject object(IOobject::groupName(name, k.group()), mesh.time().timeName(), mesh);
    return Whole<Type>(object, mesh, dimensioned<Type>(name, units, neutral), types);
}

// Only the cells: the patches are the model's business.
template <class Type> static bool readCells(Whole<Type> &field) {
    IOobject file(field.name(), field.instance(), field.db(), IOobject::MUST_READ,
                  IOobject::NO_WRITE, false);
    if (!file.typeHeaderOk<Whole<Type>>(true, false, false)) return false;
    field.primitiveFieldRef() = Whole<Type>(file, field.mesh()).primitiveField();
    return true;
}

// The trace is exactly zero, so doing this again on a restart changes no bit.
static symmTensor traceless(const symmTensor &given) {
    symmTensor deviator = dev(given);
    deviator.zz() = -(deviator.xx() + deviator.yy());
    return deviator;
}

static symmTensor traceless(const tensor &given) {
    return traceless(symm(given));
}

SstCorrections::SstCorrections(const Model &model, const dictionary &RAS,
                               const dictionary &settings)
    : model_(model), mesh_(model.k.mesh()), RAS_(RAS),
      coupling_(mesh_, settings, USER, entriesOfSst(), IOobject::AUTO_WRITE),
      beta_(outputField<scalar>("beta", model.k, dimless, 1)),
      kSource_(outputField<scalar>("kSource", model.k, model.k.dimensions() / dimTime, Zero)),
      anisotropy_(outputField<symmTensor>("anisotropy", model.k, model.k.dimensions(), Zero)) {
    if (RAS.isDict("kOmegaSSTCoeffs") && !RAS.isDict(USER + "Coeffs"))
        failOnSetting("`kOmegaSSTCoeffs` in " + placeOf(RAS) + " has no effect on " + USER +
                      ". Rename it `" + USER + "Coeffs`.");
    for (volScalarField *field : {&beta_, &kSource_})
        if (readCells(*field)) field->correctBoundaryConditions();
    hasAnisotropy_ = isAnisotropyKnown_ = readCells(anisotropy_);
    for (symmTensor &cell : anisotropy_.primitiveFieldRef()) cell = traceless(cell);
    if (hasAnisotropy_) anisotropy_.correctBoundaryConditions();
}

void SstCorrections::prepare() {
    if (isPrepared_) return;
    isPrepared_ = true;
    Port &port = coupling_.port();
    port.open();
    checkOutputs();
    const auto writeIfOutput = [&](regIOobject &field, const word &name) {
        if (port.writes(name)) field.writeOpt() = IOobject::AUTO_WRITE;
        return port.writes(name);
    };
    hasBeta_ = writeIfOutput(beta_, "beta");
    hasKSource_ = writeIfOutput(kSource_, "kSource");
    hasAnisotropy_ = writeIfOutput(anisotropy_, "anisotropy");
    for (const auto &declared : port.declared())
        if (port.fieldName(declared) == "anisotropy") isAnisotropyFull_ = declared.width == 9;
    if (!hasAnisotropy_ && !RAS_.getOrDefault("turbulence", true))
        port.refuse("beta and kSource have no effect while `turbulence` is off in " +
                    placeOf(RAS_) + ". Switch it on, or use kOmegaSST.");
}

static std::string lettersOf(const std::string &name) {
    std::string letters;
    for (const unsigned char each : name)
        if (isalnum(each)) letters += tolower(each);
    return letters;
}

void SstCorrections::checkOutputs() {
    const Port &port = coupling_.port();
    const wordList outputs{"beta", "kSource", "anisotropy"};
    const wordList models{"U", "gradU", "grad(U)", "k", "omega", "nut", "y", "R"};
    for (const auto &declared : port.declared()) {
        if (!declared.is_output) continue;
        const word name = port.fieldName(declared);
        if (models.found(name))
            port.refuse(USER + " works out '" + name + "' itself, so it cannot be an output. " +
                        "Change it through " + joined(outputs, " or ") + ".");
        for (const word &meant : outputs)
            if (name != meant && lettersOf(name) == lettersOf(meant))
                port.refuse("the output '" + name + "' would have no effect. Name it " + meant +
                            ", or write `fields { " + declared.name + " " + meant + "; }` in " +
                            port.settingsName() + ".");
    }
    port.requireOutput(outputs);
}

void SstCorrections::update(const volTensorField &gradU) {
    prepare();
    checkMomentumIsCorrected();
    callProgramme(gradU);
}

// rhoCentralFoam, for one, builds its own stress from muEff. A solver may correct its turbulence
// before its momentum, so this waits for a whole step.
void SstCorrections::checkMomentumIsCorrected() {
    firstSolve_ = min(firstSolve_, mesh_.time().timeIndex());
    if (hasAnisotropy_ && !isInMomentum_ && mesh_.time().timeIndex() > firstSolve_)
        coupling_.port().refuse(
            "this solver does not take its stress from the turbulence model, so the output "
            "'anisotropy' would not reach its momentum. Use beta and kSource, or another solver, "
            "such as rhoPimpleFoam.");
}

void SstCorrections::callProgramme(const volTensorField &gradU) {
    const ModelFields fields{
        {"U", &model_.U},         {"gradU", &gradU},    {"grad(U)", &gradU},
        {"k", &model_.k},         {"nut", &model_.nut}, {"y", &model_.y},
        {"omega", &model_.omega}, {"beta", &beta_},     {"kSource", &kSource_}};
    if (isAnisotropyFull_)
        exchange<tensor>(fields);
    else
        exchange<symmTensor>(fields);
}

template <class Tensor> void SstCorrections::exchange(ModelFields fields) {
    // An output that a bypass rule leaves out is then neutral, and not that of some earlier step.
    const Port &port = coupling_.port();
    if (hasBeta_ && !port.reads("beta")) beta_.primitiveFieldRef() = 1;
    if (hasKSource_ && !port.reads("kSource")) kSource_.primitiveFieldRef() = 0;

    const bool isRead = port.reads("anisotropy");
    const IOobject unregistered("anisotropy", mesh_.time().timeName(), mesh_, IOobject::NO_READ,
                                IOobject::NO_WRITE, false);
    autoPtr<DimensionedField<Tensor, volMesh>> given;
    if (hasAnisotropy_ || isRead) {
        given.reset(new DimensionedField<Tensor, volMesh>(unregistered, mesh_, dimless, false));
        for (label cell = 0; cell < given->size(); cell++)
            (*given)[cell] = isRead ? Tensor(anisotropy_[cell]) : Tensor(Zero);
        fields["anisotropy"] = given.get();
    }

    coupling_.exchange(fields, [&](const Rows &declined) {
        for (const label cell : declined) {
            if (hasBeta_) beta_[cell] = 1;
            if (hasKSource_) kSource_[cell] = 0;
            if (hasAnisotropy_) (*given)[cell] = Zero;
        }
    });
    if (!hasAnisotropy_) return;
    symmTensorField &cells = anisotropy_.primitiveFieldRef();
    for (label cell = 0; cell < cells.size(); cell++) cells[cell] = traceless((*given)[cell]);
    anisotropy_.correctBoundaryConditions();
    isAnisotropyKnown_ = true;
}

tmp<volSymmTensorField> SstCorrections::withAnisotropy(tmp<volSymmTensorField> stress,
                                                       const volScalarField *rho) const {
    if (!hasAnisotropy_) return stress;
    // `==` also sets the patches that R inherits as fixedValue from k.
    stress.ref() == stress() + (rho ? *rho * anisotropy_ : tmp<volSymmTensorField>(anisotropy_));
    return stress;
}

tmp<fvVectorMatrix> SstCorrections::withAnisotropy(tmp<fvVectorMatrix> divergence,
                                                   const volScalarField *rho) {
    prepare();
    isInMomentum_ = true;
    if (!hasAnisotropy_) return divergence;
    // A restart goes on with the one that was written, as an unbroken run would.
    if (!isAnisotropyKnown_) callProgramme(fvc::grad(model_.U));
    // A stress has no upwind side, so the case's fvSchemes need no entry for it.
    IStringStream name("Gauss linear");
    auto scheme = fv::divScheme<symmTensor>::New(mesh_, name);
    divergence.ref() +=
        rho ? scheme.ref().fvcDiv(*rho * anisotropy_) : scheme.ref().fvcDiv(anisotropy_);
    return divergence;
}

void SstCorrections::addProductionByNut(const volTensorField &gradU, Cells &productionByNut) const {
    if (!hasAnisotropy_) return;
    for (label cell = 0; cell < productionByNut.size(); cell++) {
        const scalar nut = model_.nut[cell];
        if (nut > ROOTVSMALL) productionByNut[cell] -= (anisotropy_[cell] && gradU[cell]) / nut;
    }
}

void SstCorrections::scaleOmegaProduction(Cells &productionByNut) {
    if (!hasBeta_ && !hasAnisotropy_) return;
    omegaLosses_.resize(productionByNut.size());
    for (label cell = 0; cell < productionByNut.size(); cell++) {
        const scalar scaled = productionByNut[cell] * (hasBeta_ ? beta_[cell] : 1);
        productionByNut[cell] = max(scaled, scalar(0));
        omegaLosses_[cell] = min(scaled, scalar(0));
    }
}

tmp<scalarField> SstCorrections::masses() const {
    const scalarField &volumes = mesh_.V();
    return model_.rho ? volumes * model_.rho->primitiveField() : tmp<scalarField>(volumes);
}

tmp<fvScalarMatrix> SstCorrections::noSource(const volScalarField &field) const {
    const dimensionSet mass = model_.rho ? dimVolume * model_.rho->dimensions() : dimVolume;
    return tmp<fvScalarMatrix>::New(field, mass * field.dimensions() / dimTime);
}

tmp<fvScalarMatrix> SstCorrections::omegaSource(const Cells &gamma,
                                                const surfaceScalarField &phi) const {
    const volScalarField &omega = model_.omega;
    tmp<fvScalarMatrix> matrix = noSource(omega);
    if (!hasBeta_ && !hasAnisotropy_) return matrix;
    scalarField &diagonal = matrix.ref().diag(), &source = matrix.ref().source();
    const scalarField weights(masses() * gamma.field());
    diagonal += weights * omegaLosses_ / omega.primitiveField();
    if (!hasBeta_) return matrix;

    // Compression produces omega too, at -2/3 gamma omega div U. The stock model has that term
    // once, so this is the change in its implicit and explicit parts.
    const tmp<volScalarField> expansion = fvc::div(fvc::absolute(phi, model_.U));
    for (label cell = 0; cell < omega.size(); cell++) {
        const scalar stock = -2.0 / 3.0 * weights[cell] * expansion()[cell];
        const scalar scaled = beta_[cell] * stock;
        diagonal[cell] += min(scaled, scalar(0)) - min(stock, scalar(0));
        source[cell] -= (max(scaled, scalar(0)) - max(stock, scalar(0))) * omega[cell];
    }
    return matrix;
}

void SstCorrections::keepGains(Cells &production) const {
    if (!hasAnisotropy_) return;
    for (scalar &cell : production) cell = max(cell, scalar(0));
}

tmp<fvScalarMatrix> SstCorrections::kSource(const Cells &production) const {
    const volScalarField &k = model_.k;
    tmp<fvScalarMatrix> matrix = noSource(k);
    if (!hasKSource_ && !hasAnisotropy_) return matrix;
    scalarField &diagonal = matrix.ref().diag(), &source = matrix.ref().source();
    const scalarField mass(masses());
    for (label cell = 0; cell < k.size(); cell++) {
        const scalar given = hasKSource_ ? kSource_[cell] : 0;
        const scalar losses = min(given, scalar(0)) + min(production[cell], scalar(0));
        diagonal[cell] = mass[cell] * losses / max(k[cell], ROOTVSMALL);
        source[cell] = -mass[cell] * max(given, scalar(0));
    }
    return matrix;
}

} // namespace Foam::longship
