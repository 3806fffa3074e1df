#define REAL_BYTES 4
#include "kernels/avx2.h"
