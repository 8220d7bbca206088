/* The inputs of an exported program, and what it assumes of them: the ranges of its symbols, the axes that
 * follow from others, and its guards. */
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/integers.h"

#include <inttypes.h>
#include <string.h>

/* PyTorch gives a dynamic axis this lower bound unasked, and does not hold a call to it. */
enum { IMPLIED_LOWER_BOUND = 2 };
enum { STAND_IN_EXTENT = 2, MOST_FACTS = 32 };

typedef struct Feeding {
    Replay *replay;
    Evaluation *eval;
    const ImportArgument **arguments; /* for each input of the graph, or NULL */
    bool fixed;
    int fact_count;
    Map example_of_symbol; /* an Item for each of PyTorch's symbols, for the examples' shapes */
} Feeding;

/* NULL for a weight, and for an argument that the export has built in. */
static const ExportedValue *user_input(const ExportedProgram *program, int index) {
    const ExportedArgument *input = &program->graph->inputs.at[index];
    return program->inputs[index].role == ROLE_USER && input->kind == ARGUMENT_VALUE ? input->value : NULL;
}

/* ---- Which argument is for which input */

static int find_named(const ExportedProgram *program, const char *name) {
    for (int i = 0; i < program->graph->inputs.count; i++)
        if (user_input(program, i) && !strcmp(user_input(program, i)->name, name)) return i;
    return -1;
}

static void match_arguments(Feeding *feeding, const ImportOptions *options) {
    const ExportedProgram *program = feeding->replay->program;
    int count = program->graph->inputs.count;
    for (int i = 0; i < options->argument_count; i++) {
        const char *name = options->arguments[i].name;
        int index = name ? find_named(program, name) : -1;
        if (index >= 0) feeding->arguments[index] = &options->arguments[i];
        if (name && index < 0) eval_fail(feeding->eval, "the model has no input \"%s\"", name);
    }
    for (int i = 0, next = 0; i < options->argument_count; i++) {
        if (options->arguments[i].name) continue;
        while (next < count && (!user_input(program, next) || feeding->arguments[next]))
            next++;
        if (next < count)
            feeding->arguments[next] = &options->arguments[i];
        else
            eval_fail(feeding->eval, "the model has no input %d", i);
    }
}

/* ---- Axes */

static Item bind_symbol(Feeding *feeding, Map *symbols, const Linear *linear, Item size) {
    Evaluation *eval = feeding->eval;
    Item scaled = number_op(eval, "sub", size, int_item(linear->offset));
    Item symbol = linear->scale == 1 ? scaled : number_op(eval, "floordiv", scaled, int_item(linear->scale));
    map_put_string(&eval->arena, symbols, linear->symbol, ARENA_KEEP(&eval->arena, symbol));
    return symbol;
}

static Type given_type(const ImportArgument *argument) {
    return argument->type ? *argument->type : type_of_array(argument->example);
}

static bool fits_recorded(const Type *given, const ExportedType *recorded) {
    bool fits = given->dtype == recorded->dtype && given->rank == recorded->rank;
    for (int axis = 0; fits && axis < given->rank; axis++)
        fits = recorded->sizes[axis].formula || !dim_is_const(given->dims[axis]) ||
               given->dims[axis].constant == recorded->sizes[axis].value;
    return fits;
}

/* The extent that the caller has shown for the axis, else -1. */
static int64_t shown_extent(const ImportArgument *argument, int axis) {
    if (argument && argument->example) return argument->example->shape[axis];
    return argument && dim_is_const(argument->type->dims[axis]) ? argument->type->dims[axis].constant : -1;
}

/* So that an input for which nothing is shown gets an example that goes with the others. */
static void note_shown_extents(Feeding *feeding, const ExportedType *type, const ImportArgument *argument) {
    Linear linear;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->sizes[axis].formula && shown_extent(argument, axis) >= 0 &&
            formula_is_linear(feeding->replay, type->sizes[axis].formula, &linear) &&
            !map_get_string(&feeding->example_of_symbol, linear.symbol))
            bind_symbol(feeding, &feeding->example_of_symbol, &linear,
                        int_item(shown_extent(argument, axis)));
}

