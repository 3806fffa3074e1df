#define REAL_BYTES 8
#include "dense_wide.h"
