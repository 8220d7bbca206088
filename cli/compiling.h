/* Shows how far a compile has come, once it has taken a second. */
#pragma once

#include <tracejit.h>

/* For tj_context_new: a bar on a terminal, or else with `verbose` a line each second. NULL where there is
 * nothing to show. */
tj_progress compile_progress(bool verbose);
