/* Turning a graph into a diagram, and finding which kernels compute each box. */
#include "check/view/diagram.h"

#include "jit/jit.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"
#include "support/span.h"
#include "support/utf8.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_GROUPS = 32 /* around one box, apart from its blocks */ };

typedef struct Drafter {
    Diagram *diagram;
    Arena *arena;
    Bindings *extents;
    const char **labels; /* by value id */
    int *box_of;         /* by value id: one more than the box that gives it, or zero */
    VEC(int) node_boxes; /* for each node but the constants, in the order in which they end */
} Drafter;

/* Where the nodes of a block are drawn: in the groups of `outer`, and then in what their modules add to
 * `module`. */
typedef struct Nest {
    const Box *outer;
    const char *module;
} Nest;

static const char *kind_of(Op op) {
    if (op_is(op, OP_CONTRACTION) || op == OP_LINEAR || op == OP_ATTENTION || op == OP_LSTM) return "product";
    if (op_is(op, OP_HAS_BLOCKS | OP_CAN_FAIL)) return "control";
    if (op_is(op, OP_MOVEMENT) || op == OP_SIZES || op == OP_IOTA || op == OP_TAKE || op == OP_GATHER)
        return "movement";
    return op_is(op, OP_ELEMENTWISE) ? "elementwise" : "other";
}

static const char *type_text(Drafter *drafter, const Value *value) {
    return printable_copy(drafter->arena, type_label(&value->type).text);
}

static Box box_in(Drafter *drafter, Nest nest, const char *op, const char *kind, const char *module) {
    Box box = {op, kind, "", "", "", ""};
    for (int i = 0; nest.outer && i < nest.outer->groups.count; i++)
        VEC_PUSH(drafter->arena, &box.groups, nest.outer->groups.at[i]);
    size_t shared = nest.module ? strlen(nest.module) : 0;
    if (module && shared && strncmp(module, nest.module, shared) == 0 && strchr(".", module[shared]))
        module += shared;
    for (const char *part;
         box.groups.count < MOST_GROUPS && (part = next_word(drafter->arena, &module, "."));)
        VEC_PUSH(drafter->arena, &box.groups, printable_copy(drafter->arena, part));
    return box;
}

static void add_operands(Drafter *drafter, Box *box, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        double number;
        const char *label = drafter->labels[values[i]->id];
        if (value_as_array(values[i]) && value_as_number(values[i], &number))
            label = arena_format(drafter->arena, "%g", number);
        VEC_PUSH(drafter->arena, &box->operands,
                 (Operand){drafter->box_of[values[i]->id] - 1, printable_copy(drafter->arena, label),
                           type_text(drafter, values[i])});
    }
}

static void add_box(Drafter *drafter, Box box, Value *const *results, int count) {
    if (count && !*box.label) box.label = printable_copy(drafter->arena, drafter->labels[results[0]->id]);
    if (count) box.type = type_text(drafter, results[0]);
    VEC_PUSH(drafter->arena, &drafter->diagram->boxes, box);
    for (int i = 0; i < count; i++)
        drafter->box_of[results[i]->id] = drafter->diagram->boxes.count;
}

static void draft_block(Drafter *drafter, const Block *block, Nest nest);

/* The node's own box comes last, after its blocks, in one group with them. */
static void draft_blocks(Drafter *drafter, const Node *node, Box *box) {
    VEC_PUSH(drafter->arena, &box->groups,
             printable_copy(drafter->arena,
                            arena_format(drafter->arena, "%s %d", box->op, drafter->diagram->boxes.count)));
    for (int i = 0; i < node->block_count; i++) {
        const Block *block = node->blocks[i];
        Box start = box_in(drafter, (Nest){box}, "start", "control",
                           node->op == OP_LOOP ? NULL
                           : i == 0            ? "then"
                                               : "else");
        if (node->op == OP_LOOP) {
            add_operands(drafter, &start, node->inputs, node->input_count);
            add_box(drafter, start, block->parameters.at, block->parameters.count);
        }
        draft_block(drafter, block, (Nest){&start, node->origin.module});
        add_operands(drafter, box, block->results.at, block->results.count);
    }
}

