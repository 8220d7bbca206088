/* The version of the running library. */
#include <tracejit/base.h>

#define SPELL(number) #number
#define DOTTED(major, minor, patch) SPELL(major) "." SPELL(minor) "." SPELL(patch)

const char *tj_version(void) {
    return DOTTED(TJ_VERSION_MAJOR, TJ_VERSION_MINOR, TJ_VERSION_PATCH);
}
