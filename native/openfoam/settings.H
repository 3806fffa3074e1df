// Reading the entries that users type in OpenFOAM's dictionaries.
#pragma once

#include "objectRegistry.H"

#include <string>

namespace Foam::longship {

// The dictionary's place in the case, which is the same on every rank that knows its file.
std::string placeOf(const dictionary &settings);

// Every rank reads the same settings, so all attach, which puts the mistake in the run's report.
[[noreturn]] void failOnSetting(const std::string &why);

word nameIn(const entry &setting, const std::string &where);

// One path or a list of them, joined by colons. A relative one starts at the case.
std::string pathsIn(const entry &setting);

// An entry that is not `known` ends the run if it was surely meant for `user`: it chooses cells or
// patches, or is a known one misspelt. Others get a warning, since cases keep their own variables
// and other models' entries there.
void checkEntries(const dictionary &settings, const word &user, const wordList &known);

// A model reads only its Coeffs dictionary if there is one, so Longship's entries must be in it.
void checkHiddenEntries(const objectRegistry &mesh, const word &user);

// The entries that any model in `LES` or `RAS` has, followed by `own`.
wordList turbulenceEntries(const wordList &own);

template <class Names> std::string joined(const Names &names, const char *between = ", ") {
    std::string text;
    for (const auto &name : names) text += (text.empty() ? "" : between) + std::string(name);
    return text;
}

} // namespace Foam::longship
