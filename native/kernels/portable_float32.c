#define REAL_BYTES 4
#include "kernels/portable.h"
