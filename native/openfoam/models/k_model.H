// `LESModel longshipKEqn;` solves for the subgrid energy with OpenFOAM's schemes and solvers:
//
//     Dk/Dt = div((nu + nut) grad k) + production - 2/3 k div U - Ce k^1.5 / delta
//     nut = Ck delta sqrt(k)
//
// A programme gives Ck, Ce or both for each cell, once before each solve.
#pragma once

#include "coupling.H"
#include "settings.H"
#include "ship.H"

#include "bound.H"
#include "clockTime.H"
#include "functionObject.H"
#include "kEqn.H"

namespace Foam::LESModels {

template <class Flow> class longshipKEqn : public kEqn<Flow> {
  public:
    TypeName("longshipKEqn");

    longshipKEqn(const typename Flow::alphaField &alpha, const typename Flow::rhoField &rho,
                 const volVectorField &U, const surfaceScalarField &alphaRhoPhi,
                 const surfaceScalarField &phi, const typename Flow::transportModel &transport,
                 const word &propertiesName)
        : kEqn<Flow>(alpha, rho, U, alphaRhoPhi, phi, transport, propertiesName, typeName),
          coupling_(this->mesh_, this->coeffDict_, typeName,
                    longship::turbulenceEntries({"Ck", "Ce"}), IOobject::AUTO_WRITE),
          cellCk_(uniform("Ck", this->Ck_)), cellCe_(uniform("Ce", this->Ce_)) {
        this->printCoeffs(typeName);
    }

    bool read() override {
        if (!kEqn<Flow>::read()) return false;
        cellCk_ == this->Ck_;
        cellCe_ == this->Ce_;
        return true;
    }

    tmp<volScalarField> epsilon() const override {
        return volScalarField::New(IOobject::groupName("epsilon", this->alphaRhoPhi_.group()),
                                   decayRate() * this->k_);
    }

    // Post-processing needs no run: the programme's nut has just been read from its file.
    void validate() override {
        if (functionObject::postProcess) return Flow::correctNut();
        callProgramme(fvc::grad(this->U_));
        correctNut();
    }

    void correct() override {
        if (!this->turbulence_) return;
        LESeddyViscosity<Flow>::correct();
        volScalarField &k = this->k_;
        fv::options &options = fv::options::New(this->mesh_);
        longship_transport_step step{};
        step.cells = k.size();
        const clockTime clock;

        const tmp<volTensorField> gradU = fvc::grad(this->U_);
        callProgramme(gradU());
        // Registered under this name, for boundary conditions that look it up.
        const volScalarField production(this->GName(),
                                        this->nut_ * (gradU() && dev(twoSymm(gradU()))));
        step.pre_solve_seconds = clock.timeIncrement();

        fvScalarMatrix equation(transport() ==
                                sources(production) + options(this->alpha_, this->rho_, k));
        equation.relax();
        options.constrain(equation);
        step.assembly_seconds = clock.timeIncrement();

        step.iterations = equation.solve().nIterations();
        step.solve_seconds = clock.timeIncrement();

        options.correct(k);
        for (const scalar value : k.primitiveField())
            step.bounded_cells += value < this->kMin_.value();
        bound(k, this->kMin_);
        step.post_solve_seconds = clock.timeIncrement();

        correctNut();
        step.commit_seconds = clock.timeIncrement();
        longship::check(longship_record_transport(
            longship::ship(), coupling_.port().programme().c_str(), k.name().c_str(), &step));
    }

  protected:
    void correctNut() override {
        this->nut_ = cellCk_ * sqrt(this->k_) * this->delta();
        this->nut_.correctBoundaryConditions();
        fv::options::New(this->mesh_).correct(this->nut_);
        Flow::correctNut();
    }

  private:
    // Registered, so that it follows the mesh and function objects can write it.
    volScalarField uniform(const word &name, const dimensionedScalar &value) const {
        return volScalarField(IOobject(IOobject::groupName(name, this->alphaRhoPhi_.group()),
                                       this->runTime_.timeName(), this->mesh_),
                              this->mesh_, value, "extrapolatedCalculated");
    }

    void callProgramme(const volTensorField &gradU) {
        const longship::ModelFields modelFields{
            {"U", &this->U_}, {"gradU", &gradU},    {"grad(U)", &gradU}, {"delta", &this->delta()},
            {"k", &this->k_}, {"nut", &this->nut_}, {"Ck", &cellCk_},    {"Ce", &cellCe_}};
        coupling_.prepare(modelFields);
        coupling_.port().requireOutput({"Ck", "Ce"});
        coupling_.exchange(modelFields, [&](const longship::Rows &declined) {
            for (const label cell : declined)
                cellCk_[cell] = this->Ck_.value(), cellCe_[cell] = this->Ce_.value();
        });
    }

    tmp<volScalarField> decayRate() const {
        return cellCe_ * sqrt(this->k_) / this->delta();
    }

    tmp<fvScalarMatrix> transport() const {
        const volScalarField &k = this->k_;
        return fvm::ddt(this->alpha_, this->rho_, k) + fvm::div(this->alphaRhoPhi_, k) -
               fvm::laplacian(this->alpha_ * this->rho_ * this->DkEff(), k);
    }

    tmp<fvScalarMatrix> sources(const volScalarField &production) const {
        const auto byMass = [&](const volScalarField &rate) {
            return volScalarField(this->alpha_ * this->rho_ * rate);
        };
        const volScalarField expansion(fvc::div(fvc::absolute(this->phi(), this->U_)));
        return byMass(production) - fvm::SuSp(byMass(2.0 / 3.0 * expansion), this->k_) -
               fvm::Sp(byMass(decayRate()), this->k_);
    }

    longship::Coupling coupling_;
    volScalarField cellCk_, cellCe_;
};

} // namespace Foam::LESModels
