/* Printing graphs and models as .tjir. A graph need not be valid: printing is how a broken one is looked at.
 */
#include "serialize/tjir/tjir.h"

#include "serialize/reading/reading.h"
#include "serialize/tjir/base64.h"
#include "serialize/tjir/callee.h"
#include "serialize/tjir/numbers.h"
#include "serialize/tjir/syntax.h"

#include <string.h>

enum {
    MOST_LISTED_ELEMENTS = 32,
    BYTES_PER_ENCODED_LINE = 78,
    MOST_INPUTS_ON_ONE_LINE = 3,
    FLUSH_SIZE = 1 << 18,
};

typedef struct Printer {
    Text *text;
    FileWriter *file; /* if set, the text is moved there as it grows */
    TjirStyle style;
    /* For the graph that is being printed: */
    Arena scratch;
    Map labels;    /* from a value to its Reference */
    Map last_used; /* from a name to the latest Reference with it */
    int unnamed_count;
    Arena *spelling_arena; /* if set, `spellings` gets each value's label, by id */
    const char **spellings;
} Printer;

/* How a value is referred to: `%name`, `%name~2` for the second of that name, or `%7`. */
typedef struct Reference {
    const char *name;
    int number;
} Reference;

static void put(Printer *printer, const char *string) {
    text_put(printer->text, string);
}

static void flush(Printer *printer, size_t least) {
    Text *text = printer->text;
    if (!printer->file || text->length < least) return;
    file_write(printer->file, text->bytes, text->length);
    text->length = 0;
    text->bytes[0] = '\0';
}

static void start_line(Printer *printer, int depth) {
    flush(printer, FLUSH_SIZE);
    text_format(printer->text, "\n%*s", 2 * depth, "");
}

/* ---- Names */

static void print_name(Printer *printer, const char *name) {
    bool bare = *name && !is_digit(*name);
    for (const char *c = name; *c && bare; c++)
        bare = is_word_character(*c) || strchr(NAME_MARKS, *c);
    if (bare)
        put(printer, name);
    else
        print_quoted(printer->text, name);
}

static const char *spelling_of(Arena *arena, const Reference *reference) {
    if (!reference->name) return arena_format(arena, "%d", reference->number);
    return reference->number > 1 ? arena_format(arena, "%s~%d", reference->name, reference->number)
                                 : reference->name;
}

static const Reference *new_reference(Printer *printer, const Value *value, const char *name) {
    Reference *reference = ARENA_NEW(&printer->scratch, Reference, 1);
    if (!reference) return NULL;
    const Reference *namesake = name ? map_get_string(&printer->last_used, name) : NULL;
    *reference = (Reference){name, !name ? printer->unnamed_count++ : namesake ? namesake->number + 1 : 1};
    if (name) map_put_string(&printer->scratch, &printer->last_used, name, reference);
    map_put_pointer(&printer->scratch, &printer->labels, value, reference);
    if (printer->spelling_arena)
        printer->spellings[value->id] = spelling_of(printer->spelling_arena, reference);
    return reference;
}

static void print_value(Printer *printer, const Value *value) {
    const Reference *reference = map_get_pointer(&printer->labels, value);
    if (!reference && value) reference = new_reference(printer, value, value->name);
    put(printer, "%");
    if (!reference) {
        put(printer, "?");
    } else if (!reference->name) {
        text_format(printer->text, "%d", reference->number);
    } else {
        print_name(printer, reference->name);
        if (reference->number > 1) text_format(printer->text, "~%d", reference->number);
    }
}

static void print_values(Printer *printer, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (i) put(printer, ", ");
        print_value(printer, values[i]);
    }
}

/* ---- Types, arrays and attributes */

static void print_dims(Printer *printer, Dims dims) {
    put(printer, "[");
    for (int i = 0; i < dims.count; i++) {
        if (i) put(printer, ", ");
        dim_print(printer->text, dims.at[i]);
    }
    put(printer, "]");
}

static void print_type(Printer *printer, const Type *type) {
    put(printer, dtype_short_name(type->dtype));
    print_dims(printer, type_dims(type));
}

static void print_declarations(Printer *printer, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (i) put(printer, ", ");
        print_value(printer, values[i]);
        put(printer, ": ");
        print_type(printer, &values[i]->type);
    }
}

