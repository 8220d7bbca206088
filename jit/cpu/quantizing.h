/* Quantizing with constant parameters, in fewer instructions and with the same results. */
#pragma once

#include "jit/kernel/kernel.h"

void shorten_quantizing(Kernel *k);
