#ifndef LS_PLUGIN_H
#define LS_PLUGIN_H

#endif
