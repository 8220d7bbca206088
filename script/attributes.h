/* The attributes that calls change. A script's objects are built afresh for each evaluation, so what a call
 * leaves in them is kept with the module: tensors, and numbers that vary, in buffers, and all the rest in a
 * phase (tracer/core/phase.h), which gives the *form* of each attribute that has ever changed. */
#pragma once

#include "script/eval/control.h"
#include "tracer/core/phase.h"

/* What a weight does not show of the tensor that a call has put in it, though it decides what a write
 * reaches. Each only forbids some writes. */
typedef enum Mark {
    MARK_SHARED = 1,    /* PyTorch would have another attribute in the same memory */
    MARK_STRIDED = 2,   /* PyTorch's tensor may have other strides than the weight */
    MARK_REPEATING = 4, /* its elements may share memory */
} Mark;

/* A parameter or a view of one, which is made again for each call and so follows training. */
typedef struct Reference {
    int module, place; /* of the parameter's own attribute */
    bool is_detached, is_whole;
    Layout layout; /* constant, and only if it is not whole */
} Reference;

/* A constant, a collection, a reference, or a number or tensor that is kept in a buffer. */
typedef struct Form {
    Item item;          /* of the last three, only the kind */
    const char *buffer; /* its name in the attribute's module, or NULL */
    unsigned marks;
    const Reference *reference;
    const ClassDef *class_def;
    int count;
    struct Form *parts;
    Item *keys; /* or NULL */
} Form;

typedef struct ChangedAttribute {
    int module, place; /* among Evaluation.modules, and among that one's attributes */
    const Form *form;
} ChangedAttribute;

typedef struct MarkedAttribute {
    int module, place;
    unsigned marks;
} MarkedAttribute;

/* A script has no two that are alike, so they compare by address. */
struct Phase {
    Arena arena;
    const tj_script *script;
    VEC(ChangedAttribute) attributes;
    Map by_place;
    VEC(MarkedAttribute) marked; /* that have no Form */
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

/* ---- attributes_parameters.c */

typedef struct Parameters {
    Evaluation *eval;
    Map homes;
} Parameters;

/* Takes one attribute that has no Form. */
void parameters_add(Parameters *parameters, int module, int place, Item before, Item after);
/* Once all are added: whether it is a view of a parameter that the call leaves in its attribute. */
bool shows_parameter(const Parameters *parameters, tj_tensor *tensor);
/* NULL without an error if the tensor shares no memory with a parameter. `name` is for the refusal of one
 * that does or may, and cannot be made again. */
const Reference *reference_for(const Parameters *parameters, Arena *arena, tj_tensor *tensor,
                               const char *name);
void spell_reference(Text *text, const Reference *reference);
Item follow_reference(Evaluation *eval, const Reference *reference);

/* ---- attributes_marks.c */

typedef struct Sharing {
    Evaluation *eval;
    const Journal *journal; /* of the call */
    const Parameters *parameters;
    Map holdings;
    int shared_count;
} Sharing;

/* Takes what the call leaves in one attribute. */
void sharing_add(Sharing *sharing, Item after, bool is_changed);
/* Once all are added: whether this call or an earlier one has put a tensor of the item in two places. */
bool sharing_includes(const Sharing *sharing, Item after);
/* The other two marks, of a tensor that goes into a weight with the strides of `first`; NULL is row-major. */
unsigned layout_marks(Evaluation *eval, tj_tensor *tensor, const Layout *first);
/* Makes them hold for the item's tensors. */
void apply_marks(Evaluation *eval, Item item, unsigned marks);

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
