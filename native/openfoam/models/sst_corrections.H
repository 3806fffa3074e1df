// What a programme adds to the k-omega SST model. With a for the anisotropy, per unit mass:
//
//     R = 2/3 k I - nut dev(2 S) + a                 P = limited(-dev(R) : grad U)
//     Dk/Dt = P + kSource + ...                      Domega/Dt = beta gamma P / nut + ...
//
// A term that is negative in a cell is taken implicitly there, so it cannot make k or omega
// negative. A null `rho` stands for 1.
#pragma once

#include "coupling.H"

#include "fvMatrices.H"

namespace Foam::longship {

class SstCorrections {
  public:
    using Cells = volScalarField::Internal;

    struct Model {
        const volVectorField &U;
        const volScalarField &k, &omega, &nut, &y;
        const volScalarField *rho;
    };

    // Reads the outputs that were written for this time. The programme is first needed in the first
    // step, so utilities need no run, and its inputs may come from function objects.
    SstCorrections(const Model &model, const dictionary &RAS, const dictionary &settings);

    // Calls the programme, at the start of a solve for omega and k.
    void update(const volTensorField &gradU);

    tmp<volSymmTensorField> withAnisotropy(tmp<volSymmTensorField> stress,
                                           const volScalarField *rho) const;
    tmp<fvVectorMatrix> withAnisotropy(tmp<fvVectorMatrix> divergence, const volScalarField *rho);

    // These take the stock model's terms, in the order of a solve.
    void addProductionByNut(const volTensorField &gradU, Cells &productionByNut) const;
    void scaleOmegaProduction(Cells &productionByNut);
    tmp<fvScalarMatrix> omegaSource(const Cells &gamma, const surfaceScalarField &phi) const;
    void keepGains(Cells &production) const;
    tmp<fvScalarMatrix> kSource(const Cells &production) const;

  private:
    void prepare();
    void checkOutputs();
    void callProgramme(const volTensorField &gradU);
    template <class Tensor> void exchange(ModelFields fields);
    void checkMomentumIsCorrected();
    tmp<fvScalarMatrix> noSource(const volScalarField &field) const;
    tmp<scalarField> masses() const;

    const Model model_;
    const fvMesh &mesh_;
    const dictionary &RAS_;
    Coupling coupling_;
    volScalarField beta_, kSource_;
    volSymmTensorField anisotropy_;
    scalarField omegaLosses_;
    // Until the programme is known, `hasAnisotropy_` says whether a file had it.
    bool hasBeta_ = false, hasKSource_ = false, hasAnisotropy_ = false;
    bool isAnisotropyKnown_ = false, isAnisotropyFull_ = false;
    bool isPrepared_ = false, isInMomentum_ = false;
    label firstSolve_ = labelMax; // its time index
};

} // namespace Foam::longship