static int64_t example_extent(const Feeding *feeding, ExportedSize size, const Linear *linear) {
    const Item *symbol = linear->symbol ? map_get_string(&feeding->example_of_symbol, linear->symbol) : NULL;
    int64_t extent;
    if (symbol && checked_mul(int_of(*symbol), linear->scale, &extent) &&
        checked_add(extent, linear->offset, &extent) && extent >= 0)
        return extent;
    return size.value < 0 ? STAND_IN_EXTENT : size.value;
}

/* An axis that follows from others has a symbol of its own, as a port needs, and a guard ties it to them. */
static Dim dynamic_extent(Feeding *feeding, const ExportedValue *input, int axis,
                          const ImportArgument *argument) {
    Replay *replay = feeding->replay;
    Arena *arena = &feeding->eval->arena;
    ExportedSize size = input->type->sizes[axis];
    Linear linear;
    if (!formula_is_linear(replay, size.formula, &linear)) linear = (Linear){0};
    const Item *bound = linear.symbol ? map_get_string(&replay->symbols, linear.symbol) : NULL;
    bool is_symbol = linear.symbol && linear.scale == 1 && linear.offset == 0;
    int64_t example = shown_extent(argument, axis);
    bool shown = example >= 0;
    if (!shown) example = example_extent(feeding, size, &linear);

    Dim extent;
    if (argument && argument->type) {
        extent = argument->type->dims[axis];
    } else if (feeding->fixed) {
        extent = dim_const(example);
    } else if (is_symbol && bound && !bound->tensor &&
               (dim_is_const(bound->dim) || dim_symbol_name(bound->dim))) {
        int64_t earlier;
        bool agrees =
            !shown || (bindings_evaluate(&replay->examples, bound->dim, &earlier) && earlier == example);
        extent = agrees ? bound->dim : dim_const(example);
    } else {
        const char *name =
            is_symbol && !bound ? linear.symbol : arena_format(arena, "%s_%d", input->name, axis);
        extent = name ? dim_symbol(arena, name) : dim_const(example);
    }
    if (dim_symbol_name(extent) && !bindings_cover(&replay->examples, extent)) {
        bindings_set(&replay->examples, dim_symbol_name(extent), example);
        recording_hint(feeding->eval->context, dim_symbol_name(extent), example);
    }
    if (linear.symbol && !bound) {
        bindings_evaluate(&replay->examples, extent, &example);
        bind_symbol(feeding, &replay->symbols, &linear, dim_item(extent));
        Item symbol = bind_symbol(feeding, &replay->example_symbols, &linear, int_item(example));
        replay->examples_are_tiny |= int_of(symbol) < IMPLIED_LOWER_BOUND;
    }
    return extent;
}

/* ---- Inputs */

static Label recorded_label(const ExportedType *type) {
    Label label = {0};
    label_append(&label, "%s[", dtype_short_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        if (axis) label_append(&label, ", ");
        if (type->sizes[axis].formula)
            label_append(&label, "?");
        else
            label_append(&label, "%" PRId64, type->sizes[axis].value);
    }
    label_append(&label, "]");
    return label;
}

static const ExportedType *type_of_input(const ExportedValue *input) {
    static const ExportedType numbers[] = {
        [EXPORTED_INT] = {TJ_INT64}, [EXPORTED_BOOL] = {TJ_BOOL}, [EXPORTED_FLOAT] = {TJ_FLOAT64}};
    return input->kind == EXPORTED_TENSOR ? input->type : &numbers[input->kind];
}

static void check_argument(Feeding *feeding, const ExportedValue *input, const ImportArgument *argument) {
    if (!argument->type && !argument->example) {
        eval_fail(feeding->eval, "input \"%s\" has no shape", input->name);
        return;
    }
    Type given = given_type(argument);
    if (fits_recorded(&given, type_of_input(input)))
        note_shown_extents(feeding, type_of_input(input), argument);
    else
        eval_fail(feeding->eval, "input \"%s\" is %s, which %s does not fit", input->name,
                  recorded_label(type_of_input(input)).text, type_label(&given).text);
}

