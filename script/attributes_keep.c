/* From what a call leaves in the attributes to writes of buffers, and the next phase. */
#include "script/attributes.h"

#include <string.h>
#include <tracejit/ops.h>

enum { MAX_PHASES = 1024 };

typedef struct Update {
    tj_tensor *buffer, *target; /* the second stands for the first in this call */
    tj_tensor *next;
    bool keeps_type;
} Update;

typedef struct Keeper {
    Attributes *attributes;
    Evaluation *eval;
    const Journal *journal;
    Map holders; /* of each collection that can change: the keeper for one holder, `eval` for more */
    Parameters parameters;
    Sharing sharing;
    VEC(Update) updates;
    Phase *draft;
    bool reforms, adds_buffers;
    /* The attribute at hand. */
    tj_module *module;
    const char *name;
    bool was_changed;
} Keeper;

/* What lay in one place of an attribute: at first, before this call, and by the phase. Any may be missing. */
typedef struct Past {
    Item original, before;
    const Form *form;
    const char *name;
} Past;

static Contents contents_after(const Keeper *keeper, Item item) {
    return has_collection(item) && !is_module_item(item) ? journal_contents(keeper->journal, item.collection)
                                                         : (Contents){0};
}

/* ---- What has changed */

static bool is_unchanged(Keeper *keeper, Item before, Item after) {
    DESCEND_OR_RETURN(eval_descend(keeper->eval), true);
    if (after.kind == ITEM_TENSOR && first_elements(keeper->eval, after.tensor) &&
        is_stored_written(keeper->eval, after.tensor))
        return false;
    if (!has_collection(after) || is_module_item(after) || is_module_item(before) ||
        before.kind != after.kind)
        return items_identical(before, after);
    Contents old = before.collection->contents, new = contents_after(keeper, after);
    bool same = before.collection->class_def == after.collection->class_def && same_keys(old, new) &&
                old.items.count == new.items.count;
    for (int i = 0; same && i < new.items.count; i++)
        same = is_unchanged(keeper, old.items.at[i], new.items.at[i]);
    return same;
}

static void count_holders(Keeper *keeper, Item item) {
    Evaluation *eval = keeper->eval;
    if (!has_collection(item) || is_module_item(item)) return;
    DESCEND_OR_RETURN(eval_descend(eval), );
    if (is_mutable(item)) {
        bool is_held = map_get_pointer(&keeper->holders, item.collection);
        map_put_pointer(&eval->arena, &keeper->holders, item.collection, is_held ? (void *)eval : keeper);
        if (is_held) return;
    }
    Items parts = contents_after(keeper, item).items;
    for (int i = 0; i < parts.count; i++)
        count_holders(keeper, parts.at[i]);
}

/* Each attribute is built again on its own, so two would no longer see each other's changes. */
static void check_unshared(Keeper *keeper, Item item) {
    Evaluation *eval = keeper->eval;
    if (!has_collection(item)) return;
    DESCEND_OR_RETURN(eval_descend(eval), );
    if (map_get_pointer(&keeper->holders, item.collection) == eval)
        eval_refuse(eval, "the call changes '%s', whose %s is also kept elsewhere; copy it", keeper->name,
                    item_type_name(item));
    Items parts = contents_after(keeper, item).items;
    for (int i = 0; i < parts.count; i++)
        check_unshared(keeper, parts.at[i]);
}

static void check_globals(Keeper *keeper) {
    Evaluation *eval = keeper->eval;
    const Unit *text = eval->script->text;
    for (int i = 0; text && i < text->definitions.count; i++) {
        const Item *global = map_get_pointer(&eval->globals, text->definitions.at[i]);
        if (!global) continue;
        count_holders(keeper, *global);
        if (!is_unchanged(keeper, *global, *global))
            eval_refuse(eval,
                        "the call changes '%s', but only a module's attributes keep state between calls",
                        text->definitions.at[i]->name);
    }
    if (eval->entry.kind == ITEM_OBJECT && !is_unchanged(keeper, eval->entry, eval->entry))
        eval_refuse(eval, "the call changes a %s, but only a module's attributes keep state between calls",
                    item_type_name(eval->entry));
}

