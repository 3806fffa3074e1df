// One programme of the run, as a dictionary names it. It knows nothing of meshes.
#pragma once

#include "Time.H"
#include "longship.h"

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace Foam::longship {

// Each has the name that the programme declares, and one row for each cell or face.
using Views = std::vector<longship_field>;
using Statuses = std::vector<int8_t>; // a longship_cell_status for each row
using Rows = std::vector<int64_t>;

class Port {
  public:
    // Reads `programme`, `programmeFiles` and `fields`. It does not attach, and is not collective.
    // `otherEntries` are the rest that `user` reads there: see checkEntries.
    Port(const dictionary &settings, const word &user, const wordList &otherEntries);

    // Collective if this process has not yet attached. The members below need it.
    void open();

    // The inputs, then the outputs. A name that is both comes twice.
    const std::vector<longship_declaration> &declared() const {
        return declared_;
    }

    // The solver's name for it, after `fields`.
    word fieldName(const longship_declaration &declared) const;
    bool reads(const word &field) const;
    bool writes(const word &field) const;
    void requireOutput(const wordList &anyOf) const;

    // Whether the programme has a Record.
    bool keepsSamples() const;

    // Not collective. With `statuses`, a declined row keeps its values, for the caller to compute.
    // Without, it ends the run. `active` limits the exchange to those rows.
    void exchange(const Views &views, const Time &time, Statuses *statuses = nullptr,
                  const Rows *active = nullptr) const;

    // Not collective. Offers every input and the solver's own outputs to the Record, if any.
    void record(const Views &views, const Rows *active = nullptr) const;

    [[noreturn]] void refuse(const std::string &why) const;

    const std::string &programme() const {
        return programme_;
    }

    // Where the entries are, for messages.
    const std::string &settingsName() const {
        return settingsName_;
    }

    const word &user() const {
        return user_;
    }

  private:
    void chooseProgramme();
    void checkRenamings() const;
    bool declares(const word &field, bool asOutput) const;
    std::vector<longship_array> arraysOf(const Views &views) const;

    word user_;
    std::string settingsName_;
    std::string programme_;
    std::map<std::string, word> renamed_;
    std::vector<longship_declaration> declared_;
};

Rows declinedRows(const Statuses &statuses);

template <class Type> longship_field viewOf(const char *name, const UList<Type> &rows) {
    return {name,
            const_cast<Type *>(rows.cdata()),
            sizeof(scalar) == 8 ? LONGSHIP_FLOAT64 : LONGSHIP_FLOAT32,
            rows.size(),
            pTraits<Type>::nComponents,
            sizeof(Type),
            sizeof(scalar)};
}

} // namespace Foam::longship
