#include "recomputed.H"

#include "compat.H"
#include "fields.H"
#include "ship.H"

#include "Hasher.H"
#include "basicMultiComponentMixture.H"
#include "basicThermo.H"
#include "functionObject.H"

#include <algorithm>

namespace Foam::longship {

// A field that is replaced is so in every step, so only the first few are looked at.
enum { STEPS_WATCHED = 3 };

static const basicThermo *thermoOf(const regIOobject &field) {
    return field.db().cfindObject<basicThermo>(
        IOobject::groupName(basicThermo::dictName, field.group()));
}

// Null unless the field is a temperature that the solver takes from an energy.
static volScalarField *energyBehind(const regIOobject &field) {
    const basicThermo *thermo = thermoOf(field);
    if (!thermo || &field != static_cast<const regIOobject *>(&thermo->T())) return nullptr;
    for (const char *name : {"h", "e", "ha", "ea"})
        if (auto *energy = field.db().getObjectPtr<volScalarField>(thermo->phasePropertyName(name)))
            if (energy->dimensions() == dimEnergy / dimMass) return energy;
    return nullptr;
}

static tmp<scalarField> energyAt(const regIOobject &temperature) {
    const basicThermo &thermo = *thermoOf(temperature);
    return thermo.he(thermo.p().primitiveField(), thermo.T().primitiveField(),
                     identity(thermo.T().size()));
}

static unsigned checksumOf(const regIOobject &field) {
    const longship_field view = viewOf("", field);
    return Hasher(view.data, view.cells * view.cell_stride);
}

// Empty if the field may be written.
std::string RecomputedFields::remedyFor(const word &name, const Outputs &outputs) const {
    const auto has = [&](const char *other) { return mesh_.foundObject<regIOobject>(other); };
    const auto settings = [&](const char *file) { return mesh_.cfindObject<IOdictionary>(file); };
    const auto isWritten = [&](const regIOobject &field) {
        return std::count(outputs.begin(), outputs.end(), &field) > 0;
    };
    const std::string useChemistry =
        "Give the rates with `method longshipChemistry;` in chemistryProperties' chemistryType";

    const IOdictionary *combustion = settings("combustionProperties");
    if (name == "Qdot" && combustion)
        return useChemistry + ", or write a field of your own for an fvOptions source to read.";
    if (const IOdictionary *chemistry = settings("chemistryProperties"))
        if (name.starts_with("RR.") && (chemistry->get<bool>("chemistry") ||
                                        (combustion && !combustion->getOrDefault("active", true))))
            return useChemistry + '.';

    const auto *thermo = mesh_.cfindObject<basicThermo>(basicThermo::dictName);
    if (has("rhoU") && has("rhoE")) // a density-based solver
        return wordList{"U", "T", "e", "p"}.found(name) ? "Write rho, rhoU or rhoE instead." : "";
    if (name == "p" && has("p_rgh")) return "Write U or T instead.";
    if ((name == "rho" || name == "thermo:rho" || name == "thermo:psi") && thermo)
        return "Write T instead.";
    if (name == "rhok" && has("T")) return "Write T instead.";

    const auto *mixture = dynamic_cast<const basicMultiComponentMixture *>(thermo);
    if (mixture && name == thermo->getOrDefault<word>("inertSpecie", word::null)) {
        int written = 0;
        for (const volScalarField &fraction : mixture->Y()) written += isWritten(fraction);
        if (written == 1) return "It is one minus the other species, so write those instead.";
    }
    if (const IOdictionary *transport = settings("transportProperties"))
        if (transport->found("phases") && !transport->isDict("phases")) {
            const ITstream &words = transport->lookup("phases"); // as in ( water air )
            if (words.size() == 4 && words[1].isWord() && words[2].isWord()) {
                const word first = IOobject::groupName("alpha", words[1].wordToken());
                const auto *solved = mesh_.cfindObject<regIOobject>(first);
                if (solved && name == IOobject::groupName("alpha", words[2].wordToken()) &&
                    !isWritten(*solved))
                    return "Write " + first + " instead.";
            }
        }
    return "";
}

void RecomputedFields::warnIfReplaced(const regIOobject &field, const Port &port) const {
    const auto written = checksums_.find(field.name());
    if (written == checksums_.end()) return;
    const bool hasChanged = returnReduce(written->second != checksumOf(field), orOp<bool>());
    const auto *mixture = dynamic_cast<const basicMultiComponentMixture *>(thermoOf(field));
    if (!hasChanged || hasOldTimes(field) || energyBehind(field) ||
        solvedFields(mesh_).found(field.name()) ||
        (mixture && mixture->species().found(field.member())))
        return;
    warnOnce(port.programme() + ": the solver has replaced the output '" + field.name() +
             "' without solving for it. So the programme's values count only where the solver " +
             "reads them first, which may be nowhere. Write a field that it solves for, or use " +
             "a model in place of the function object.");
}

void RecomputedFields::beforeCommit(const Outputs &outputs, const Port &port, bool isAfterStep) {
    const label index = mesh_.time().timeIndex();
    if (firstIndex_ < 0) firstIndex_ = index;
    trends_.clear();
    for (regIOobject *field : outputs) {
        // Post-processing has no next step, and a model's first call comes before some fields.
        if (index <= firstIndex_ + STEPS_WATCHED && !functionObject::postProcess) {
            if (const std::string remedy = remedyFor(field->name(), outputs); !remedy.empty())
                port.refuse("the solver works out '" + field->name() + "' anew in each step, so " +
                            "writing it would have no effect. " + remedy);
            // Not an error, because a model may be meant to give the linear solver its first guess.
            if (field->name() == "p" || field->name() == "p_rgh")
                warnOnce(port.programme() + ": most solvers take '" + field->name() + "' from " +
                         "the balance of mass in each step, so the programme's values are only " +
                         "their first guess. To change the flow, write U or T, or a field for " +
                         "an fvOptions source.");
            if (index != lastIndex_) warnIfReplaced(*field, port);
        }
        if (isAfterStep) trends_.push_back(keepTrend(*field));
        volScalarField *energy = energyBehind(*field);
        if (!energy || std::count(outputs.begin(), outputs.end(), energy)) continue;
        energiesBefore_[field->name()] = energyAt(*field);
        if (isAfterStep) trends_.push_back(keepTrend(*energy));
    }
    lastIndex_ = index;
}

void RecomputedFields::afterCommit(const Outputs &outputs) {
    for (const regIOobject *field : outputs) {
        if (lastIndex_ < firstIndex_ + STEPS_WATCHED)
            checksums_[field->name()] = checksumOf(*field);
        const auto before = energiesBefore_.find(field->name());
        if (before == energiesBefore_.end()) continue;
        // Only the difference, so that a cell which is as it was keeps its bits. The density is
        // left to the next step, whose pressure equation then conserves the mass.
        volScalarField &energy = *energyBehind(*field);
        longship::beforeCommit(energy);
        energy.primitiveFieldRef() += energyAt(*field) - before->second;
        energy.correctBoundaryConditions();
    }
    for (const auto &shiftOlderLevel : trends_) shiftOlderLevel();
}

} // namespace Foam::longship