/* ---- Buffers */

/* Whether the example leaves every extent as it is. If so, all calls of this graph must. */
static bool keeps_type(Evaluation *eval, const Type *old, const Type *next) {
    if (old->dtype != next->dtype || old->rank != next->rank) return false;
    for (int axis = 0; axis < old->rank; axis++) {
        int64_t extent;
        if (!dim_equal(old->dims[axis], next->dims[axis]) &&
            !(recording_example_extent(eval->context, next->dims[axis], &extent) &&
              dim_is(old->dims[axis], extent)))
            return false;
    }
    for (int axis = 0; axis < old->rank; axis++)
        if (!dim_equal(old->dims[axis], next->dims[axis]))
            tracer_decide(eval->context, old->dims[axis], RELATION_EQUAL, next->dims[axis]);
    return true;
}

/* A new reference, or NULL if the attribute had no such thing at first. */
static Array *original_elements(Evaluation *eval, Item original, ItemKind kind) {
    if (original.kind != kind) return NULL;
    if (kind == ITEM_TENSOR) return array_retain(first_elements(eval, original.tensor));
    Array *array = array_new(eval_env(eval), number_dtype(kind), 0, NULL);
    if (array && kind == ITEM_FLOAT) element_from_double(array->dtype, array->data, 0, original.real);
    if (array && kind != ITEM_FLOAT) element_from_int(array->dtype, array->data, 0, int_of(original));
    return array;
}

/* Until a call writes it, a buffer holds the original value, so that it can stand for that. */
static tj_tensor *buffer_for(Keeper *keeper, Past past, Item after) {
    Evaluation *eval = keeper->eval;
    tj_tensor *buffer = module_find_weight(keeper->module, past.name);
    AUTO_RELEASE Array *first = original_elements(eval, past.original, after.kind);
    bool was_buffer = buffer && past.original.tensor == buffer;
    bool had_buffer = past.form && past.form->buffer && past.before.kind == after.kind;
    keeper->adds_buffers |= !had_buffer;
    keeper->reforms |=
        !had_buffer && (keeper->was_changed || (!first && !(was_buffer && after.kind == ITEM_TENSOR)));
    if (buffer) return buffer;
    Type type = item_type(after);
    if (!first) first = array_zeros(eval_env(eval), type.dtype, type.rank, (int64_t[TJ_MAX_RANK]){0});
    if (!first) return NULL;
    type = type_of_array(first);
    return module_add_weight(keeper->module, past.name, PORT_BUFFER, &type, first);
}

/* What the buffer holds from an earlier phase is not read, so it may have any extents. */
static tj_tensor *open_unread(Evaluation *eval, tj_tensor *buffer) {
    if (!buffer || !context_is_recording(eval->context)) return buffer;
    Type type = state_type(buffer);
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = graph_fresh_symbol(tracer_builder(eval->context)->graph, "unread");
    return recording_open_state(buffer, &type);
}

static void add_update(Keeper *keeper, tj_tensor *buffer, tj_tensor *target, Item after) {
    Evaluation *eval = keeper->eval;
    tj_tensor *next = tj_clone_at(NULL, to_tensor(eval, after));
    if (!eval_ok(eval)) return;
    Update update = {buffer, target, next, keeps_type(eval, tensor_type(target), tensor_type(next))};
    VEC_PUSH(&eval->arena, &keeper->updates, update);
}

static void mark_form(Keeper *keeper, Form *form, Item before, Item after) {
    Evaluation *eval = keeper->eval;
    form->marks = layout_marks(eval, after.tensor, NULL) |
                  (sharing_includes(&keeper->sharing, after) ? MARK_SHARED : 0);
    if (before.kind != ITEM_TENSOR) return;
    unsigned earlier =
        layout_marks(eval, before.tensor, NULL) | (is_stored_shared(eval, before.tensor) ? MARK_SHARED : 0);
    keeper->reforms |= (earlier & ~form->marks) != 0;
}

