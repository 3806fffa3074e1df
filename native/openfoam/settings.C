#include "settings.H"

#include "compat.H"
#include "ship.H"

#include "IOdictionary.H"
#include "argList.H"
#include "stringOps.H"

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

namespace Foam::longship {

std::string placeOf(const dictionary &settings) {
    const std::string place = nameOf(settings);
    return place.empty() ? settings.dictName() : place;
}

void failOnSetting(const std::string &why) {
    canAttach();
    fail(why);
}

word nameIn(const entry &setting, const std::string &where) {
    if (setting.isStream())
        if (const ITstream &words = setting.stream(); words.size() == 1 && words[0].isStringType())
            return word(words[0].stringToken(), false);
    failOnSetting("`" + setting.keyword() + "` in " + where +
                  " must be one name, then a semicolon. Quote a name that starts with a digit.");
}

std::string pathsIn(const entry &setting) {
    std::string paths;
    for (const token &each : setting.stream()) {
        if (each.isPunctuation()) continue;
        fileName path(each.isStringType() ? each.stringToken() : string(), false);
        stringOps::inplaceExpand(path);
        if (path.empty() || path.find(':') != std::string::npos)
            fail("`programmeFiles` must be quoted paths with no colon, like "
                 "(\"<case>/closure.h5\").");
        if (!path.isAbsolute()) path.insert(0, argList::envGlobalPath() + '/');
        paths += (paths.empty() ? "" : ":") + path;
    }
    return paths;
}

// The least number of letters to add, drop or change, whatever their case.
static size_t editDistance(const std::string &from, const std::string &to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t i = 0; i < to.size(); i++) {
            const size_t changed = diagonal + (tolower(letter) != tolower(to[i]));
            diagonal = row[i + 1];
            row[i + 1] = std::min({changed, row[i] + 1, diagonal + 1});
        }
    }
    return row.back();
}

static const std::set<std::string> SHARED = {"programme", "programmeFiles", "fields", "status"};
static const std::set<std::string> SELECTIONS = {
    "patch",    "patches", "cellZone", "cellZones",     "cellSet",   "zone",
    "faceZone", "zones",   "faceSet",  "selectionMode", "selection", "regionType"};

// Short names, such as Ck and Cs, differ by one letter on purpose.
static bool isMisspelt(const word &typed, const word &known) {
    return editDistance(typed, known) <= (known.size() < 6 ? 0 : known.size() < 9 ? 1 : 2);
}

static void checkHiddenEntries(const dictionary &outer, const word &coefficients) {
    const dictionary *inner = outer.findDict(coefficients, keyType::LITERAL);
    for (const std::string &name : SHARED)
        if (inner && outer.found(name) && !inner->found(name))
            failOnSetting("`" + name + "` in " + placeOf(outer) + " has no effect, as the model " +
                          "reads only " + coefficients + ". Move it there.");
}

void checkHiddenEntries(const objectRegistry &mesh, const word &user) {
    // A model has only a copy of its Coeffs, which does not know what is around it.
    for (const IOdictionary *file : mesh.lookupClass<IOdictionary>()) {
        checkHiddenEntries(*file, user + "Coeffs");
        for (const entry &each : *file)
            if (each.isDict()) checkHiddenEntries(each.dict(), user + "Coeffs");
    }
}

void checkEntries(const dictionary &settings, const word &user, const wordList &known) {
    for (const entry &setting : settings) {
        const word name(setting.keyword(), false);
        if (known.found(name)) continue;
        const std::string unknown =
            user + " has no entry `" + name + "`, which is in " + placeOf(settings) + ". ";
        if (SELECTIONS.count(name))
            failOnSetting(unknown + "It cannot be limited to a part of the mesh in this way. " +
                          "Remove the entry, and give the programme a bypass rule instead.");
        for (const word &meant : known)
            if (isMisspelt(name, meant)) failOnSetting(unknown + "Write `" + meant + "`.");
        if (setting.isDict() && isMisspelt(name, user + "Coeffs"))
            failOnSetting(unknown + "Write `" + user + "Coeffs`.");
        if (!(setting.isDict() && name.ends_with("Coeffs")))
            warnOnce(unknown + "It is ignored. The entries are: " + joined(known) + ".");
    }
}

wordList turbulenceEntries(const wordList &own) {
    wordList entries(own);
    entries.append(wordList{"model", "LESModel", "RASModel", "turbulence", "printCoeffs", "delta",
                            "kMin", "epsilonMin", "omegaMin"});
    return entries;
}

} // namespace Foam::longship
