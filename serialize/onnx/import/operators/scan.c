/* Scan: a loop over slices of its inputs, whose states keep their shapes. */
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/indexing.h"

typedef struct Scan {
    Site *site;
    const Onnx__GraphProto *body;
    int states, inputs, results;
    Value **operands; /* the initial states, then the scanned inputs with time first */
    Value *length;    /* of the sequence, or NULL for all of the inputs */
} Scan;

/* Past its length a sequence keeps its states, and gives zeros. */
static void scan_step(Builder *b, void *user, Value *iteration, Value *const *states, Value **results) {
    const Scan *scan = user;
    Site *s = scan->site;
    Item **inputs = ARENA_NEW(s->arena, Item *, scan->states + scan->inputs);
    for (int i = 0; inputs && i < scan->states + scan->inputs; i++)
        inputs[i] =
            item_new(s, (Item){.value = i < scan->states ? states[i]
                                                         : build_take(b, scan->operands[i], iteration, 0)});
    Item **outputs = translate_subgraph(s, scan->body, inputs, scan->states + scan->inputs);
    Value *running = scan->length ? build_binary(b, OP_LESS, iteration, scan->length) : NULL;
    for (int i = 0; outputs && i < scan->results; i++) {
        results[i] = item_tensor(s, outputs[i]);
        if (running)
            results[i] = build_select(b, running, results[i],
                                      i < scan->states ? states[i] : build_like(b, results[i], 0));
    }
}

static Ints list_of(Site *s, const char *name, int count) {
    Ints list = attribute_ints(s, name);
    return list.count && require_length(s->b, name, list.count, count) ? list : (Ints){0};
}

static Node *run_scan(Site *s, Scan *scan) {
    Ints axes = list_of(s, "scan_input_axes", scan->inputs);
    Ints reversed = list_of(s, s->opset < 9 ? "directions" : "scan_input_directions", scan->inputs);
    Value **inputs = scan->operands + scan->states;
    for (int i = 0; i < scan->inputs; i++) {
        inputs[i] = build_move_axis(s->b, inputs[i], ints_or(axes, i, 0), 0);
        if (ints_or(reversed, i, 0))
            inputs[i] = scan->length ? build_reverse_prefixes(s->b, inputs[i], scan->length, 0)
                                     : build_flip(s->b, inputs[i], 0);
        require_size(s->b, dim_of(inputs[i], 0), RELATION_EQUAL, dim_of(inputs[0], 0),
                     "the scanned inputs must have one length");
    }
    return build_repeat(s->b, dim_of(inputs[0], 0), (Values){scan->operands, scan->states}, scan->results,
                        scan_step, scan);
}

/* In opset 8, every operand has a batch axis first, and each sample may have its own length. */
static void scan_sample(Builder *b, void *user, Value *sample, Value *const *carried, Value **results) {
    (void)carried;
    const Scan *batch = user;
    Scan scan = *batch;
    Site *s = scan.site;
    scan.operands = ARENA_NEW(s->arena, Value *, scan.states + scan.inputs);
    if (!scan.operands) return;
    for (int i = 0; i < scan.states + scan.inputs; i++)
        scan.operands[i] = build_take(b, batch->operands[i], sample, 0);
    if (batch->length) scan.length = build_take(b, batch->length, sample, 0);
    Node *loop = run_scan(s, &scan);
    for (int i = 0; loop && i < scan.results; i++)
        results[i] = loop->results[i];
}

Value *translate_scan(Site *s) {
    bool batched = s->opset < 9;
    int count;
    Scan scan = {s, .body = attribute_graph(s, "body"), .inputs = (int)attribute_count(s, "num_scan_inputs")};
    scan.operands = operands_from(s, batched, &count);
    scan.length = batched ? optional_operand(s, 0) : NULL;
    scan.states = count - scan.inputs;
    if (!site_require(s, scan.states >= 0, "num_scan_inputs is more than the number of inputs") ||
        !require_length(s->b, "the body's list of inputs", (int)scan.body->n_input, count))
        return NULL;
    if (scan.length) {
        const Value *input = scan.operands[scan.states];
        scan.length = build_checked_lengths(s->b, scan.length, dim_of(input, 0), dim_of(input, 1));
    }
    for (int i = 1; batched && i < count; i++)
        require_size(s->b, dim_of(scan.operands[i], 0), RELATION_EQUAL, dim_of(scan.operands[0], 0),
                     "the inputs must have one batch size");
    scan.results = (int)scan.body->n_output;
    if (!site_require(s, scan.results >= scan.states, "the body has too few outputs")) return NULL;

    Ints axes = list_of(s, "scan_output_axes", scan.results - scan.states);
    Ints reversed = list_of(s, "scan_output_directions", scan.results - scan.states);
    Node *loop =
        batched ? build_repeat(s->b, dim_of(scan.operands[0], 0), NO_VALUES, scan.results, scan_sample, &scan)
                : run_scan(s, &scan);
    for (int i = 0; loop && i < scan.results; i++) {
        Value *result = loop->results[i];
        if (i >= scan.states && ints_or(reversed, i - scan.states, 0)) result = build_flip(s->b, result, 0);
        set_output(s, i,
                   i < scan.states ? result
                                   : build_move_axis(s->b, result, 0, ints_or(axes, i - scan.states, 0)));
    }
    return NULL;
}