static void keep_in_buffer(Keeper *keeper, Form *form, Past past, Item after) {
    Evaluation *eval = keeper->eval;
    form->item = (Item){after.kind};
    form->buffer = arena_string(&keeper->draft->arena, past.name);
    if (after.kind == ITEM_TENSOR) mark_form(keeper, form, past.before, after);
    tj_tensor *buffer = buffer_for(keeper, past, after);
    if (past.form && past.form->buffer && items_identical(past.before, after)) return;
    const Declared *declared = map_get_pointer(&eval->declared, buffer);
    if (declared && declared->kind == PORT_PARAMETER)
        eval_refuse(eval, "the parameter '%s' must keep its dtype and its shape between calls", past.name);
    if (after.kind == ITEM_TENSOR) check_stored_assignment(eval, past.before.tensor, after.tensor, past.name);
    if (!eval_ok(eval)) return;
    /* A graph that has read it as an ordinary buffer has built its shape in. */
    bool is_ordinary = past.before.tensor == buffer;
    weight_let_vary(buffer);
    if (is_ordinary && context_is_recording(eval->context)) recording_open_state(buffer, tensor_type(buffer));
    add_update(keeper, buffer, open_unread(eval, buffer), after);
}

/* ---- Forms */

/* A number stays a constant until it changes, as a count does. The few values of a bool are phases. */
static bool needs_buffer(const Keeper *keeper, Past past, Item after, bool is_choice) {
    if (!is_leaf(after)) return false;
    if (!is_constant(after) || (past.form && past.form->buffer && past.before.kind == after.kind))
        return true;
    if (is_choice || after.kind == ITEM_BOOL || after.is_dtype || items_identical(past.before, after))
        return false;
    /* Outside a recording, a constant may have come from the data. */
    return past.before.kind == after.kind || !context_is_recording(keeper->eval->context);
}

static Item lasting_constant(Keeper *keeper, Item item) {
    if (item.kind == ITEM_STRING || item.kind == ITEM_PATH)
        return text_item(item.kind, arena_string(&keeper->draft->arena, item.text));
    if (is_constant(item) || item.kind == ITEM_NONE || item.kind == ITEM_FUNCTION || item.kind == ITEM_CLASS)
        return item;
    if (item.kind == ITEM_LOST)
        return eval_refuse(keeper->eval, "the attribute '%s' %s", keeper->name, item.text);
    if (item.kind == ITEM_MAYBE || item.kind == ITEM_ROWS)
        return eval_refuse(keeper->eval, "%s '%s' after the call must not depend on data",
                           item.kind == ITEM_MAYBE ? "whether there is a None in" : "the length of a list in",
                           keeper->name);
    return eval_refuse(keeper->eval, "the call changes '%s', which cannot keep a %s between calls",
                       keeper->name, item_type_name(item));
}

static Item part_at(Item item, Item like, int index) {
    return item.kind == like.kind && !is_module_item(item) && index < items_of(item).count
               ? items_of(item).at[index]
               : NO_ITEM;
}

