#ifndef LS_TABLE_H
#define LS_TABLE_H

#endif