static void print_encoded(Printer *printer, const uint8_t *bytes, size_t size) {
    char line[1 + BYTES_PER_ENCODED_LINE / 3 * 4] = "\n";
    put(printer, "base64\"");
    for (size_t done = 0; done < size && !env_failed(printer->text->env); done += BYTES_PER_ENCODED_LINE) {
        size_t piece = size - done < BYTES_PER_ENCODED_LINE ? size - done : BYTES_PER_ENCODED_LINE;
        base64_encode(bytes + done, piece, line + 1);
        text_append(printer->text, line, 1 + base64_length(piece));
        flush(printer, FLUSH_SIZE);
    }
    put(printer, "\"");
}

static void print_data(Printer *printer, const Array *array) {
    if (array->rank == 0)
        element_print(printer->text, array->dtype, array->data);
    else if (array->count <= MOST_LISTED_ELEMENTS)
        elements_print(printer->text, array->dtype, array->data, array->count);
    else if (printer->style.elide_data)
        put(printer, "...");
    else
        print_encoded(printer, array->data, array_bytes(array));
}

static void print_array(Printer *printer, const Array *array) {
    Type type = type_of_array(array);
    print_type(printer, &type);
    put(printer, " ");
    print_data(printer, array);
}

static void print_attr_value(Printer *printer, AttrKind kind, const void *field) {
    const Ints *ints = field;
    switch (kind) {
    case ATTR_INT: element_print(printer->text, TJ_INT64, field); break;
    case ATTR_BOOL: element_print(printer->text, TJ_BOOL, field); break;
    case ATTR_REAL: element_print(printer->text, TJ_FLOAT64, field); break;
    case ATTR_DTYPE: put(printer, dtype_short_name(*(const tj_dtype *)field)); break;
    case ATTR_MODE: print_quoted(printer->text, mode_spelling(*(const Mode *)field)); break;
    case ATTR_STRING: print_quoted(printer->text, *(const char *const *)field); break;
    case ATTR_INTS: elements_print(printer->text, TJ_INT64, ints->at, ints->count); break;
    case ATTR_DIMS: print_dims(printer, *(const Dims *)field); break;
    case ATTR_CALLEE: callee_print(printer->text, *(const CustomCallee *const *)field); break;
    case ATTR_ARRAY: print_array(printer, *(Array *const *)field); break;
    }
}

static void print_attr_list(Printer *printer, const Attrs *attrs) {
    int printed = 0;
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++) {
        if (!attr_present(attrs, key)) continue;
        text_format(printer->text, "%s%s = ", printed++ ? ", " : "", attr_table[key].name);
        print_attr_value(printer, attr_table[key].kind, attr_field(attrs, key));
    }
}

static void print_attrs(Printer *printer, const Attrs *attrs) {
    if (attrs_equal(attrs, &no_attrs)) return;
    put(printer, " {");
    print_attr_list(printer, attrs);
    put(printer, "}");
}

void attrs_print(Text *text, const Attrs *attrs, TjirStyle style) {
    print_attr_list(&(Printer){.text = text, .style = style}, attrs);
}

/* ---- Nodes */

static void print_origin(Printer *printer, Origin origin) {
    if (origin.place) {
        put(printer, " at ");
        print_quoted(printer->text, origin.place);
    }
    if (origin.module) {
        put(printer, " in ");
        print_quoted(printer->text, origin.module);
    }
}

static void print_note(Printer *printer, const char *note) {
    put(printer, "  # ");
    for (const char *c = note; *c; c++)
        text_append(printer->text, (unsigned char)*c < ' ' ? " " : c, 1);
}

static void print_nodes(Printer *printer, const Block *block, int depth);

static void print_block(Printer *printer, const Node *node, int index, int depth) {
    const Block *block = node->blocks[index];
    text_format(printer->text, " %s ", block_keyword(node->op, index));
    if (block->parameters.count) {
        put(printer, "(");
        print_declarations(printer, block->parameters.at, block->parameters.count);
        put(printer, ") ");
    }
    put(printer, "{");
    print_nodes(printer, block, depth + 1);
    if (block->results.count) {
        start_line(printer, depth + 1);
        put(printer, "yield ");
        print_values(printer, block->results.at, block->results.count);
    }
    start_line(printer, depth);
    put(printer, "}");
}

static void print_nodes(Printer *printer, const Block *block, int depth) {
    FOR_EACH_NODE (node, block) {
        start_line(printer, depth);
        print_declarations(printer, node->results, node->result_count);
        text_format(printer->text, "%s%s(", node->result_count ? " = " : "", op_name(node->op));
        print_values(printer, node->inputs, node->input_count);
        put(printer, ")");
        print_attrs(printer, node->attrs);
        if (!printer->style.omit_origins) print_origin(printer, node->origin);
        for (int i = 0; i < node->block_count; i++)
            print_block(printer, node, i, depth);
        if (node->note) print_note(printer, node->note);
    }
}

