// `chemistryType { method longshipChemistry; }` takes the reaction rates from a programme.
//
// It is a chemistry model and not a combustion model, so laminar, PaSR and EDC all use it as they
// are. It holds the stock model, which keeps the rates, gives the heat release and integrates the
// declined cells. That is reached only through virtual calls, so one class serves every thermo
// type.
#include "species_rates.H"

#include "BasicChemistryModel.H"
#include "psiReactionThermo.H"
#include "rhoReactionThermo.H"

namespace Foam::longship {

// OpenFOAM lists its models as "SOLVER<METHOD<THERMO>>".
static const std::string STOCK_METHOD = "<standard<", OUR_METHOD = "<longshipChemistry<";

template <class Thermo> class Chemistry : public BasicChemistryModel<Thermo> {
    using Model = BasicChemistryModel<Thermo>;
    using Cells = volScalarField::Internal;

  public:
    explicit Chemistry(Thermo &thermo)
        : Model(thermo), stock_(newStockModel(thermo)),
          rates_(*this, *stock_, thermo, thermo.composition()) {}

    // Lists this method beside each stock model.
    static bool addToTable() {
        auto &table = *Model::thermoConstructorTablePtr_;
        for (word name : table.toc())
            if (const size_t at = name.find(STOCK_METHOD); at != std::string::npos) {
                name.std::string::replace(at, STOCK_METHOD.size(), OUR_METHOD);
                table.insert(name, [](Thermo &thermo) -> autoPtr<Model> {
                    return autoPtr<Model>(new Chemistry(thermo));
                });
            }
        return true;
    }

    scalar solve(const scalar deltaT) override {
        // As in the stock model, the next step may be at most twice this one.
        return min(solve(scalarField(this->mesh().nCells(), deltaT)), 2 * deltaT);
    }

    scalar solve(const scalarField &deltaT) override {
        return this->chemistry() ? rates_.update(deltaT) : stock_->solve(deltaT);
    }

    void calculate() override {
        if (this->chemistry())
            failOnSetting("longshipChemistry gives the change over a step, and the combustion "
                          "model asked for instantaneous rates. Remove `integrateReactionRate "
                          "false;` from constant/combustionProperties.");
    }

    label nSpecie() const override {
        return stock_->nSpecie();
    }

    label nReaction() const override {
        return stock_->nReaction();
    }

    const Cells &RR(const label specie) const override {
        return stock_->RR(specie);
    }

    Cells &RR(const label specie) override {
        return stock_->RR(specie);
    }

    tmp<Cells> calculateRR(const label reaction, const label specie) const override {
        return stock_->calculateRR(reaction, specie);
    }

    tmp<volScalarField> tc() const override {
        return stock_->tc();
    }

    tmp<volScalarField> Qdot() const override {
        return stock_->Qdot();
    }

  private:
    autoPtr<Model> newStockModel(Thermo &thermo) {
        // The stock model takes these two names, so that a change of the mesh maps its steps.
        this->checkOut();
        this->deltaTChem_.checkOut();
        const dictionary &type = this->subDict("chemistryType");
        const word solver = type.getCompat<word>("solver", {{"chemistrySolver", -1712}});
        const word name(solver + STOCK_METHOD + Thermo::typeName + ',' + thermo.thermoName() +
                        ">>");
        return (*Model::thermoConstructorTablePtr_)[name](thermo);
    }

    autoPtr<Model> stock_;
    SpeciesRates rates_;
};

[[maybe_unused]] static const bool isListed =
    Chemistry<psiReactionThermo>::addToTable() && Chemistry<rhoReactionThermo>::addToTable();

} // namespace Foam::longship
