// `LESModel longshipNut;` takes the eddy viscosity from a programme.
#pragma once

#include "coupling.H"
#include "settings.H"

#include "LESeddyViscosity.H"
#include "functionObject.H"
#include "fvOptions.H"

namespace Foam::LESModels {

template <class Flow> class longshipNut : public LESeddyViscosity<Flow> {
  public:
    TypeName("longshipNut");

    longshipNut(const typename Flow::alphaField &alpha, const typename Flow::rhoField &rho,
                const volVectorField &U, const surfaceScalarField &alphaRhoPhi,
                const surfaceScalarField &phi, const typename Flow::transportModel &transport,
                const word &propertiesName)
        : LESeddyViscosity<Flow>(typeName, alpha, rho, U, alphaRhoPhi, phi, transport,
                                 propertiesName),
          coupling_(this->mesh_, this->coeffDict_, typeName,
                    longship::turbulenceEntries({"Ck", "Ce"}), IOobject::AUTO_WRITE) {
        this->printCoeffs(typeName);
    }

    // For wall functions and post-processing: the k for which nut = Ck delta sqrt(k).
    tmp<volScalarField> k() const override {
        const scalar Ck = this->coeffDict_.template getOrDefault<scalar>("Ck", 0.094);
        auto energy = volScalarField::New(IOobject::groupName("k", this->alphaRhoPhi_.group()),
                                          this->mesh_, dimensionedScalar(sqr(dimVelocity), Zero),
                                          "extrapolatedCalculated");
        energy.ref().primitiveFieldRef() =
            sqr(this->nut_.primitiveField() / (Ck * this->delta().primitiveField()));
        energy.ref().correctBoundaryConditions();
        return energy;
    }

    // Post-processing needs no run: the programme's nut has just been read from its file.
    void validate() override {
        if (functionObject::postProcess)
            Flow::correctNut();
        else
            correctNut();
    }

    void correct() override {
        if (!this->turbulence_) return;
        LESeddyViscosity<Flow>::correct();
        correctNut();
    }

  protected:
    void correctNut() override {
        const longship::ModelFields modelFields{
            {"U", &this->U_}, {"delta", &this->delta()}, {"nut", &this->nut_}};
        coupling_.prepare(modelFields);
        coupling_.port().requireOutput({"nut"});
        coupling_.exchange(modelFields);
        // As in the stock models, whose nut vanishes there with delta.
        for (auto &patch : this->nut_.boundaryFieldRef())
            if (patch.type() == "calculated") patch == scalar(0);
        fv::options::New(this->mesh_).correct(this->nut_);
        Flow::correctNut();
    }

  private:
    longship::Coupling coupling_;
};

} // namespace Foam::LESModels
