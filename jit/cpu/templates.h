/* The CPU's templates for contractions. Each has two parts. `plan` says whether the template applies, how it
 * would be tiled and at what cost, and changes nothing. `build` makes the kernels of such a choice. */
#pragma once

#include "jit/cpu/gemm.h"
#include "jit/lower/contraction.h"

enum { MOST_SPATIAL_AXES = 3 };

/* Along one axis of Winograd's tile; winograd.h explains the words. */
typedef struct WinogradForm {
    int outputs, offsets;
} WinogradForm;

/* All that a plan decides. What a template has no use for is zero. */
typedef struct Choice {
    double cycles; /* estimated, on one core */
    GemmTile tile; /* for narrow groups, the rows are pixels and the columns channels */
    WinogradForm forms[MOST_SPATIAL_AXES];
    int64_t block_tiles, part_panels; /* Winograd's tiles in a task, and its panels of filters */
    bool transposed;                  /* the op's right operand is the product's left one */
} Choice;

typedef struct Template {
    const char *name;
    bool (*plan)(const Contraction *c, Choice *choice);
    /* Gives the element that `access` reads, without the bias. */
    Expr *(*build)(const Contraction *c, const Choice *choice, const Access *access);
    /* The share of an earlier template's cycles that this one has to save, to be chosen over it. */
    double margin;
    bool preempts;   /* it saves memory too, so where it applies no later one is asked */
    bool takes_dots; /* dots.h */
} Template;

extern const Template narrow_product_template, matmul_template, weight_gradient_template, direct_template,
    narrow_groups_template, winograd_template, along_lines_template, one_row_template, deep_product_template,
    integer_winograd_template;

/* The one whose plan is cheapest; NULL if none applies. */
const Template *choose_template(const Contraction *c, Choice *best);
/* Notes the choice in the kernel's listing. */
void note_choice(Kernel *k, const char *name, const Choice *choice);
