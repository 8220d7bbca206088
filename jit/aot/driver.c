/* The small pieces of a driver's text: names, strings, sizes and addresses. */
#include "jit/aot/driver.h"

#include <inttypes.h>
#include <string.h>

enum { TEXT_A_BLOCK = 4096 };

Operand driver_number(int64_t number) {
    Operand operand;
    (void)snprintf(operand.text, sizeof operand.text, "%" PRId64, number);
    return operand;
}

Operand driver_name(Driver *d, const char *stem) {
    Operand operand;
    (void)snprintf(operand.text, sizeof operand.text, "%s.%d", stem, d->names++);
    return operand;
}

Operand driver_value(Driver *d, const char *format, ...) {
    Operand result = driver_name(d, "%v");
    text_format(&d->code, "  %s = ", result.text);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(&d->code, format, arguments);
    va_end(arguments);
    text_put(&d->code, "\n");
    return result;
}

Operand driver_string(Driver *d, const char *string) {
    const Operand *known = map_get_string(&d->strings, string);
    if (known) return *known;
    Operand name = driver_name(d, "@text");
    text_format(&d->data, "%s = private unnamed_addr constant [%zu x i8] c\"", name.text, strlen(string) + 1);
    for (const char *c = string; *c; c++)
        text_format(&d->data, "\\%02X", (unsigned char)*c);
    text_put(&d->data, "\\00\"\n");
    Arena *arena = &d->build->arena;
    map_put_string(arena, &d->strings, string, arena_copy(arena, &name, 1, sizeof name));
    return name;
}

static Operand apply(Driver *d, const char *function, Operand left, Operand right) {
    return driver_value(d, "call i64 @%s(ptr %%frame, i64 %s, i64 %s)", function, left.text, right.text);
}

static Operand atom_value(Driver *d, const Atom *atom) {
    static const char *const functions[] = {
        [ATOM_DIV] = "quotient", [ATOM_MOD] = "remainder.of", [ATOM_MIN] = "least", [ATOM_MAX] = "greatest"};
    if (atom->name) return driver_value(d, "call i64 @size(ptr %%frame, i64 %d)", symbol_number(atom->name));
    Operand left = driver_size(d, atom->left);
    return apply(d, functions[atom->kind], left, driver_size(d, atom->right));
}

Operand driver_size(Driver *d, Dim size) {
    Operand sum = driver_number(size.constant);
    for (int i = 0; size.sum && i < size.sum->term_count; i++) {
        const DimTerm *term = &size.sum->terms[i];
        Operand product = driver_number(term->coefficient);
        for (int j = 0; j < term->atom_count; j++) {
            Operand factor = atom_value(d, term->atoms[j]);
            product = j == 0 && term->coefficient == 1 ? factor : apply(d, "product", product, factor);
        }
        sum = i == 0 && size.constant == 0 ? product : apply(d, "sum", sum, product);
    }
    return sum;
}

Operand driver_address(Driver *d, const Buffer *buffer) {
    if (buffer->kind == BUFFER_CONSTANT || buffer->kind == BUFFER_PREPARED)
        return driver_value(d, "call ptr @in.weights(ptr %%frame, i64 %zu)",
                            d->build->weights.offsets[buffer->id]);
    return driver_value(d, "call ptr @pointer(ptr %%frame, i64 %d)", buffer->id);
}

void driver_begin(Driver *d, const char *name) {
    text_format(&d->code, "define internal void @%s(ptr %%frame) " LONG_FUNCTION " {\n", name);
}

void driver_pause(Driver *d) {
    if (d->code.length - d->block_start < TEXT_A_BLOCK) return;
    Operand label = driver_name(d, "part");
    text_format(&d->code, "  br label %%%s\n%s:\n", label.text, label.text);
    d->block_start = d->code.length;
}

void driver_end(Driver *d) {
    text_put(&d->code, "  ret void\n}\n");
}
