#define REAL_BYTES 4
#include "kernels/avx512.h"