static void keep_item(Keeper *keeper, Form *form, Past past, Item after, bool is_choice) {
    Evaluation *eval = keeper->eval;
    DESCEND_OR_RETURN(eval_descend(eval), );
    eval_move_to_edit(eval, has_collection(after) ? after.collection : NULL, -1);
    const Reference *reference =
        after.kind == ITEM_TENSOR
            ? reference_for(&keeper->parameters, &keeper->draft->arena, after.tensor, past.name)
            : NULL;
    if (reference) {
        *form = (Form){{ITEM_TENSOR}, .reference = reference};
        keeper->reforms |= !items_identical(past.before, after);
        return;
    }
    if (needs_buffer(keeper, past, after, is_choice)) {
        keep_in_buffer(keeper, form, past, after);
        return;
    }
    if (after.kind < ITEM_LIST || after.kind > ITEM_ENUM || is_module_item(after)) {
        form->item = lasting_constant(keeper, after);
        keeper->reforms |= !items_identical(past.before, after);
        return;
    }
    Arena *arena = &keeper->draft->arena;
    Contents contents = contents_after(keeper, after);
    int count = contents.items.count;
    *form = (Form){{after.kind},
                   .class_def = after.collection->class_def,
                   .count = count,
                   .parts = ARENA_NEW(arena, Form, count),
                   .keys = contents.keys.count ? ARENA_NEW(arena, Item, count) : NULL};
    keeper->reforms |= past.before.kind != after.kind || items_of(past.before).count != count ||
                       past.before.collection->class_def != form->class_def ||
                       !same_keys(past.before.collection->contents, contents);
    for (int i = 0; i < count && eval_ok(eval); i++) {
        if (form->keys) form->keys[i] = lasting_constant(keeper, contents.keys.at[i]);
        bool had_part = past.form && past.form->item.kind == after.kind && i < past.form->count;
        Past part = {part_at(past.original, after, i), part_at(past.before, after, i),
                     had_part ? &past.form->parts[i] : NULL,
                     arena_format(&eval->arena, "%s[%d]", past.name, i)};
        keep_item(keeper, &form->parts[i], part, contents.items.at[i], after.kind == ITEM_ENUM);
    }
}

static void spell_constant(Text *text, Item item) {
    text_format(text, "%d:", item.kind);
    if (item.kind == ITEM_FLOAT) text_format(text, "%a", item.real);
    if (item.kind == ITEM_INT || item.kind == ITEM_BOOL)
        text_format(text, "%lld/%d", (long long)int_of(item), item.is_dtype);
    if (item.kind == ITEM_STRING || item.kind == ITEM_PATH)
        text_format(text, "%zu/%s", strlen(item.text), item.text);
    if (item.kind == ITEM_FUNCTION) text_format(text, "%p", (const void *)item.function);
    if (item.kind == ITEM_CLASS) text_format(text, "%p", (const void *)item.class_def);
}

static void spell_form(Text *text, const Form *form) {
    if (form->reference) {
        spell_reference(text, form->reference);
    } else if (form->buffer) {
        text_format(text, "%d*%u", form->item.kind, form->marks);
    } else if (has_collection(form->item)) {
        text_format(text, "%d(%p", form->item.kind, (const void *)form->class_def);
        for (int i = 0; i < form->count; i++) {
            text_put(text, ",");
            if (form->keys) spell_constant(text, form->keys[i]);
            text_put(text, "=");
            spell_form(text, &form->parts[i]);
        }
        text_put(text, ")");
    } else {
        spell_constant(text, form->item);
    }
}

/* ---- Attributes */

/* An assignment that an ordinary buffer or parameter can take. */
static bool keep_in_own_weight(Keeper *keeper, Item before, Item after) {
    Evaluation *eval = keeper->eval;
    if (before.kind != ITEM_TENSOR || after.kind != ITEM_TENSOR ||
        reference_for(&keeper->parameters, &eval->arena, after.tensor, keeper->name) ||
        !keeps_type(eval, tensor_type(before.tensor), tensor_type(after.tensor)))
        return false;
    check_stored_assignment(eval, before.tensor, after.tensor, keeper->name);
    add_update(keeper, before.tensor, before.tensor, after);
    return true;
}

