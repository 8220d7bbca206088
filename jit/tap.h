/* Showing a ValueTap what the kernels of a running program store. */
#pragma once

#include "jit/target.h"

/* After the kernels of `work` have run: hands over a row-major copy of each value in the buffers that they
 * wrote. A value that takes several steps comes after each, and is whole after the last. `device` may be
 * NULL. */
bool tap_step(const ValueTap *tap, Env *env, const DeviceHooks *device, const Work *work);