/* ---- Graphs and models */

static void print_port_kind(Printer *printer, PortKind kind) {
    if (kind != PORT_ARGUMENT) text_format(printer->text, "%s ", port_kind_name(kind));
}

static void print_inputs(Printer *printer, const Graph *graph) {
    bool one_line = graph->inputs.count <= MOST_INPUTS_ON_ONE_LINE;
    put(printer, "(");
    for (int i = 0; i < graph->inputs.count; i++) {
        if (i) put(printer, one_line ? ", " : ",");
        if (!one_line) start_line(printer, 2);
        Port port = graph->inputs.at[i];
        print_port_kind(printer, port.kind);
        new_reference(printer, graph->body->parameters.at[i], port.name[0] ? port.name : NULL);
        print_declarations(printer, &graph->body->parameters.at[i], 1);
    }
    put(printer, ")");
}

static void print_outputs(Printer *printer, const Graph *graph) {
    start_line(printer, 1);
    put(printer, "return");
    for (int i = 0; i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        bool own_line = i && port.kind != PORT_ARGUMENT;
        put(printer, own_line ? "," : i ? ", " : " ");
        if (own_line) start_line(printer, 2);
        print_port_kind(printer, port.kind);
        print_value(printer, graph->body->results.at[i]);
        if (!port.name[0]) continue;
        put(printer, " as ");
        print_name(printer, port.name);
    }
}

static void print_graph(Printer *printer, const Graph *graph) {
    Printer own = {printer->text,
                   printer->file,
                   printer->style,
                   .scratch = {.env = printer->text->env},
                   .spelling_arena = printer->spelling_arena,
                   .spellings = printer->spellings};
    put(&own, "graph ");
    print_name(&own, graph->name);
    print_inputs(&own, graph);
    put(&own, " {");
    print_nodes(&own, graph->body, 1);
    if (graph->outputs.count) print_outputs(&own, graph);
    put(&own, "\n}\n");
    arena_free(&own.scratch);
}

static void print_weight(Printer *printer, const Weight *weight) {
    print_port_kind(printer, weight->kind);
    print_name(printer, weight->name);
    put(printer, ": ");
    print_type(printer, &weight->type);
    for (int i = 0; i < weight->aliases.count; i++) {
        put(printer, " alias ");
        print_name(printer, weight->aliases.at[i]);
    }
    if (weight->data) {
        put(printer, " = ");
        print_data(printer, weight->data);
    }
    put(printer, "\n");
}

/* The weights come last, so that the start of a large file can be read. */
static void print_model(Printer *printer, const Model *model) {
    text_format(printer->text, "tjir %d\n", TJIR_VERSION);
    for (int i = 0; i < model->properties.count; i++) {
        put(printer, i ? "property " : "\nproperty ");
        print_name(printer, model->properties.at[i].key);
        put(printer, " = ");
        print_quoted(printer->text, model->properties.at[i].value);
        put(printer, "\n");
    }
    for (int i = 0; i < model->graphs.count; i++) {
        put(printer, "\n");
        print_graph(printer, model->graphs.at[i]);
    }
    for (int i = 0; i < model->weights.count; i++) {
        if (i == 0) put(printer, "\n");
        print_weight(printer, model->weights.at[i]);
    }
}

void graph_print_styled(Text *text, const Graph *graph, TjirStyle style) {
    print_graph(&(Printer){.text = text, .style = style}, graph);
}

void graph_print(Text *text, const Graph *graph) {
    graph_print_styled(text, graph, (TjirStyle){0});
}

const char **graph_value_labels(Arena *arena, const Graph *graph) {
    SCRATCH_TEXT(unused, arena->env);
    const char **spellings = ARENA_NEW(arena, const char *, graph->value_count);
    if (spellings)
        print_graph(
            &(Printer){&unused, .style = {true, true}, .spelling_arena = arena, .spellings = spellings},
            graph);
    return env_failed(arena->env) ? NULL : spellings;
}

bool tjir_write(Env *env, const Model *model, const char *path) {
    FileWriter file;
    if (!model_verify(env, model) || !file_begin(&file, env, path)) return false;
    SCRATCH_TEXT(text, env);
    Printer printer = {.text = &text, .file = &file};
    print_model(&printer, model);
    flush(&printer, 1);
    return file_commit(&file);
}