static Item feed_number(Feeding *feeding, const ExportedValue *input, tj_tensor *scalar) {
    static const ItemKind kinds[] = {
        [EXPORTED_INT] = ITEM_INT, [EXPORTED_BOOL] = ITEM_BOOL, [EXPORTED_FLOAT] = ITEM_FLOAT};
    Replay *replay = feeding->replay;
    Item number = number_from_tensor(feeding->eval, kinds[input->kind], scalar);
    Linear linear;
    if (input->size.formula && formula_is_linear(replay, input->size.formula, &linear) &&
        !map_get_string(&replay->symbols, linear.symbol))
        bind_symbol(feeding, &replay->symbols, &linear, number);
    return number;
}

static Item feed_input(Feeding *feeding, const ExportedValue *input, const ImportArgument *argument) {
    Evaluation *eval = feeding->eval;
    const ExportedType *recorded = type_of_input(input);
    Type type = {.dtype = recorded->dtype, .rank = recorded->rank};
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = recorded->sizes[axis].formula ? dynamic_extent(feeding, input, axis, argument)
                                                        : dim_const(recorded->sizes[axis].value);
    tj_tensor *tensor =
        recording_input(eval->context, input->name, &type, argument ? argument->example : NULL);
    if (!tensor) return NO_ITEM;
    if (input->kind != EXPORTED_TENSOR) return feed_number(feeding, input, tensor);
    take_recorded_order(eval, tensor, recorded);
    note_input(eval, tensor, input->name);
    return tensor_item(tensor);
}

static Item built_in_input(const ExportedArgument *input) {
    switch (input->kind) {
    case ARGUMENT_BOOL: return bool_item(input->integer);
    case ARGUMENT_INT: return int_item(input->integer);
    case ARGUMENT_FLOAT: return float_item(input->real);
    default: return NONE_ITEM;
    }
}

/* ---- Assumptions */

/* A multiple of a symbol and a constant, at most. Every later comparison of sizes tries each fact, and with
 * divisions in them that search takes very long. */
static bool is_plain(Dim dim) {
    if (!dim.sum) return true;
    const DimTerm *term = dim.sum->terms;
    return dim.sum->term_count == 1 && term->atom_count == 1 && term->atoms[0]->kind == ATOM_SYMBOL;
}

/* Fails at once if the examples break it, since recording the program again would not help. */
static void assume(Feeding *feeding, Item condition, const char *format, ...) PRINTF_LIKE(3, 4);
static void assume(Feeding *feeding, Item condition, const char *format, ...) {
    Evaluation *eval = feeding->eval;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(&eval->arena, format, arguments);
    va_end(arguments);
    if (!eval_ok(eval)) return;
    const Comparison *c = condition.comparison;
    Bindings *examples = &feeding->replay->examples;
    int64_t left, right;
    bool is_broken =
        is_known(condition, false) ||
        (c && bindings_cover(examples, c->left) && bindings_cover(examples, c->right) &&
         bindings_evaluate(examples, c->left, &left) && bindings_evaluate(examples, c->right, &right) &&
         !relation_holds(left, c->relation, right));
    if (is_broken)
        env_fail(eval_env(eval), TJ_ERROR_GUARD, "%s", message);
    else if (eval_require(eval, condition, message) && c && is_plain(c->left) && is_plain(c->right) &&
             feeding->fact_count++ < MOST_FACTS)
        journal_assume(eval, condition);
}

static void assume_extents(Feeding *feeding, const ExportedValue *input, Item tensor) {
    Evaluation *eval = feeding->eval;
    for (int axis = 0; axis < input->type->rank && eval_ok(eval); axis++) {
        const char *formula = input->type->sizes[axis].formula;
        Item wanted = formula ? formula_value(feeding->replay, formula) : NO_ITEM;
        if (formula && wanted.kind != ITEM_INT)
            eval_refuse(eval, "axis %d of input \"%s\" is %.200s, which does not follow from the other axes",
                        axis, input->name, formula);
        if (wanted.kind != ITEM_INT) continue;
        Item extent = dim_item(tensor_type(tensor.tensor)->dims[axis]);
        assume(feeding, number_op(eval, "eq", extent, wanted),
               "the program was exported for an axis %d of \"%s\" that is %s", axis, input->name,
               wanted.tensor ? "given by another input" : dim_label(wanted.dim).text);
    }
}

