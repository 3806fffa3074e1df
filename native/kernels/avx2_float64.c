#define REAL_BYTES 8
#include "kernels/avx2.h"
