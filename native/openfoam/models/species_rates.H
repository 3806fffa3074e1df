// Fills a stock chemistry model's reaction rates: from a programme, and where that gives no answer
// that can be used, from the model's own integrator.
#pragma once

#include "coupling.H"
#include "element_balance.H"
#include "settings.H"
#include "ship.H"

#include "basicChemistryModel.H"

#include <limits>

namespace Foam::longship {

class SpeciesRates {
  public:
    SpeciesRates(const dictionary &properties, basicChemistryModel &stock,
                 const basicThermo &thermo, const basicSpecieMixture &mixture)
        : stock_(stock), thermo_(thermo), mixture_(mixture), species_(mixture.species().size()),
          settings_(properties.optionalSubDict("longshipChemistryCoeffs")),
          coupling_(stock.mesh(), settings_, "longshipChemistry", otherEntries(properties),
                    IOobject::AUTO_WRITE),
          balance_(mixture, setting("correctionRelTol", 0.1), setting("correctionAbsTol", 1e-3)),
          fixedDeltaT_(setting("fixedDeltaT", 0)),
          leastT_(properties.getOrDefault<scalar>("Treact", 0)) {
        refuseUnusedEntries(properties);
        Info << "longshipChemistry: Y is " << joined(mixture.species()).c_str() << ". It conserves "
             << joined(balance_.conserved()).c_str() << '.' << endl;
    }

    // Collective. Returns the integrator's estimate of the next step, as the stock model does.
    scalar update(const scalarField &deltaT) {
        const fvMesh &mesh = stock_.mesh();
        if (formName_.empty()) checkProgramme();
        const Rows reacting = reactingCells();
        checkSteps(deltaT, reacting);
        gatherSpecies();
        // A bypass rule or a fallback need not name the output. What is left as NaN is integrated.
        answers_.setSize(before_.size());
        answers_ = std::numeric_limits<scalar>::quiet_NaN();

        const tmp<volScalarField> rho = thermo_.rho();
        const ModelArray Y(mesh, before_, species_), answers(mesh, answers_, species_),
            steps(mesh, deltaT, 1);
        const ModelFields fields{{"Y", &Y},           {formName_, &answers}, {"deltaT", &steps},
                                 {"T", &thermo_.T()}, {"p", &thermo_.p()},   {"rho", &rho()}};
        Rows declined;
        scalar nextStep = GREAT;
        const auto answerDeclined = [&](const Rows &) {
            declined = acceptAnswers(reacting, rho(), deltaT);
            nextStep = integrate(declined, deltaT);
            writeRates(rho(), deltaT);
            answerWithRates(declined, rho(), deltaT);
        };
        const bool isAll = label(reacting.size()) == mesh.nCells();
        coupling_.exchange(fields, answerDeclined, isAll ? nullptr : &reacting);
        coupling_.record(fields, &declined);
        return nextStep;
    }

  private:
    enum Form { RATES, CHANGES, NEW_VALUES };

    static wordList formNames() {
        return {"RR", "deltaY", "Ynew"};
    }

    static wordList ownEntries() {
        return {"correctionRelTol", "correctionAbsTol", "fixedDeltaT"};
    }

    wordList otherEntries(const dictionary &properties) const {
        wordList entries = ownEntries();
        if (&settings_ == &properties)
            entries.append(wordList{"chemistryType", "chemistry", "initialChemicalTimeStep",
                                    "maxChemicalTimeStep", "Treact", "reduction", "tabulation"});
        return entries;
    }

    scalar setting(const word &name, scalar usual) const {
        const scalar value = settings_.getOrDefault<scalar>(name, usual);
        if (value < 0)
            failOnSetting("`" + name + "` in " + placeOf(settings_) + " must not be negative.");
        return value;
    }

