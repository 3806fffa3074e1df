// `RASModel longshipSST;` is the stock kOmegaSST, with a programme's corrections added through the
// functions that it leaves to derived models. The equations are in sst_corrections.H.
#include "sst_corrections.H"

#include "addToRunTimeSelectionTable.H"
#include "fvOptions.H"
#include "turbulentFluidThermoModel.H"
#include "turbulentTransportModel.H"

#include "kOmegaSST.H"

namespace Foam {

using Incompressible = incompressible::turbulenceModel;
using Compressible = EddyDiffusivity<compressible::turbulenceModel>;

// OpenFOAM's libraries have these, which are slow to compile.
#define STOCK_INSTANCES(Flow)                                                                      \
    extern template void kOmegaSSTBase<eddyViscosity<RASModel<Flow>>>::correct();                  \
    extern template tmp<volScalarField> kOmegaSSTBase<eddyViscosity<RASModel<Flow>>>::F1(          \
        const volScalarField &) const;                                                             \
    extern template tmp<fvVectorMatrix> linearViscousStress<RASModel<Flow>>::divDevRhoReff(        \
        volVectorField &) const;                                                                   \
    extern template tmp<fvVectorMatrix> linearViscousStress<RASModel<Flow>>::divDevRhoReff(        \
        const volScalarField &, volVectorField &) const

STOCK_INSTANCES(Incompressible);
STOCK_INSTANCES(Compressible);

namespace RASModels {

template <class Flow> class longshipSST : public kOmegaSST<Flow> {
    using Stock = kOmegaSST<Flow>;
    using Cells = volScalarField::Internal;

  public:
    TypeName("longshipSST");

    longshipSST(const typename Flow::alphaField &alpha, const typename Flow::rhoField &rho,
                const volVectorField &U, const surfaceScalarField &alphaRhoPhi,
                const surfaceScalarField &phi, const typename Flow::transportModel &transport,
                const word &propertiesName)
        : Stock(alpha, rho, U, alphaRhoPhi, phi, transport, propertiesName, typeName),
          corrections_({U, this->k_, this->omega_, this->nut_, this->y_, density(rho)},
                       this->RASDict_, this->coeffDict_) {
        this->printCoeffs(typeName);
    }

    tmp<volSymmTensorField> R() const override {
        return corrections_.withAnisotropy(Stock::R(), nullptr);
    }

    tmp<fvVectorMatrix> divDevRhoReff(volVectorField &U) const override {
        return corrections_.withAnisotropy(Stock::divDevRhoReff(U), density(this->rho_));
    }

    tmp<fvVectorMatrix> divDevRhoReff(const volScalarField &rho, volVectorField &U) const override {
        return corrections_.withAnisotropy(Stock::divDevRhoReff(rho, U), &rho);
    }

#if OPENFOAM >= 2312
    // The overload with no argument calls this one.
    using Stock::devRhoReff;
    tmp<volSymmTensorField> devRhoReff(const volVectorField &U) const override {
        return corrections_.withAnisotropy(Stock::devRhoReff(U), density(this->rho_));
    }

  protected:
    // The stock model calls this first in each solve, with the gradient that it has just computed.
    tmp<Cells> GbyNu0(const volTensorField &gradU, const volScalarField &S2) const override {
        corrections_.update(gradU);
        tmp<Cells> production = Stock::GbyNu0(gradU, S2);
        corrections_.addProductionByNut(gradU, production.ref());
        return production;
    }

    tmp<Cells> GbyNu(const Cells &unlimited, const Cells &F2, const Cells &S2) const override {
        tmp<Cells> production = Stock::GbyNu(unlimited, F2, S2);
        corrections_.scaleOmegaProduction(production.ref());
        return production;
    }
#else
    tmp<volSymmTensorField> devRhoReff() const override {
        return corrections_.withAnisotropy(Stock::devRhoReff(), density(this->rho_));
    }

    // Older releases do not share their gradient, so the productions are worked out beforehand.
    void correct() override {
        if (!this->turbulence_) return;
        const volTensorField gradU("longshipSST:gradU", fvc::grad(this->U_));
        corrections_.update(gradU);
        byNut_ = gradU() && dev(twoSymm(gradU()));
        corrections_.addProductionByNut(gradU, byNut_.ref());
        ofOmega_ = Stock::GbyNu(byNut_(), this->F23()()(), 2 * magSqr(symm(gradU())));
        corrections_.scaleOmegaProduction(ofOmega_.ref());
        Stock::correct();
        byNut_.clear(), ofOmega_.clear();
    }

  protected:
    tmp<Cells> GbyNu(const Cells &linear, const Cells &, const Cells &) const override {
        Cells &G = this->mesh_.template lookupObjectRef<Cells>(this->GName());
        // Wall functions have by now replaced it in their cells, which stay as they are.
        for (label cell = 0; cell < G.size(); cell++)
            if (G[cell] == this->nut_[cell] * linear[cell])
                G[cell] = this->nut_[cell] * byNut_()[cell];
        return ofOmega_();
    }

    tmp<Cells> byNut_, ofOmega_;
#endif

    // The one source of omega that is given gamma.
    tmp<fvScalarMatrix> Qsas(const Cells &, const Cells &gamma, const Cells &) const override {
        return corrections_.omegaSource(gamma, this->phi());
    }

    tmp<Cells> Pk(const Cells &G) const override {
        tmp<Cells> production = Stock::Pk(G);
        corrections_.keepGains(production.ref());
        return production;
    }

    // G is registered during a solve, so that wall functions can replace it.
    tmp<fvScalarMatrix> kSource() const override {
        return corrections_.kSource(this->mesh_.template lookupObject<Cells>(this->GName()));
    }

  private:
    static const volScalarField *density(const volScalarField &rho) {
        return &rho;
    }

    static const volScalarField *density(const geometricOneField &) {
        return nullptr;
    }

    mutable longship::SstCorrections corrections_;
};

#define REGISTER_SST(Flow)                                                                         \
    defineTemplateTypeNameAndDebugWithName(longshipSST<Flow>, "longshipSST", 0);                   \
    static RASModel<Flow>::adddictionaryConstructorToTable<longshipSST<Flow>> longshipSST##Flow

REGISTER_SST(Incompressible);
REGISTER_SST(Compressible);

} // namespace RASModels
} // namespace Foam

#include "sst_corrections.C"