static void draft_block(Drafter *drafter, const Block *block, Nest nest) {
    FOR_EACH_NODE (node, block) {
        if (node->op == OP_CONSTANT || env_failed(drafter->arena->env)) continue;
        Box box = box_in(drafter, nest, node_op_name(node), kind_of(node->op), node->origin.module);
        if (node->op != OP_LOOP) add_operands(drafter, &box, node->inputs, node->input_count);
        if (node->block_count) draft_blocks(drafter, node, &box);
        SCRATCH_TEXT(attributes, drafter->arena->env);
        attrs_print(&attributes, node->attrs, (TjirStyle){.elide_data = true});
        box.attributes = printable_copy(drafter->arena, text_string(&attributes));
        box.place = printable_copy(drafter->arena, node->origin.place);
        box.flops = node_flops(drafter->extents, node);
        VEC_PUSH(drafter->arena, &drafter->node_boxes, drafter->diagram->boxes.count);
        add_box(drafter, box, node->results, node->result_count);
    }
}

/* ---- Kernels. Passes hand a node's origin on to whatever they make of it, so a box's number that is put
 * there comes back beside the note of the `fusion` pass. */

static void tag_nodes(Drafter *drafter, Graph *graph, const Block *block, int *count) {
    FOR_EACH_NODE (node, block) {
        for (int i = 0; i < node->block_count; i++)
            tag_nodes(drafter, graph, node->blocks[i], count);
        node->origin.place = node->op == OP_CONSTANT
                                 ? NULL
                                 : arena_format(&graph->arena, "%d", drafter->node_boxes.at[(*count)++]);
    }
}

static void add_kernel(Drafter *drafter, Box *box, int kernel) {
    for (int i = 0; i < box->kernels.count; i++)
        if (box->kernels.at[i] == kernel) return;
    VEC_PUSH(drafter->arena, &box->kernels, kernel);
}

/* A note reads "kernel 3, 5". */
static void read_notes(Drafter *drafter, const Block *block) {
    static const char digits[] = "0123456789";
    FOR_EACH_NODE_WITHIN (node, block) {
        if (!node->note || !node->origin.place) continue;
        Box *box = &drafter->diagram->boxes.at[strtol(node->origin.place, NULL, 10)];
        for (const char *at = node->note; *(at += strcspn(at, digits)); at += strspn(at, digits))
            add_kernel(drafter, box, (int)strtol(at, NULL, 10));
    }
}

/* A graph that cannot be compiled is drawn without kernels, since a picture may be just what its owner needs.
 */
static void find_kernels(Drafter *drafter, Graph *compiled) {
    Env *env = drafter->arena->env;
    int count = 0;
    tag_nodes(drafter, compiled, compiled->body, &count);
    Passes passes = jit_passes();
    for (int i = 0; i < passes.count; i++)
        if (strcmp(passes.at[i].name, "fusion") == 0 &&
            pass_run(&passes.at[i], compiled, &(PassOptions){interpret_op}))
            read_notes(drafter, compiled->body);
    if (env->error.status != TJ_ERROR_MEMORY) env_clear(env);
}

bool diagram_build(Diagram *diagram, const Graph *graph, Graph *compiled, Bindings *extents) {
    Arena *arena = diagram->arena;
    Drafter drafter = {diagram, arena, extents, graph_value_labels(arena, graph),
                       ARENA_NEW(arena, int, graph->value_count)};
    if (env_failed(arena->env)) return false;
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.at[i].kind == PORT_ARGUMENT)
            add_box(&drafter, box_in(&drafter, (Nest){0}, "input", "port", NULL),
                    &graph->body->parameters.at[i], 1);
    draft_block(&drafter, graph->body, (Nest){0});
    for (int i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.at[i].kind != PORT_ARGUMENT) continue;
        Box box = box_in(&drafter, (Nest){0}, "output", "port", NULL);
        add_operands(&drafter, &box, &graph->body->results.at[i], 1);
        box.label = printable_copy(arena, graph->outputs.at[i].name);
        box.type = type_text(&drafter, graph->body->results.at[i]);
        add_box(&drafter, box, NULL, 0);
    }
    if (compiled && !env_failed(arena->env)) find_kernels(&drafter, compiled);
    return diagram_adopt_strays(diagram);
}
