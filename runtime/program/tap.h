/* Showing a ValueTap what the kernels of a running program store. */
#pragma once

#include "runtime/executable.h"
#include "runtime/program/stepper.h"

/* After the step's kernels have run: hands over a row-major copy of each value in the buffers that they
 * wrote. A value that takes several steps comes after each, and is whole after the last. `env` is the
 * stepper's. */
bool tap_step(const ValueTap *tap, Env *env, Stepper *s, const ProgramStep *step);