/* A mark only forbids writes, so a new one may as well hold before the call. */
static void keep_marks(Keeper *keeper, int module, int place, Item after, bool is_assigned) {
    Evaluation *eval = keeper->eval;
    const Phase *phase = keeper->attributes->phase;
    unsigned earlier = 0;
    for (int i = 0; phase && i < phase->marked.count; i++)
        if (phase->marked.at[i].module == module && phase->marked.at[i].place == place)
            earlier = phase->marked.at[i].marks;
    unsigned marks = earlier & ~MARK_SHARED;
    Item before = eval->modules.at[module]->contents.items.at[place];
    if (is_assigned) marks = layout_marks(eval, after.tensor, stored_layout(eval, before.tensor));
    if (sharing_includes(&keeper->sharing, after)) marks |= MARK_SHARED;
    keeper->adds_buffers |= (marks & ~earlier) != 0;
    keeper->reforms |= (earlier & ~marks) != 0;
    if (marks)
        VEC_PUSH(&keeper->draft->arena, &keeper->draft->marked, (MarkedAttribute){module, place, marks});
}

static void keep_attribute(Keeper *keeper, int module, int place) {
    Evaluation *eval = keeper->eval;
    const Collection *object = eval->modules.at[module];
    const ChangedAttribute *earlier = phase_attribute(keeper->attributes->phase, module, place);
    Item before = object->contents.items.at[place];
    Item after = journal_contents(keeper->journal, object).items.at[place];
    keeper->module = object->module;
    keeper->name = object->contents.keys.at[place].text;
    keeper->was_changed = earlier;
    eval_move_to_edit(eval, object, place);
    bool unchanged = is_unchanged(keeper, before, after);
    if (!unchanged || !items_identical(before, after)) check_unshared(keeper, after);
    if (!earlier && (unchanged || keep_in_own_weight(keeper, before, after))) {
        keep_marks(keeper, module, place, after, !unchanged);
        return;
    }
    if (!strcmp(keeper->name, "training"))
        eval_refuse(eval, "a call cannot change a module's mode, which is the caller's to set");
    Form *form = ARENA_NEW(&keeper->draft->arena, Form, 1);
    Past past = {attribute_original(keeper->attributes, module, place), before,
                 earlier ? earlier->form : NULL, keeper->name};
    keep_item(keeper, form, past, after, false);
    VEC_PUSH(&keeper->draft->arena, &keeper->draft->attributes, (ChangedAttribute){module, place, form});
}

/* The script's phase that is like the draft. */
static const Phase *intern_draft(Keeper *keeper) {
    tj_script *script = keeper->eval->script;
    Phase *draft = keeper->draft;
    if ((!draft->attributes.count && !draft->marked.count) || !eval_ok(keeper->eval)) return NULL;
    SCRATCH_TEXT(spelling, eval_env(keeper->eval));
    for (int i = 0; i < draft->attributes.count; i++) {
        ChangedAttribute *attribute = &draft->attributes.at[i];
        int key[] = {attribute->module, attribute->place};
        map_put(&draft->arena, &draft->by_place, key, sizeof key, attribute);
        text_format(&spelling, ";%d.%d=", attribute->module, attribute->place);
        spell_form(&spelling, attribute->form);
    }
    for (int i = 0; i < draft->marked.count; i++) {
        MarkedAttribute marked = draft->marked.at[i];
        text_format(&spelling, "&%d.%d*%u", marked.module, marked.place, marked.marks);
    }
    const Phase *known = map_get_string(&script->phases, text_string(&spelling));
    if (known || !eval_ok(keeper->eval)) return known;
    if (script->phases.count == MAX_PHASES)
        return env_fail_null(
            eval_env(keeper->eval), TJ_ERROR_LIMIT,
            "the attributes have taken %d forms; keep what grows with each call in one tensor", MAX_PHASES);
    bool kept = arena_retain(&script->source.arena, draft) &&
                map_put_string(&script->source.arena, &script->phases, text_string(&spelling), draft);
    return kept ? draft : NULL;
}

