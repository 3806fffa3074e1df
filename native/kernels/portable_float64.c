#define REAL_BYTES 8
#include "kernels/portable.h"
