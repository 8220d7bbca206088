/* tracejit: trace, check, save, compile and train tensor programs. This header includes the whole API. */
#ifndef TRACEJIT_H
#define TRACEJIT_H

#include <tracejit/base.h>

#endif