    void refuseUnusedEntries(const dictionary &properties) const {
        const auto refuseMisplaced = [&](const dictionary &place, const wordList &names,
                                         const dictionary &rightPlace) {
            for (const word &name : names)
                if (&place != &rightPlace && place.found(name))
                    failOnSetting("`" + name + "` has no effect in " + placeOf(place) +
                                  ". Move it to " + placeOf(rightPlace) + '.');
        };
        wordList ours{"programme", "programmeFiles", "fields", "status"};
        ours.append(ownEntries());
        refuseMisplaced(properties, ownEntries(), settings_);
        refuseMisplaced(properties.subDict("chemistryType"), ours, settings_);
        refuseMisplaced(settings_, {"Treact", "maxChemicalTimeStep"}, properties);
        for (const char *name : {"reduction", "tabulation"})
            if (properties.subOrEmptyDict(name).getOrDefault("active", false))
                failOnSetting(std::string("`") + name + "` in " + placeOf(properties) +
                              " is for `method TDAC`, and has no effect with longshipChemistry. " +
                              "Remove it, or write `active off;` in it.");
    }

    void checkProgramme() {
        Port &port = coupling_.port();
        port.open();
        for (const auto &declared : port.declared()) {
            const word name = port.fieldName(declared);
            const label form = formNames().find(name);
            if ((form >= 0 || name == "Y") && declared.width != species_)
                port.refuse("'" + std::string(declared.name) + "' has width " +
                            std::to_string(declared.width) + ", but the mechanism has " +
                            std::to_string(species_) + " species: " + joined(mixture_.species()) +
                            '.');
            if (form >= 0 && !declared.is_output)
                port.refuse("'" + name + "' is the answer, and cannot be an input.");
            if (form >= 0 && !formName_.empty())
                port.refuse("it has both '" + formName_ + "' and '" + name + "' as outputs, and " +
                            "only one could be used. Remove the other.");
            if (form >= 0) form_ = Form(form), formName_ = name;
            if (form < 0 && declared.is_output && isSolversField(name))
                port.refuse("longshipChemistry cannot write '" + name + "'. Give RR, deltaY or " +
                            "Ynew for all species: the heat release and the temperature follow " +
                            "from them. Any other output needs a new name.");
        }
        port.requireOutput(formNames());
        if (port.reads("deltaT") && fixedDeltaT_)
            port.refuse("it takes deltaT, so `fixedDeltaT` has no effect. Remove that from " +
                        port.settingsName() + '.');
        if (!port.reads("deltaT") && !fixedDeltaT_ && form_ != RATES)
            port.refuse("'" + formName_ + "' depends on the time step. Give the programme the " +
                        "input deltaT, or name the one step that it is for in " +
                        port.settingsName() + ", as in `fixedDeltaT 1e-6;`.");
    }

    bool isSolversField(const word &name) const {
        return wordList{"Y", "deltaT", "rho", "Qdot"}.found(name) ||
               stock_.mesh().foundObject<regIOobject>(name);
    }

    void checkSteps(const scalarField &deltaT, const Rows &cells) {
        if (!fixedDeltaT_) return;
        for (const int64_t cell : cells)
            if (mag(deltaT[cell] - fixedDeltaT_) > 1e-6 * fixedDeltaT_)
                coupling_.port().refuse(
                    "`fixedDeltaT` is " + name(fixedDeltaT_) + ", but the chemistry's step is " +
                    name(deltaT[cell]) + ". Run with that deltaT and `adjustTimeStep no;`. " +
                    "Local time stepping and EDC need a programme with the input deltaT.");
    }

    Rows reactingCells() const {
        const scalarField &T = thermo_.T();
        Rows cells;
        cells.reserve(T.size());
        forAll(T, cell) {
            if (T[cell] > leastT_) cells.push_back(cell);
        }
        return cells;
    }

    void gatherSpecies() {
        const label cells = stock_.mesh().nCells();
        if (int64_t(cells) * species_ > labelMax)
            coupling_.port().refuse("one rank has too many cells and species. Use more ranks.");
        before_.setSize(cells * species_);
        std::vector<const scalar *> fields;
        for (const volScalarField &Y : mixture_.Y()) fields.push_back(Y.cdata());
        for (label cell = 0; cell < cells; cell++)
            for (label i = 0; i < species_; i++) before_[cell * species_ + i] = fields[i][cell];
    }

