/* The lookup of symbols.h. */
#include "jit/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *symbols_find(void *library, const SymbolPlace *places, int count, void *table) {
    for (int i = 0; i < count; i++) {
        void *function = dlsym(library, places[i].name);
        if (!function) return places[i].name;
        memcpy((char *)table + places[i].offset, (const void *)&function, sizeof function);
    }
    return NULL;
}
