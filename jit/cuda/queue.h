/* A frame's work on a GPU. */
#pragma once

#include "runtime/program/device.h"

extern const QueueHooks cuda_queue_hooks;

bool queue_run(const Device *device, Queue *q, const Work *work, const ProgramCheck **failed);
