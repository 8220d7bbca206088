/* Calling the kernel of a custom op, for the interpreter and for compiled programs. */
#pragma once

#include "ir/custom.h"

/* `arrays` has the inputs and then the outputs. An error starts with the op's name. Allocates nothing. */
bool run_custom_kernel(Env *env, const CustomCallee *callee, const tj_array *arrays, int input_count);
