/* Replaces a model while threads serve it. Contexts share nothing, so the next one is loaded and warmed up in
 * a context of its own. No request waits for that, and each sees one model from start to end.
 *
 *     swap_weights MODEL...     files that take float32 [1, 4] and give [1, 2]
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <tracejit.h>

enum { THREADS = 4 };

typedef struct Version {
    tj_context *context;
    tj_function *model;
    int users;
} Version;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static Version *current;
static atomic_bool is_closing, has_failed;

static bool answer(tj_function *model, float scores[2]) {
    float features[] = {1, 2, 3, 4};
    tj_array input = {features, TJ_FLOAT32, 2, {1, 4}}, output = {scores, TJ_FLOAT32, 2, {1, 2}};
    tj_error error;
    if (tj_run(model, &input, 1, &output, 1, .error = &error) == TJ_OK) return true;
    (void)fprintf(stderr, "%s\n", error.message);
    return false;
}

static void *serve(void *unused) {
    for (float scores[2]; !is_closing;) {
        pthread_mutex_lock(&lock);
        Version *version = current;
        version->users++;
        pthread_mutex_unlock(&lock);

        if (!answer(version->model, scores)) has_failed = true;

        pthread_mutex_lock(&lock);
        if (--version->users == 0) pthread_cond_signal(&released);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

/* The first call compiles, or finds the code in the kernel cache. A file that fails it is never served. */
static bool prepare(Version *next, const char *path) {
    tj_context *context = tj_context_new(.threads = 1);
    *next = (Version){context, tj_load(context, path)};
    float scores[2];
    if (next->model && answer(next->model, scores)) {
        printf("serving %s: %g %g\n", path, scores[0], scores[1]);
        return true;
    }
    if (!next->model) (void)fprintf(stderr, "%s\n", tj_context_error(context)->message);
    tj_context_free(context);
    return false;
}

static void swap(Version *next) {
    pthread_mutex_lock(&lock);
    Version *old = current;
    current = next;
    while (old->users > 0)
        pthread_cond_wait(&released, &lock);
    pthread_mutex_unlock(&lock);
    tj_context_free(old->context);
}

int main(int argc, char **argv) {
    static Version versions[2];
    if (argc < 2) (void)fputs("usage: swap_weights MODEL...\n", stderr);
    if (argc < 2 || !prepare(&versions[0], argv[1])) return 2;
    current = &versions[0];

    pthread_t threads[THREADS];
    int started = 0;
    while (started < THREADS && pthread_create(&threads[started], NULL, serve, NULL) == 0)
        started++;
    for (int i = 2; i < argc; i++) {
        Version *spare = current == versions ? &versions[1] : &versions[0];
        if (prepare(spare, argv[i])) swap(spare);
    }
    is_closing = true;
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    tj_context_free(current->context);
    return has_failed ? 1 : 0;
}