static void write_buffers(Keeper *keeper, Tensors outputs) {
    Evaluation *eval = keeper->eval;
    for (int i = 0; keeper->updates.count && i < outputs.count; i++) {
        tj_tensor *copy = tj_clone_at(NULL, outputs.at[i]);
        outputs.at[i] = tj_name(outputs.at[i]) ? tj_named(copy, tj_name(outputs.at[i])) : copy;
    }
    for (int i = 0; i < keeper->updates.count && eval_ok(eval); i++) {
        const Update *update = &keeper->updates.at[i];
        if (update->keeps_type) {
            tj_assign_at(NULL, update->target, tj_tensor_operand(update->next));
            continue;
        }
        state_replace(update->buffer, update->next);
        VEC_PUSH(&eval->arena, &keeper->attributes->reshapings,
                 (Reshaping){update->buffer, *tensor_type(update->next)});
    }
}

/* Where a phase or a decision picks among graphs, the next may only read a buffer that this one writes. It
 * must not build that in. */
static void let_written_buffers_vary(const Keeper *keeper) {
    Evaluation *eval = keeper->eval;
    for (int module = 0; module < eval->modules.count; module++) {
        const Collection *object = eval->modules.at[module];
        Items before = object->contents.items, after = journal_contents(keeper->journal, object).items;
        for (int place = 0; place < before.count; place++) {
            tj_tensor *tensor = before.at[place].kind == ITEM_TENSOR ? before.at[place].tensor : NULL;
            const Declared *declared = map_get_pointer(&eval->declared, tensor);
            if (declared && declared->kind == PORT_BUFFER &&
                (after.at[place].tensor != tensor || is_stored_written(eval, tensor)))
                weight_let_vary(tensor);
        }
    }
}

static void keep_all(Keeper *keeper) {
    Evaluation *eval = keeper->eval;
    check_globals(keeper);
    for (int module = 0; module < eval->modules.count; module++) {
        const Collection *object = eval->modules.at[module];
        Items before = object->contents.items, after = journal_contents(keeper->journal, object).items;
        for (int place = 0; place < before.count; place++)
            if (!phase_attribute(keeper->attributes->phase, module, place))
                parameters_add(&keeper->parameters, module, place, before.at[place], after.at[place]);
    }
    for (int module = 0; module < eval->modules.count; module++) {
        const Collection *object = eval->modules.at[module];
        Items before = object->contents.items, after = journal_contents(keeper->journal, object).items;
        for (int place = 0; place < before.count; place++) {
            count_holders(keeper, after.at[place]);
            sharing_add(&keeper->sharing, after.at[place],
                        !is_unchanged(keeper, before.at[place], after.at[place]));
        }
    }
    Whereabouts end = eval_whereabouts(eval);
    for (int module = 0; module < eval->modules.count; module++)
        for (int place = 0; place < eval->modules.at[module]->contents.items.count && eval_ok(eval);
             place++) {
            keep_attribute(keeper, module, place);
            eval_return_to(eval, &end);
        }
}

void attributes_keep(Attributes *attributes, const Journal *journal, Tensors outputs) {
    Evaluation *eval = attributes->eval;
    attributes->next = attributes->phase;
    if (eval_ok(eval) && (journal->changes.count || eval->has_written_stored)) {
        AUTO_RELEASE Phase *draft = arena_object_new(eval_env(eval), sizeof *draft);
        if (!draft) return;
        draft->script = eval->script;
        Keeper keeper = {attributes, eval, journal, .parameters = {eval}, .draft = draft};
        keeper.sharing = (Sharing){eval, journal, &keeper.parameters};
        keep_all(&keeper);
        attributes->next = intern_draft(&keeper);
        write_buffers(&keeper, outputs);
        bool moves = attributes->next != attributes->phase;
        if (eval_ok(eval) && (attributes->next || eval->decided.count)) let_written_buffers_vary(&keeper);
        attributes->only_adds_buffers = moves && keeper.adds_buffers && !keeper.reforms;
        attributes->only_sets_constants = moves && !keeper.adds_buffers;
    }
    module_enter_phase(eval->root, attributes->next, eval->script);
}