    // Turns each answer that can be used into a balanced change, and returns the other cells.
    Rows acceptAnswers(const Rows &reacting, const scalarField &rho, const scalarField &deltaT) {
        Statuses &statuses = coupling_.statuses();
        Rows declined;
        label unbalanced = 0;
        std::vector<double> Y(species_), change(species_);
        for (const int64_t cell : reacting) {
            scalar *answer = &answers_[cell * species_];
            if (!std::isnan(*answer)) {
                const double factor = form_ == RATES ? deltaT[cell] / rho[cell] : 1;
                for (label i = 0; i < species_; i++) {
                    Y[i] = before_[cell * species_ + i];
                    change[i] = form_ == NEW_VALUES ? answer[i] - Y[i] : factor * answer[i];
                }
                if (balance_.correct(Y.data(), change.data(), deltaT[cell])) {
                    std::copy(change.begin(), change.end(), answer);
                    continue;
                }
                unbalanced++;
            }
            statuses[cell] = LONGSHIP_CELL_DECLINED;
            declined.push_back(cell);
        }
        // Bypass rules fill cells that are not active too, but below Treact nothing reacts.
        forAll(rho, cell) {
            if (!(thermo_.T()[cell] > leastT_)) statuses[cell] = LONGSHIP_CELL_SKIPPED;
        }

        Vector<scalar> counts(reacting.size(), declined.size(), unbalanced);
        reduce(counts, sumOp<Vector<scalar>>());
        Info << "longshipChemistry: of " << int64_t(counts[0]) << " reacting cells, "
             << int64_t(counts[1]) << " are integrated, and " << int64_t(counts[2])
             << " of those had an answer that was out of balance" << endl;
        return declined;
    }

    // The stock model has no call for some cells alone, but it skips a step that is SMALL.
    scalar integrate(const Rows &cells, const scalarField &deltaT) {
        if (cells.empty()) return GREAT;
        scalarField steps(deltaT.size(), SMALL);
        for (const int64_t cell : cells) steps[cell] = deltaT[cell];
        return stock_.solve(steps);
    }

    std::vector<scalar *> rates() {
        std::vector<scalar *> fields;
        for (label i = 0; i < species_; i++) fields.push_back(stock_.RR(i).data());
        return fields;
    }

    void writeRates(const scalarField &rho, const scalarField &deltaT) {
        const std::vector<scalar *> RR = rates();
        const Statuses &statuses = coupling_.statuses();
        forAll(rho, cell) {
            if (statuses[cell] == LONGSHIP_CELL_DECLINED) continue;
            const bool reacts = statuses[cell] != LONGSHIP_CELL_SKIPPED;
            const scalar factor = rho[cell] / deltaT[cell];
            for (label i = 0; i < species_; i++)
                RR[i][cell] = reacts ? factor * answers_[cell * species_ + i] : 0;
        }
    }

    // Puts the integrator's results in the programme's own form, to be recorded.
    void answerWithRates(const Rows &cells, const scalarField &rho, const scalarField &deltaT) {
        const std::vector<scalar *> RR = rates();
        for (const int64_t cell : cells) {
            const scalar factor = form_ == RATES ? 1 : deltaT[cell] / rho[cell];
            for (label i = 0; i < species_; i++) {
                const label at = cell * species_ + i;
                answers_[at] = factor * RR[i][cell];
                if (form_ == NEW_VALUES) answers_[at] = max(before_[at] + answers_[at], scalar(0));
            }
        }
    }

    basicChemistryModel &stock_;
    const basicThermo &thermo_;
    const basicSpecieMixture &mixture_;
    const label species_;
    const dictionary &settings_;
    Coupling coupling_;
    ElementBalance balance_;
    const scalar fixedDeltaT_, leastT_;
    Form form_ = RATES;
    word formName_;
    scalarField before_, answers_; // a row for each cell
};

} // namespace Foam::longship
