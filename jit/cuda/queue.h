/* A frame's work on a GPU. */
#pragma once

#include "jit/target.h"

extern const DeviceHooks cuda_queue_hooks;

bool queue_run(const Target *target, Env *env, const Work *work, const Check **failed);
