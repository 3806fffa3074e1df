#ifndef LS_EQUATION_H
#define LS_EQUATION_H

#endif
