#define REAL_BYTES 4
#include "dense_wide.h"
