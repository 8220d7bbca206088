/* The stepper runs a program: it evaluates sizes, checks them, branches, loops, and has its host launch the
 * kernels. It is freestanding and allocates nothing, so the JIT links it and each ahead-of-time object
 * carries it. So are plan.c, tasks.c and object.c. */
#pragma once

#include "runtime/program/format.h"

#include <tracejit/base.h>

typedef struct Stepper Stepper;

/* What differs between those who run programs. Each function returns false to stop the call. */
typedef struct StepperHost {
    bool (*launch)(Stepper *s, const ProgramStep *step, int64_t tasks);
    /* Points a dynamic buffer at `bytes` of new memory that starts with its first `kept` bytes. */
    bool (*enlarge)(Stepper *s, int buffer, size_t bytes, size_t kept);
    bool (*call_custom)(Stepper *s, const ProgramStep *step);
    /* These three are NULL where buffers are in the host's memory and kernels run at once. `settle` waits
     * until it is known that no check has failed. */
    bool (*copy)(Stepper *s, void *to, const void *from, size_t size);
    bool (*read)(Stepper *s, void *to_host, const void *from, size_t size);
    bool (*settle)(Stepper *s);
} StepperHost;

/* One call. A host starts its own record of the call with this. */
struct Stepper {
    const Program *program;
    const StepperHost *host;
    int64_t *sizes;              /* by slot */
    void **pointers;             /* by buffer; for scratch, the first thread's */
    size_t *capacities;          /* by buffer: the bytes that a dynamic one has */
    const unsigned char *cancel; /* NULL, or a byte that any thread may set */
    /* Where the first failure goes. */
    tj_status *status;
    char *message;
    size_t message_size;
    bool might_broadcast; /* the failure is that two extents differ, and one of them is 1 */
};

/* These two always return false. */
bool stepper_fail(Stepper *s, tj_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool stepper_fail_check(Stepper *s, const ProgramCheck *check);

/* A table of SizeTerm. */
bool stepper_add_terms(Stepper *s, Table terms, int64_t *value);

/* Most sizes are constants, and a small model's call is mostly such bookkeeping. */
static inline bool stepper_evaluate(Stepper *s, Size size, int64_t *value) {
    *value = size.constant;
    return size.terms.count == 0 || stepper_add_terms(s, size.terms, value);
}

/* A table of Size. */
bool stepper_evaluate_all(Stepper *s, Table sizes, int64_t *values);
/* These two fail past the limit on elements. */
bool stepper_count_bytes(Stepper *s, int64_t count, int element_size, size_t *bytes);
bool stepper_buffer_bytes(Stepper *s, int buffer, size_t *bytes);

/* The shape of an input, which has the program's rank; NULL for one that need not be checked. */
typedef const int64_t *(*InputShape)(Stepper *s, int input);

/* Fills the slots that the inputs' shapes give, and fails unless the inputs have the program's shapes. */
bool stepper_bind_shapes(Stepper *s, InputShape shape_of);
/* Makes the checks that those shapes settle. They explain a bad shape better than the sizes that would follow
 * from it. */
bool stepper_check_shapes(Stepper *s);

bool stepper_copy(Stepper *s, void *to, const void *from, size_t size);
/* Runs the steps from `first` up to `end`, once every buffer but the dynamic ones has its pointer. */
bool stepper_run(Stepper *s, int first, int end);
/* For before a call, and for after one that has failed: gives back the state that it has updated in place. */
void stepper_clear_undo_logs(Stepper *s);
void stepper_undo(Stepper *s);
