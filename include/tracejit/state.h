/* State objects. Each owns what the calls of one conversation or stream change: the buffers that the function
 * updates, the random counter, and the outputs that it carries to its inputs. Any number of them run at once
 * on one function, and so on one copy of its weights and code.
 *
 *     tj_function *step = tj_carry(model, {"h_out", "h"}, {"c_out", "c"});
 *     tj_state *stream = tj_state_new(step);
 *     while (next_chunk(&x)) tj_state_run(stream, &x, 1, &y, 1);
 *     tj_state_free(stream);
 *
 * A state object is for one thread at a time. Calls on different ones are thread-safe as tj_run is, and leave
 * the context's error alone. */
#ifndef TRACEJIT_STATE_H
#define TRACEJIT_STATE_H

#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

/** Two ports by name, of one dtype and rank. */
typedef struct tj_carried {
    const char *output, *input;
} tj_carried;

/** tj_carry(function, {"present", "past"}, ...): the function without those ports. A state object feeds each
 * input what the output was in its last call. At first that is zeros, with the extents that the other inputs
 * give to its dynamic axes, and empty along any other dynamic axis. Where an output is its input with more
 * joined to its end, it grows in place.
 *
 * The result is the caller's to free. It can be compiled and run with a state object; save, check or
 * differentiate the function that it was made from. */
#define tj_carry(function, ...) \
    tj_carry_with(function, TJ_ARRAY_(tj_carried, __VA_ARGS__), TJ_PAIR_COUNT_(__VA_ARGS__))
tj_function *tj_carry_with(tj_function *function, const tj_carried *pairs, int count);

#ifdef __cplusplus
#define TJ_PAIR_COUNT_(...) static_cast<int>(std::initializer_list<tj_carried>{__VA_ARGS__}.size())
#else
#define TJ_PAIR_COUNT_(...) TJ_LENGTH_(tj_carried, __VA_ARGS__)
#endif

typedef struct tj_state tj_state;

typedef struct tj_state_options {
    size_t struct_size;
    tj_error *error; /**< written if it cannot be made */
    uint64_t seed;   /**< of its random numbers, as for tj_seed */
    int64_t
        capacity; /**< the length that a growing cache has room for at first; past that, its room doubles */
} tj_state_options;

/** tj_state_new(function): state that starts from the module's buffers as they are at its first call, and
 * never changes them. NULL on failure. Free it before the function. */
#define tj_state_new(...) tj_state_new_with(TJ_LAST_(tj_state_options, __VA_ARGS__))
tj_state *tj_state_new_with(tj_function *function, const tj_state_options *options);

/** Another that goes on from the same point, with the same random numbers unless it is seeded. The two share
 * their memory until one is run. NULL on failure, with the cause in `error`, which may be NULL. */
tj_state *tj_state_copy(const tj_state *state, tj_error *error);

/** Makes it as it was when new, with its latest seed. Caches keep their room. */
void tj_state_reset(tj_state *state);

/** Starts its random numbers again, from this seed. */
void tj_state_seed(tj_state *state, uint64_t seed);

/** Accepts NULL. */
void tj_state_free(tj_state *state);

/** The function that it runs. */
tj_function *tj_state_function(const tj_state *state);

/** The length of its longest growing cache. */
int64_t tj_state_length(const tj_state *state);

/** tj_state_run(state, inputs, input_count, outputs, output_count): tj_run on this state, in place of the
 * module's and the context's. It takes no turns with other calls. A call that fails changes no state. The
 * state is on the host, and so are the outputs that the call allocates. */
#define tj_state_run(state, inputs, input_count, outputs, ...) \
    tj_state_run_with(state, inputs, input_count, outputs, TJ_LAST_(tj_run_options, __VA_ARGS__))
tj_status tj_state_run_with(tj_state *state, const tj_array *inputs, int input_count, tj_array *outputs,
                            int output_count, const tj_run_options *options);

TJ_END_DECLARATIONS

#endif
