#include "port.H"

#include "settings.H"
#include "ship.H"

#include <algorithm>
#include <cstring>
#include <set>

namespace Foam::longship {

Port::Port(const dictionary &settings, const word &user, const wordList &otherEntries)
    : user_(user), settingsName_(placeOf(settings)) {
    if (const entry *setting = settings.findEntry("programmeFiles")) useFiles(pathsIn(*setting));
    wordList known{"programme", "programmeFiles", "fields"};
    known.append(otherEntries);
    checkEntries(settings, user, known);
    if (const entry *name = settings.findEntry("programme"))
        programme_ = nameIn(*name, settingsName_);
    if (!settings.found("fields")) return;
    if (!settings.isDict("fields"))
        failOnSetting("`fields` in " + settingsName_ +
                      " must be a dictionary, like `fields { pressure p; }`. Leave it out if the "
                      "programme uses the solver's names.");
    for (const entry &renaming : settings.subDict("fields"))
        renamed_[renaming.keyword()] = nameIn(renaming, settingsName_ + "/fields");
}

void Port::refuse(const std::string &why) const {
    fail(programme_ + ": " + why);
}

void Port::chooseProgramme() {
    std::vector<std::string> names;
    while (const char *name = longship_programme_name(ship(), names.size())) names.push_back(name);
    if (programme_.empty() && names.size() == 1) programme_ = names[0];
    if (std::find(names.begin(), names.end(), programme_) == names.end())
        fail(settingsName_ + " names " +
             (programme_.empty() ? "no programme" : "the programme '" + programme_ + "'") +
             ", and the run has: " + joined(names) + ". Write `programme NAME;` with one of them.");
    noteUse(programme_);
}

void Port::checkRenamings() const {
    std::set<std::string> names;
    for (const auto &declared : declared_) names.insert(declared.name);
    for (const auto &renaming : renamed_)
        if (!names.count(renaming.first))
            refuse("`fields` in " + settingsName_ + " has '" + renaming.first +
                   "', which the programme does not declare. It declares: " + joined(names) + ".");
}

void Port::open() {
    if (!declared_.empty()) return;
    chooseProgramme();
    const longship_declaration *fields;
    int count;
    check(longship_describe(ship(), programme_.c_str(), &fields, &count));
    declared_.assign(fields, fields + count);
    if (longship_halo(ship(), programme_.c_str()) >= 0)
        refuse("it has a halo, which is for blocks of a structured grid, and the adapter passes "
               "a list of cells. Use a model that takes one cell at a time.");
    for (const auto &declared : declared_)
        if (longship_length_name(ship(), programme_.c_str(), declared.name))
            refuse(std::string("'") + declared.name + "' has a length of its own, and the " +
                   "adapter passes one value a cell. Use a model that takes one cell at a time.");
    checkRenamings();
}

word Port::fieldName(const longship_declaration &declared) const {
    const auto renaming = renamed_.find(declared.name);
    return renaming == renamed_.end() ? word(declared.name, false) : renaming->second;
}

bool Port::declares(const word &field, bool asOutput) const {
    return std::any_of(declared_.begin(), declared_.end(), [&](const auto &declared) {
        return bool(declared.is_output) == asOutput && fieldName(declared) == field;
    });
}

bool Port::reads(const word &field) const {
    return declares(field, false);
}

bool Port::writes(const word &field) const {
    return declares(field, true);
}

void Port::requireOutput(const wordList &anyOf) const {
    for (const word &field : anyOf)
        if (writes(field)) return;
    refuse(user_ + " needs an output named " + joined(anyOf, " or ") + ". Rename one in " +
           settingsName_ + ": `fields { OUTPUT " + anyOf[0] + "; }`.");
}

bool Port::keepsSamples() const {
    return longship_keeps_samples(ship(), programme_.c_str());
}

static longship_array listOf(const void *data, longship_dtype dtype, int64_t count) {
    return longship_whole_array("", data, dtype, 1, &count);
}

static bool isSameInEveryRow(const longship_field &view) {
    const auto at = [&](int64_t row, int64_t component) {
        return *reinterpret_cast<const scalar *>(static_cast<const char *>(view.data) +
                                                 row * view.cell_stride +
                                                 component * view.component_stride);
    };
    for (int64_t row = 1; view.cell_stride && row < view.cells; row++)
        for (int64_t component = 0; component < view.width; component++)
            if (at(row, component) != at(0, component)) return false;
    return true;
}

std::vector<longship_array> Port::arraysOf(const Views &views) const {
    std::vector<longship_array> arrays;
    for (const longship_field &view : views) {
        longship_array &array = arrays.emplace_back();
        array.name = view.name, array.data = view.data, array.dtype = view.dtype;
        if (!longship_is_uniform(ship(), programme_.c_str(), view.name)) {
            array.rank = 2, array.cell_rank = 1;
            array.shape[0] = view.cells, array.strides[0] = view.cell_stride;
            array.shape[1] = view.width, array.strides[1] = view.component_stride;
            continue;
        }
        if (!isSameInEveryRow(view))
            refuse(std::string("input '") + view.name + "' is declared uniform, but differs from " +
                   "cell to cell. Declare it without uniform=True.");
        array.rank = 1, array.shape[0] = view.width, array.strides[0] = view.component_stride;
        // With no rows there is no value, and the model sees none.
        static const scalar one = 1;
        if (!view.cells) array.data = const_cast<scalar *>(&one), array.strides[0] = 0;
    }
    return arrays;
}

void Port::exchange(const Views &views, const Time &time, Statuses *statuses,
                    const Rows *active) const {
    const std::vector<longship_array> arrays = arraysOf(views);
    longship_array rows{}, codes{};
    if (active) rows = listOf(active->data(), LONGSHIP_INT64, active->size());
    if (statuses) {
        statuses->resize(views.front().cells);
        codes = listOf(statuses->data(), LONGSHIP_INT8, statuses->size());
    }
    longship_binding *binding;
    check(longship_bind_arrays(ship(), programme_.c_str(), arrays.data(), arrays.size(), &binding));
    check(longship_exchange_with(binding, active ? &rows : nullptr, statuses ? &codes : nullptr,
                                 time.value(), time.timeIndex()));
    longship_unbind(binding);
}

void Port::record(const Views &views, const Rows *active) const {
    if (!keepsSamples() || (active && active->empty())) return;
    const std::vector<longship_array> arrays = arraysOf(views);
    longship_array rows{};
    if (active) rows = listOf(active->data(), LONGSHIP_INT64, active->size());
    check(longship_record(ship(), programme_.c_str(), arrays.data(), arrays.size(),
                          active ? &rows : nullptr));
}

Rows declinedRows(const Statuses &statuses) {
    Rows rows;
    for (size_t row = 0; row < statuses.size(); row++)
        if (statuses[row] == LONGSHIP_CELL_DECLINED) rows.push_back(row);
    return rows;
}

} // namespace Foam::longship
