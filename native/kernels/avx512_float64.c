#define REAL_BYTES 8
#include "kernels/avx512.h"
