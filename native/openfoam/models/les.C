// Puts both LES models in the selection tables of incompressible and compressible solvers.
#include "addToRunTimeSelectionTable.H"
#include "turbulentFluidThermoModel.H"
#include "turbulentTransportModel.H"

#include "k_model.H"
#include "nut_model.H"

namespace Foam::LESModels {

using Incompressible = incompressible::turbulenceModel;
using Compressible = EddyDiffusivity<compressible::turbulenceModel>;

#define REGISTER_MODEL(Model, Flow)                                                                \
    defineTemplateTypeNameAndDebugWithName(Model<Flow>, #Model, 0);                                \
    static LESModel<Flow>::adddictionaryConstructorToTable<Model<Flow>> Model##Flow

REGISTER_MODEL(longshipNut, Incompressible);
REGISTER_MODEL(longshipNut, Compressible);
REGISTER_MODEL(longshipKEqn, Incompressible);
REGISTER_MODEL(longshipKEqn, Compressible);

} // namespace Foam::LESModels
