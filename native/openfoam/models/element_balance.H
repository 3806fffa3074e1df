// Corrects a predicted change of mass fractions, so that it conserves every element and leaves no
// species below zero.
//
// With A as each element's share of each species, the change d must have A d = 0. The least
// correction, weighted by w = |d|, is -w A' (A w A')^-1 A d. So a species that was not predicted to
// change does not. One that would then go below zero is held at zero, with no weight, and the
// others are corrected again.
#pragma once

#include "basicSpecieMixture.H"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace Foam::longship {

class ElementBalance {
  public:
    // A correction may be `absTol` a second in any mass fraction, plus `relTol` of the largest change.
    ElementBalance(const basicSpecieMixture &mixture, double relTol, double absTol)
        : relTol_(relTol), absTol_(absTol), species_(mixture.species().size()) {
        std::map<word, std::vector<double>> rows;
#if OPENFOAM >= 2012 // before that, only a class for each thermo type has the elements
        const autoPtr<speciesCompositionTable> atoms = mixture.specieComposition();
        for (size_t i = 0; i < species_; i++) {
            const auto listed = atoms->cfind(mixture.species()[i]);
            if (!listed.good() || listed.val().empty()) {
                rows.clear();
                break;
            }
            for (const specieElement &element : listed.val())
                if (element.nAtoms())
                    rows.try_emplace(element.name(), species_).first->second[i] +=
                        element.nAtoms() / mixture.W(i);
        }
#endif
        if (rows.empty()) rows["mass"].assign(species_, 1);
        for (const auto &[name, row] : rows) {
            const double most = *std::max_element(row.begin(), row.end(), [](double a, double b) {
                return std::abs(a) < std::abs(b);
            });
            for (size_t i = 0; i < species_; i++)
                if (row[i] != 0) shares_.push_back({size_t(conserved_.size()), i, row[i] / most});
            conserved_.append(name);
        }
        std::stable_sort(shares_.begin(), shares_.end(),
                         [](const Share &a, const Share &b) { return a.specie < b.specie; });
        const size_t count = conserved_.size();
        predicted_.resize(species_), weights_.resize(species_);
        excess_.resize(count), diagonal_.resize(count), normal_.resize(count * count);
    }

    // The elements' names, or only "mass" if the mechanism does not list them.
    const wordList &conserved() const {
        return conserved_;
    }

    // False if no correction within the tolerances was found. `change` is then of no use.
    bool correct(const double *Y, double *change, double seconds) {
        double largest = 0;
        for (size_t i = 0; i < species_; i++) {
            predicted_[i] = change[i];
            weights_[i] = std::abs(change[i]);
            largest = std::max(largest, weights_[i]);
        }
        if (largest > 1) return false; // no mass fraction can change so much
        if (largest < negligible) {
            std::fill_n(change, species_, 0);
            return true;
        }
        for (int pass = 0; pass < mostPasses; pass++) {
            if (findExcess(change) > rounding * largest) {
                solveForMultipliers(negligible * largest);
                for (const Share &share : shares_)
                    change[share.specie] -=
                        weights_[share.specie] * share.value * excess_[share.element];
            } else if (!holdAtZero(Y, change)) {
                for (size_t i = 0; i < species_; i++)
                    if (std::abs(change[i] - predicted_[i]) > absTol_ * seconds + relTol_ * largest)
                        return false;
                return true;
            }
        }
        return false;
    }

  private:
    static constexpr double rounding = 1e-12, negligible = 1e-100;
    static constexpr int mostPasses = 20;

    struct Share {
        size_t element, specie;
        double value;
    };

    // True if any species had to be held.
    bool holdAtZero(const double *Y, double *change) {
        bool isAnyHeld = false;
        for (size_t i = 0; i < species_; i++)
            if (const double least = -std::max(Y[i], 0.0); change[i] < least)
                change[i] = least, weights_[i] = 0, isAnyHeld = true;
        return isAnyHeld;
    }

    // Leaves A d in `excess_`, and returns its largest size.
    double findExcess(const double *change) {
        std::fill(excess_.begin(), excess_.end(), 0);
        for (const Share &share : shares_)
            excess_[share.element] += share.value * change[share.specie];
        double largest = 0;
        for (const double each : excess_) largest = std::max(largest, std::abs(each));
        return largest;
    }

    // Replaces `excess_` with (A w A')^-1 times it. The matrix is singular wherever few species
    // change, and an element whose balance follows from the others' then gets no multiplier.
    void solveForMultipliers(double leastPivot) {
        const size_t count = excess_.size();
        const auto at = [&](size_t row, size_t column) -> double & {
            return normal_[row * count + column];
        };
        std::fill(normal_.begin(), normal_.end(), 0);
        for (auto a = shares_.begin(); a != shares_.end(); ++a)
            for (auto b = a; b != shares_.end() && b->specie == a->specie; ++b)
                at(a->element, b->element) += weights_[a->specie] * a->value * b->value;
        for (size_t e = 0; e < count; e++) diagonal_[e] = at(e, e);
        for (size_t e = 0; e < count; e++) {
            const bool isFree = at(e, e) > leastPivot + 0.1 * rounding * diagonal_[e];
            // Not a choice of 1 / pivot or 0, which may be compiled to divide first and then trap.
            at(e, e) = isFree / (isFree ? at(e, e) : 1);
            for (size_t row = e + 1; row < count; row++) {
                const double factor = at(e, row) * at(e, e);
                for (size_t column = row; column < count; column++)
                    at(row, column) -= factor * at(e, column);
                excess_[row] -= factor * excess_[e];
            }
        }
        for (size_t e = count; e--;) {
            for (size_t column = e + 1; column < count; column++)
                excess_[e] -= at(e, column) * excess_[column];
            excess_[e] *= at(e, e);
        }
    }

    const double relTol_, absTol_;
    const size_t species_;
    wordList conserved_;
    std::vector<Share> shares_; // by species, and then by element
    std::vector<double> predicted_, weights_, excess_, diagonal_, normal_;
};

} // namespace Foam::longship
