/* The driver is the code around an object's kernels, written as LLVM's text. What is the same for every model
 * is in runtime/, which calls the functions that these files write.
 *
 * Every function takes `%frame` first. A frame keeps the first failure, as an Env does, and after one the
 * runtime's functions do nothing. So the code for a model has no branches but the model's own. */
#pragma once

#include "jit/aot/build.h"

typedef struct Driver {
    AotBuild *build;
    Text code, data;    /* functions, and the constants that are made while a function is being written */
    int names;          /* handed out so far */
    size_t block_start; /* in `code` */
    Map strings, kernel_numbers;
    VEC(Kernel *) kernels; /* the distinct ones; the code calls them @kernel.0, ... */
} Driver;

/* A number, a register or a global, without its type. */
typedef struct Operand {
    char text[32];
} Operand;

/* The attributes of a list of calls that is as long as the model. Optimising it would gain nothing, and take
 * time that grows with the square of its length. */
#define LONG_FUNCTION "noinline optnone"

/* ---- driver.c */
Operand driver_number(int64_t number);
/* A new name that starts with `stem`, such as "%v". */
Operand driver_name(Driver *d, const char *stem);
/* Writes an instruction, and gives its result. */
Operand driver_value(Driver *d, const char *format, ...) PRINTF_LIKE(2, 3);
/* A pointer to a constant with this text, which may hold any bytes. */
Operand driver_string(Driver *d, const char *string);
/* The size's value at this point. One that overflows fails the call. */
Operand driver_size(Driver *d, Dim size);
/* Where the buffer is at this point; for scratch, the first thread's. */
Operand driver_address(Driver *d, const Buffer *buffer);
/* Begins and ends a long function that takes only the frame, and gives nothing. */
void driver_begin(Driver *d, const char *name);
void driver_end(Driver *d);
/* Now and then starts a new block of such a function, since the cost of a block grows in the same way. */
void driver_pause(Driver *d);

/* ---- definitions.c: the fields, constants and messages that the runtime names, and then the runtime. */
void driver_write_runtime(Driver *d);
/* ---- ports.c: @model, @measure, @bind and @deliver. */
void driver_write_ports(Driver *d);
/* ---- workspace.c: @lay_out.planned and @lay_out.scratch. */
void driver_write_workspace(Driver *d);
/* ---- steps.c: @steps, and a check of a size for whoever wants it early. */
void driver_write_steps(Driver *d);
void driver_check_size(Driver *d, const Step *step);
