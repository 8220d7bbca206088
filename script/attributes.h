/* The attributes that calls change. A script's objects are built afresh for each evaluation, so what a call
 * leaves in them is kept with the module: tensors, and numbers that vary, in buffers, and all the rest in a
 * phase (tracer/core/phase.h), which gives the *form* of each attribute that has ever changed. */
#pragma once

#include "script/eval/control.h"
#include "tracer/core/phase.h"

/* A constant, a collection, or a number or tensor that is kept in a buffer. */
typedef struct Form {
    Item item;          /* of the last two, only the kind */
    const char *buffer; /* its name in the attribute's module, or NULL */
    bool is_shared;     /* PyTorch would have another attribute in the same memory */
    bool is_strided;    /* PyTorch's tensor may not be contiguous, as the buffer is */
    const ClassDef *class_def;
    int count;
    struct Form *parts;
    Item *keys; /* or NULL */
} Form;

typedef struct ChangedAttribute {
    int module, place; /* among Evaluation.modules, and among that one's attributes */
    const Form *form;
} ChangedAttribute;

typedef struct SharedAttribute {
    int module, place;
} SharedAttribute;

/* A script has no two that are alike, so they compare by address. */
struct Phase {
    Arena arena;
    const tj_script *script;
    VEC(ChangedAttribute) attributes;
    Map by_place;
    VEC(SharedAttribute) shared; /* that have no Form, and whose memory a call has given to another */
};

/* A buffer that the call has read in one type and leaves in another. */
typedef struct Reshaping {
    tj_tensor *buffer;
    Type next;
} Reshaping;

typedef struct Attributes {
    Evaluation *eval;
    const Phase *phase; /* in which the call starts */
    /* May make axes of a buffer's port dynamic. NULL leaves them fixed. */
    void (*open_axes)(void *user, tj_tensor *buffer, Type *type);
    void *user;
    Map originals; /* by place: what `__init__` or the archive gave an attribute that has been replaced */

    /* What the call turns out to do. */
    const Phase *next;
    bool only_adds_buffers;   /* `next` describes the attributes before the call too, but assumes less */
    bool only_sets_constants; /* `next` has no buffer that `phase` lacks */
    VEC(Reshaping) reshapings;
} Attributes;

static inline bool is_module_item(Item item) {
    return item.kind == ITEM_OBJECT && item.collection->module;
}

/* ---- attributes_shared.c */

typedef struct Sharing {
    Evaluation *eval;
    const Journal *journal; /* of the call */
    Map holdings;
    int shared_count;
} Sharing;

/* Takes what the call leaves in one attribute. */
void sharing_add(Sharing *sharing, Item after, bool is_changed);
/* Once all are added: whether this call or an earlier one has put a tensor of the item in two places. */
bool sharing_includes(const Sharing *sharing, Item after);
/* Has writes to the item's tensors refused. */
void mark_shared(Evaluation *eval, Item item);

/* ---- attributes_restore.c */

/* NULL if the attribute has never changed. */
const ChangedAttribute *phase_attribute(const Phase *phase, int module, int place);
/* Before the call: gives the attributes what earlier calls have left. */
void attributes_restore(Attributes *attributes);
Item attribute_original(const Attributes *attributes, int module, int place);

/* ---- attributes_keep.c */

/* After the call, whose journal is closed: writes the buffers and enters the next phase. An output that a
 * write would reach is replaced by a copy. */
void attributes_keep(Attributes *attributes, const Journal *journal, Tensors outputs);
