#include "runtime/program/stepper.h"

#include "support/integers.h"

#include <stdarg.h>

bool stepper_fail(Stepper *s, tj_status status, const char *format, ...) {
    if (*s->status != TJ_OK) return false;
    *s->status = status;
    va_list arguments;
    va_start(arguments, format);
    (void)__builtin_vsnprintf(s->message, s->message_size, format, arguments);
    va_end(arguments);
    return false;
}

bool stepper_fail_check(Stepper *s, const ProgramCheck *check) {
    return stepper_fail(s, (tj_status)check->status, "%s", program_string(s->program, check->message));
}

/* ---- Sizes */

static bool evaluate_factor(Stepper *s, const SizeFactor *factor, int64_t *value) {
    if (factor->kind == ATOM_SYMBOL) {
        *value = s->sizes[factor->slot];
        return true;
    }
    int64_t left, right;
    if (!stepper_evaluate(s, factor->left, &left) || !stepper_evaluate(s, factor->right, &right))
        return false;
    return atom_apply(factor->kind, left, right, value) ||
           stepper_fail(s, TJ_ERROR_ARGUMENT, "a size is divided by %lld", (long long)right);
}

bool stepper_add_terms(Stepper *s, Table terms, int64_t *value) {
    FOR_EACH_ITEM (SizeTerm, term, s->program, terms) {
        int64_t product = term->coefficient, each = 0;
        bool fits = true;
        FOR_EACH_ITEM (SizeFactor, factor, s->program, term->factors) {
            if (!evaluate_factor(s, factor, &each)) return false;
            fits = fits && checked_mul(product, each, &product);
        }
        if (!fits || !checked_add(*value, product, value))
            return stepper_fail(s, TJ_ERROR_LIMIT, "a size overflows 64 bits");
    }
    return true;
}

bool stepper_evaluate_all(Stepper *s, Table sizes, int64_t *values) {
    FOR_EACH_ITEM (Size, size, s->program, sizes)
        if (!stepper_evaluate(s, *size, values++)) return false;
    return true;
}

bool stepper_count_bytes(Stepper *s, int64_t count, int element_size, size_t *bytes) {
    if (count > MAX_ELEMENTS)
        return stepper_fail(s, TJ_ERROR_LIMIT, "a tensor of %lld elements is past the limit of 2^40",
                            (long long)count);
    *bytes = (size_t)max_int(count, 0) * (size_t)element_size;
    return true;
}

bool stepper_buffer_bytes(Stepper *s, int buffer, size_t *bytes) {
    const ProgramBuffer *described = program_buffer(s->program, buffer);
    int64_t count;
    return stepper_evaluate(s, described->count, &count) &&
           stepper_count_bytes(s, count, described->element_size, bytes);
}

/* ---- The inputs' shapes */

static bool match_shape(Stepper *s, const ProgramPort *port, const int64_t *shape) {
    const char *name = program_string(s->program, port->name), *type = program_string(s->program, port->type);
    int64_t wanted[TJ_MAX_RANK];
    for (int axis = 0; axis < port->shape.count; axis++)
        if (shape[axis] < 0)
            return stepper_fail(s, TJ_ERROR_ARGUMENT, "input \"%s\" must be %s, but its axis %d is %lld",
                                name, type, axis, (long long)shape[axis]);
    if (!stepper_evaluate_all(s, port->shape, wanted)) return false;
    for (int axis = 0; axis < port->shape.count; axis++)
        if (shape[axis] != wanted[axis])
            return stepper_fail(s, TJ_ERROR_ARGUMENT,
                                "input \"%s\" must be %s, but its axis %d is %lld and not %lld", name, type,
                                axis, (long long)shape[axis], (long long)wanted[axis]);
    return true;
}

bool stepper_bind_shapes(Stepper *s, InputShape shape_of) {
    int64_t *size = s->sizes;
    FOR_EACH_ITEM (ProgramSlot, slot, s->program, s->program->input_slots) {
        const int64_t *shape = shape_of(s, slot->input);
        *size++ = shape ? shape[slot->axis] : 0;
    }
    for (int i = 0; i < s->program->inputs.count; i++) {
        const int64_t *shape = shape_of(s, i);
        if (shape && !match_shape(s, program_input(s->program, i), shape)) return false;
    }
    return true;
}

static bool check_size(Stepper *s, const ProgramStep *step) {
    int64_t left, right;
    if (!stepper_evaluate(s, step->size, &left) || !stepper_evaluate(s, step->other, &right)) return false;
    if (relation_holds(left, step->relation, right)) return true;
    s->might_broadcast = step->relation == RELATION_EQUAL && (left == 1 || right == 1);
    return stepper_fail(s, (tj_status)step->check.status, "%s (%lld %s %lld does not hold)",
                        program_string(s->program, step->check.message), (long long)left,
                        relation_name(step->relation), (long long)right);
}

bool stepper_check_shapes(Stepper *s) {
    FOR_EACH_ITEM (ProgramStep, step, s->program, s->program->steps)
        if (step->is_early && !check_size(s, step)) return false;
    return true;
}

/* ---- Steps */

/* A buffer at least doubles, so growing it a little at a time costs no more than its final size. */
static bool make_room(Stepper *s, int buffer) {
    const ProgramBuffer *described = program_buffer(s->program, buffer);
    if (described->kind != BUFFER_DYNAMIC) return true;
    size_t bytes = 0, had = s->capacities[buffer];
    if (!stepper_buffer_bytes(s, buffer, &bytes)) return false;
    if (bytes <= had) return true;
    if (bytes < 2 * had) bytes = 2 * had;
    if (!s->host->enlarge(s, buffer, bytes, described->accumulates ? had : 0)) return false;
    s->capacities[buffer] = bytes;
    return true;
}

