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
    ExprVec live;
    /* A thread takes `width` steps of this axis at once, so what depends on it is an array. NULL for none. */
    const Axis *vector;
    int width;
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
    const Axis *vector;
    int width;
} Scope;

Scope write_open(Writer *w, const char *format, ...) PRINTF_LIKE(2, 3);
void write_close(Writer *w, Scope scope, const char *after_brace);
/* In the kernel's arena; "" after a failure. */
const char *phrase(Writer *w, const char *format, ...) PRINTF_LIKE(2, 3);
/* Whether no partial sum or product can leave 32 bits. */
bool is_narrow(Dim index);
/* "i32" if a count up to `extent`, and some way past it, fits in one; else "i64". */
const char *counter_type(Dim extent);
/* C for an index, in 32 bits wherever its bounds allow. */
const char *index_phrase(Writer *w, Dim index);
/* Declares the nest's counters, from a variable that counts through all of it. */
void write_counters(Writer *w, const Nest *nest, const char *flat);
/* Until the scope closes, the counter of the nest's innermost axis stands for `width` steps. */
void begin_vector(Writer *w, const Nest *nest, int width);
/* The loop in which a block takes its pieces of work, each known as `block`. */
Scope open_blocks(Writer *w, Dim blocks);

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
/* Gives the value its variable. In a vector, `formula` is that of element `e`. */
void write_definition(Writer *w, const Expr *expr, const char *formula);
const char *buffer_name(Writer *w, const Buffer *buffer);
void write_stores(Writer *w);

typedef struct Loops {
    Scope scopes[MAX_NEST];
    int count;
    bool shared;    /* among the lanes of a point */
    bool is_vector; /* the innermost takes a vector at a time */
} Loops;

/* Loops over a nest, in which `roots` are to be computed. */
Loops open_loops(Writer *w, const Nest *nest, ExprVec roots);
void close_loops(Writer *w, const Loops *loops);

/* ---- write_spread.c: the body of a kernel with a Spread. */
void write_spread(Writer *w);

/* ---- write_tiles.c: the body of a kernel with a Product, and with an Attention. */
void write_product(Writer *w);
void write_attention(Writer *w);
