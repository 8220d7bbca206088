/* Writing a kernel as CUDA C. Its variables keep the names of the loop IR: `b2` is a buffer, `s1` a size,
 * `i3` a counter and `g7` a value. No text of the model's gets into the source. */
#pragma once

#include "jit/cuda/schedule.h"

typedef struct Writer {
    Kernel *k;
    const Schedule *schedule;
    Text *text;
    int depth;       /* of braces */
    int *written_at; /* by expression id: the depth at which its variable stands, or zero */
    int expr_count;
    AxisSet bound;    /* the axes whose counters are in scope */
    bool together;    /* all of a point's lanes are here, so they can share a loop */
    const char *real; /* the condition that this thread's point exists; NULL if it does */
    bool checks;
} Writer;

/* ---- writer.c */
void write_line(Writer *w, const char *format, ...) PRINTF_LIKE(2, 3);
/* A line that ends with an opening brace. Returns what write_close needs to forget the scope's variables. */
typedef struct Scope {
    AxisSet bound;
    bool together;
} Scope;

Scope write_open(Writer *w, const char *format, ...) PRINTF_LIKE(2, 3);
void write_close(Writer *w, Scope scope, const char *after_brace);
/* In the kernel's arena; "" after a failure. */
const char *phrase(Writer *w, const char *format, ...) PRINTF_LIKE(2, 3);
/* "i32" if a count up to `extent`, and some way past it, fits in one; else "i64". */
const char *counter_type(Dim extent);
/* C for an index, in 32 bits wherever its bounds allow. */
const char *index_phrase(Writer *w, Dim index);
/* Declares the nest's counters, from a variable that counts through all of it. */
void write_counters(Writer *w, const Nest *nest, const char *flat);

/* ---- formulas.c */
/* The type of a value, and that of an element in memory. */
const char *value_type_name(tj_dtype dtype);
const char *element_type_name(tj_dtype dtype);
const char *constant_phrase(Writer *w, tj_dtype dtype, uint64_t bits);
/* `op` on operands of `from`, giving `to`. */
const char *op_phrase(Writer *w, Op op, tj_dtype from, tj_dtype to, const char *const *operands);

/* ---- values.c */
/* Writes whatever the value needs that is not in scope, and returns C for it. */
const char *write_value(Writer *w, const Expr *expr);
const char *write_address(Writer *w, const Expr *access);
const char *buffer_name(Writer *w, const Buffer *buffer);
void write_stores(Writer *w);
/* The body of a kernel with a Spread. */
void write_spread(Writer *w);

/* ---- write_tiles.c: the body of a kernel with a Product, and with an Attention. */
void write_product(Writer *w);
void write_attention(Writer *w);
