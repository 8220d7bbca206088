/* Conversations on many threads, with one decoder. */
#include "models/zoo.h"
#include "tests/tracer/fixture.h"

#include <pthread.h>

enum { THREAD_COUNT = 8, PROMPT = 4, COUNT = 24 };

typedef struct Conversation {
    tj_state *start; /* shared, and only copied */
    int number;
    tj_status status;
    int64_t tokens[COUNT];
} Conversation;

/* It outgrows its cache on the way. */
static void *converse(void *user) {
    Conversation *own = user;
    tj_state *state = tj_state_copy(own->start, NULL);
    tj_state_seed(state, (uint64_t)own->number);
    int64_t word = own->number;
    tj_array input = {&word, TJ_INT64, 2, {1, 1}};
    own->status = tj_generate(state, &input, own->tokens, COUNT);
    tj_state_free(state);
    return NULL;
}

static void eight_states_on_eight_threads_give_what_they_give_alone(void **state) {
    Fixture *f = *state;
    tj_function *model = tj_trace(f->module, llama_model.forward, llama_model.example(f->module, 2));
    tj_function *decoder = tj_compile(tj_decoder(model, .top_k = 5), .device = TJ_CPU, .repeatable = true);
    tj_state *start = tj_state_new(decoder, .capacity = 2 * PROMPT);
    int64_t prompt[PROMPT] = {3, 1, 4, 1}, unused;
    tj_array input = {prompt, TJ_INT64, 2, {1, PROMPT}};
    assert_int_equal(tj_generate(start, &input, &unused, 1), TJ_OK);

    Conversation together[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++) {
        together[i] = (Conversation){start, i};
        assert_int_equal(pthread_create(&threads[i], NULL, converse, &together[i]), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREAD_COUNT; i++) {
        Conversation alone = {start, i};
        converse(&alone);
        assert_int_equal(alone.status, TJ_OK);
        assert_int_equal(together[i].status, TJ_OK);
        assert_memory_equal(together[i].tokens, alone.tokens, sizeof alone.tokens);
        assert_memory_not_equal(together[(i + 1) % THREAD_COUNT].tokens, alone.tokens, sizeof alone.tokens);
    }
    assert_int_equal(tj_state_length(start), PROMPT);
    tj_state_free(start);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(eight_states_on_eight_threads_give_what_they_give_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