/* The first axis that is the symbol, for messages. */
static const char *describe_symbol(Feeding *feeding, const char *symbol) {
    const ExportedProgram *program = feeding->replay->program;
    Arena *arena = &feeding->eval->arena;
    const char *spelled = arena_format(arena, "Symbol('%s'", symbol);
    for (int i = 0; spelled && i < program->graph->inputs.count && eval_spend(feeding->eval, 1); i++) {
        const ExportedValue *input = user_input(program, i);
        for (int axis = 0; input && input->type && axis < input->type->rank; axis++) {
            const char *formula = input->type->sizes[axis].formula;
            if (formula && !strncmp(formula, spelled, strlen(spelled)))
                return arena_format(arena, "axis %d of \"%s\"", axis, input->name);
        }
    }
    return symbol;
}

static void assume_range(Feeding *feeding, const ExportedRange *range) {
    Evaluation *eval = feeding->eval;
    const Item *symbol = map_get_string(&feeding->replay->symbols, range->symbol);
    const char *subject = symbol ? describe_symbol(feeding, range->symbol) : NULL;
    if (!subject) return;
    if (range->least != INT64_MIN) {
        int64_t least = range->least > IMPLIED_LOWER_BOUND ? range->least : min_int(range->least, 0);
        assume(feeding, number_op(eval, "ge", *symbol, int_item(least)),
               "the program was exported for %s of at least %" PRId64, subject, least);
    }
    if (range->most != INT64_MAX)
        assume(feeding, number_op(eval, "le", *symbol, int_item(range->most)),
               "the program was exported for %s of at most %" PRId64, subject, range->most);
}

/* Without the guard, only the shapes of the export itself are certain to be right. */
static void assume_exported_shapes(Feeding *feeding, const char *guard) {
    const Replay *replay = feeding->replay;
    for (int i = 0; i < replay->inputs.count && eval_spend(feeding->eval, 1); i++) {
        const ExportedValue *input = user_input(replay->program, i);
        int rank = !input ? 0 : input->type ? input->type->rank : input->kind == EXPORTED_INT;
        for (int axis = 0; axis < rank; axis++) {
            Item own = replay->inputs.at[i];
            if (input->type) own = dim_item(tensor_type(own.tensor)->dims[axis]);
            int64_t exported = input->type ? input->type->sizes[axis].value : input->size.value;
            assume(feeding, number_op(feeding->eval, "eq", own, int_item(exported)),
                   "the guard `%.200s` is not understood, so the program takes only the sizes that it was "
                   "exported with",
                   guard);
        }
    }
}

static void assume_guard(Feeding *feeding, const char *guard) {
    /* Nothing here depends on how the caller stores an input. */
    if (strstr(guard, ".stride()") || strstr(guard, ".storage_offset()")) return;
    Item condition = formula_value(feeding->replay, guard);
    if (condition.kind == ITEM_BOOL)
        assume(feeding, condition, "the program was exported for inputs with %.300s", guard);
    else
        assume_exported_shapes(feeding, guard);
}

bool replay_inputs(Replay *replay, const ImportOptions *options, bool fixed) {
    Evaluation *eval = &replay->eval;
    const ExportedProgram *program = replay->program;
    int count = program->graph->inputs.count;
    Feeding feeding = {replay, eval, ARENA_NEW(&eval->arena, const ImportArgument *, count), fixed};
    if (!feeding.arguments) return false;
    match_arguments(&feeding, options);
    for (int i = 0; i < count && eval_ok(eval); i++)
        if (feeding.arguments[i]) check_argument(&feeding, user_input(program, i), feeding.arguments[i]);
    for (int i = 0; i < count && eval_ok(eval); i++) {
        const ExportedValue *input = user_input(program, i);
        items_add(eval, &replay->inputs,
                  input                                  ? feed_input(&feeding, input, feeding.arguments[i])
                  : program->inputs[i].role == ROLE_USER ? built_in_input(&program->graph->inputs.at[i])
                                                         : replay_weight(replay, i));
    }
    for (int i = 0; i < program->ranges.count && eval_ok(eval); i++)
        assume_range(&feeding, &program->ranges.at[i]);
    for (int i = 0; i < count && eval_ok(eval); i++)
        if (user_input(program, i) && user_input(program, i)->type)
            assume_extents(&feeding, user_input(program, i), replay->inputs.at[i]);
    for (int i = 0; i < program->guards.count && eval_ok(eval); i++)
        assume_guard(&feeding, program->guards.at[i]);
    return eval_ok(eval);
}