static bool make_room_for_launches(Stepper *s, const ProgramStep *step) {
    FOR_EACH_ITEM (ProgramLaunch, launch, s->program, step->launches)
        FOR_EACH_ITEM (ProgramArgument, argument, s->program, launch->arguments)
            if (argument->is_written && !make_room(s, argument->buffer)) return false;
    return true;
}

static bool run_kernels(Stepper *s, const ProgramStep *step) {
    int64_t elements, tasks = 0;
    if (!stepper_evaluate(s, step->size, &elements)) return false;
    if (elements > 0 && !stepper_evaluate(s, step->other, &tasks)) return false;
    if (tasks <= 0) return true;
    if (step->writes_dynamic && !make_room_for_launches(s, step)) return false;
    if (step->kind == STEP_ROUTINE && !stepper_evaluate_all(s, step->parameters, s->sizes + step->slot))
        return false;
    return s->host->launch(s, step, tasks);
}

static bool run_custom(Stepper *s, const ProgramStep *step) {
    FOR_EACH_ITEM (ProgramArray, array, s->program, step->arrays)
        if (array->is_written && !make_room(s, array->buffer)) return false;
    return s->host->call_custom(s, step);
}

static bool set_size(Stepper *s, const ProgramStep *step) {
    int64_t size;
    if (!stepper_evaluate(s, step->size, &size)) return false;
    s->sizes[step->slot] = size;
    return true;
}

static bool read_scalar(Stepper *s, int buffer, void *value, size_t size) {
    if (s->host->read) return s->host->read(s, value, s->pointers[buffer], size);
    __builtin_memcpy(value, s->pointers[buffer], size);
    return true;
}

bool stepper_copy(Stepper *s, void *to, const void *from, size_t size) {
    if (s->host->copy) return s->host->copy(s, to, from, size);
    if (size) __builtin_memcpy(to, from, size);
    return true;
}

static bool copy_elements(Stepper *s, const ProgramStep *step) {
    int64_t count;
    size_t bytes = 0;
    if (s->pointers[step->to] == s->pointers[step->from]) return true;
    return stepper_evaluate(s, step->size, &count) &&
           stepper_count_bytes(s, count, program_buffer(s->program, step->to)->element_size, &bytes) &&
           stepper_copy(s, s->pointers[step->to], s->pointers[step->from], bytes);
}

static bool swap_twins(Stepper *s, int buffer) {
    int twin = program_buffer(s->program, buffer)->twin;
    void *pointer = s->pointers[buffer];
    size_t capacity = s->capacities[buffer];
    s->pointers[buffer] = s->pointers[twin];
    s->capacities[buffer] = s->capacities[twin];
    s->pointers[twin] = pointer;
    s->capacities[twin] = capacity;
    return true;
}

static bool is_not_cancelled(Stepper *s) {
    return !s->cancel || !__atomic_load_n(s->cancel, __ATOMIC_RELAXED) ||
           stepper_fail(s, TJ_ERROR_CANCELLED, "the call was cancelled");
}

static bool run_if(Stepper *s, const ProgramStep *step) {
    uint8_t truth = 0;
    if (!read_scalar(s, step->from, &truth, sizeof truth)) return false;
    if (truth) return stepper_run(s, program_step_number(s->program, step) + 1, step->block_ends[0]);
    return stepper_run(s, step->block_ends[0], step->block_ends[1]);
}

static bool run_loop(Stepper *s, const ProgramStep *step) {
    int64_t most, *counter = &s->sizes[step->slot];
    if (!stepper_evaluate(s, step->size, &most)) return false;
    for (*counter = 0; *counter < most; ++*counter) {
        uint8_t goes_on = true;
        if (step->from != NONE && !read_scalar(s, step->from, &goes_on, sizeof goes_on)) return false;
        if (!goes_on) break;
        if (!is_not_cancelled(s) ||
            !stepper_run(s, program_step_number(s->program, step) + 1, step->block_ends[0]))
            return false;
    }
    return true;
}

static bool run_step(Stepper *s, const ProgramStep *step) {
    switch (step->kind) {
    case STEP_KERNELS:
    case STEP_ROUTINE: return run_kernels(s, step);
    case STEP_CHECK_SIZE: return step->is_early || check_size(s, step);
    case STEP_SET_SIZE: return set_size(s, step);
    case STEP_READ_SIZE: return read_scalar(s, step->from, &s->sizes[step->slot], sizeof(int64_t));
    case STEP_COPY: return copy_elements(s, step);
    case STEP_SWAP: return swap_twins(s, step->from);
    case STEP_IF: return run_if(s, step);
    case STEP_LOOP: return run_loop(s, step);
    case STEP_CUSTOM: return run_custom(s, step);
    }
    return stepper_fail(s, TJ_ERROR_INTERNAL, "a step is of no known kind");
}

/* Once state is being overwritten, stopping would leave half an update. */
static bool may_proceed(Stepper *s, int step) {
    int last_stop = s->program->last_stop;
    if (step >= last_stop && s->host->settle && !s->host->settle(s)) return false;
    return step > last_stop || is_not_cancelled(s);
}

bool stepper_run(Stepper *s, int first, int end) {
    for (int next = first; next < end;) {
        const ProgramStep *step = program_step(s->program, next);
        if (!may_proceed(s, next) || !run_step(s, step)) return false;
        next = step->block_ends[1];
    }
    return true;
}

void stepper_clear_undo_logs(Stepper *s) {
    for (int step = s->program->first_undo_step; step < s->program->steps.count; step++)
        s->sizes[program_step(s->program, step)->slot] = 0;
}

void stepper_undo(Stepper *s) {
    for (int step = s->program->first_undo_step; step < s->program->steps.count; step++)
        run_kernels(s, program_step(s->program, step));
}
