/* tj_match: a pattern is parsed into a tree, which is then tried with each order of its commutative operands.
 */
#include "api/graph/graph.h"

#include "serialize/tjir/numbers.h"

#include <string.h>

enum { MOST_PARTS = 64, MOST_COMMUTATIVE = 8 };

typedef enum PartKind { PART_ANY, PART_NAME, PART_NUMBER, PART_OP } PartKind;

typedef struct Part {
    PartKind kind;
    Op op;
    int index; /* of a name among the names, or of a commutative op among those */
    double number;
    int input_count;
    const struct Part *first_input, *next;
} Part;

typedef struct Pattern {
    Scanner scanner;
    Part parts[MOST_PARTS];
    Span names[MOST_PARTS];
    Value *bound[MOST_PARTS];
    int part_count, name_count, commutative_count;
} Pattern;

static int name_index(Pattern *pattern, Span name) {
    for (int i = 0; i < pattern->name_count; i++)
        if (pattern->names[i].length == name.length &&
            memcmp(pattern->names[i].at, name.at, name.length) == 0)
            return i;
    pattern->names[pattern->name_count] = name;
    return pattern->name_count++;
}

static bool parse_part(Pattern *pattern, Part **parsed);

static bool parse_op(Pattern *pattern, Span name, Part *part) {
    Scanner *scanner = &pattern->scanner;
    part->kind = PART_OP;
    while (part->op < OP_COUNT && !span_is(name, op_name(part->op)))
        part->op++;
    if (part->op == OP_COUNT) return scan_fail(scanner, name.at, "there is no op %s", span_label(name).text);
    if (op_is(part->op, OP_COMMUTATIVE)) part->index = pattern->commutative_count++;
    if (pattern->commutative_count > MOST_COMMUTATIVE)
        return scan_fail(scanner, name.at, "there are more than %d commutative ops", MOST_COMMUTATIVE);
    for (const Part **link = &part->first_input; scan_item(scanner, part->input_count, ')');
         part->input_count++) {
        Part *input;
        if (!parse_part(pattern, &input)) return false;
        *link = input;
        link = &input->next;
    }
    return scanner_ok(scanner);
}

static bool parse_part(Pattern *pattern, Part **parsed) {
    Scanner *scanner = &pattern->scanner;
    if (pattern->part_count == MOST_PARTS)
        return scan_fail(scanner, scan_here(scanner), "there are more than %d parts", MOST_PARTS);
    Part *part = *parsed = &pattern->parts[pattern->part_count++];
    if (is_digit(scan_peek(scanner)) || scan_peek(scanner) == '-') {
        part->kind = PART_NUMBER;
        return element_parse(scanner, TJ_FLOAT64, &part->number);
    }
    Span word = scan_word(scanner, "");
    if (word.length == 0) return scan_expected(scanner, "an op, a name or a number");
    if (scan_if(scanner, '(')) return parse_op(pattern, word, part);
    if (!span_is(word, "_")) *part = (Part){PART_NAME, .index = name_index(pattern, word)};
    return true;
}

static bool is_rounded_number(const Value *value, double number) {
    double found, rounded;
    if (!value_as_number(value, &found)) return false;
    if (!holds_floats(value)) return found == number;
    element_from_double(dtype_of(value), &rounded, 0, number);
    return found == element_to_double(dtype_of(value), &rounded, 0);
}

/* `swaps` has a bit for each commutative op. */
static bool part_matches(Pattern *pattern, const Part *part, Value *value, unsigned swaps) {
    if (part->kind == PART_NAME && !pattern->bound[part->index]) pattern->bound[part->index] = value;
    if (part->kind == PART_NAME) return pattern->bound[part->index] == value;
    if (part->kind != PART_OP) return part->kind == PART_ANY || is_rounded_number(value, part->number);
    const Node *node = made_by(value, part->op);
    if (!node || !node->parent || node->input_count != part->input_count) return false;
    int i = 0, swapped = op_is(part->op, OP_COMMUTATIVE) && swaps >> part->index & 1;
    for (const Part *input = part->first_input; input; input = input->next)
        if (!part_matches(pattern, input, node->inputs[i++ ^ swapped], swaps)) return false;
    return true;
}

bool tj_match(tj_graph *graph, tj_value *value, const char *pattern, tj_value **captures, int capacity) {
    if (!graph_handle_ok(graph)) return false;
    if (!pattern) pattern = "";
    SCRATCH_ARENA(scratch, context_env(graph->context));
    Pattern tree = {scanner_over(&scratch, pattern, strlen(pattern))};
    Part *root;
    bool parsed =
        parse_part(&tree, &root) && (scan_at_end(&tree.scanner) || scan_expected(&tree.scanner, "the end"));
    if (!parsed) return env_locate(scratch.env, "the pattern \"%.200s\"", pattern);
    for (unsigned swaps = 0; value && swaps < 1U << tree.commutative_count; swaps++) {
        memset(tree.bound, 0, sizeof tree.bound);
        if (!part_matches(&tree, root, value_behind(value), swaps)) continue;
        for (int i = 0; captures && i < capacity && i < tree.name_count; i++)
            captures[i] = (tj_value *)tree.bound[i];
        return true;
    }
    return false;
}
