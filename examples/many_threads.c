/* Serves one function from many threads, each with buffers of its own. tj_run needs no lock around it, and
 * after a thread's first call it allocates nothing. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <tracejit.h>

enum { THREADS = 8, REQUESTS = 500, FEATURES = 16, SCORES = 4 };

typedef struct Worker {
    pthread_t thread;
    tj_function *model;
    float features[FEATURES], scores[SCORES];
    tj_error error;
} Worker;

static tj_tensor *rank(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "score", tj_gelu(tj_linear(m, "hidden", x, .out = 64)), .out = SCORES);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    tj_array input = {worker->features, TJ_FLOAT32, 2, {1, FEATURES}};
    tj_array output = {worker->scores, TJ_FLOAT32, 2, {1, SCORES}};
    for (int request = 0; request < REQUESTS; request++) {
        worker->features[request % FEATURES] += 0.01F;
        if (tj_run(worker->model, &input, 1, &output, 1, .error = &worker->error) != TJ_OK) break;
    }
    return NULL;
}

/* How far a worker's last answer is from eager execution's. */
static double deviation(tj_module *module, const Worker *worker) {
    tj_context *context = tj_module_context(module);
    tj_tensor *features = tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, FEATURES), worker->features);
    tj_tensor *scores = tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, SCORES), worker->scores);
    return tj_number(tj_amax(tj_abs(tj_sub(tj_apply(module, rank, features), scores))));
}

int main(void) {
    /* The callers are the parallelism here, so each call stays on its caller's thread. */
    tj_context *context = tj_context_new(.threads = 1);
    tj_module *module = tj_module_new(context);
    tj_function *model = tj_trace(module, rank, tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1, FEATURES)));

    static Worker workers[THREADS];
    int started = 0;
    for (; model && started < THREADS; started++) {
        workers[started] = (Worker){.model = model, .features = {(float)started}};
        if (pthread_create(&workers[started].thread, NULL, serve, &workers[started]) != 0) break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);

    double worst = 0;
    for (const Worker *worker = workers; worker < workers + started; worker++) {
        if (worker->error.status != TJ_OK)
            tj_fail(context, worker->error.status, "%s", worker->error.message);
        worst = fmax(worst, deviation(module, worker));
    }
    const tj_error *error = tj_context_error(context);
    int status = error ? 1 : 0;
    if (error)
        (void)fprintf(stderr, "%s\n", error->message);
    else
        printf("%d threads served %d requests each, within %.1e of eager execution\n", started, REQUESTS,
               worst);
    tj_context_free(context);
    return status;
}
