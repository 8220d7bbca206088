/* runner WEIGHTS <INPUTS >OUTPUTS: one call of an object whose prefix is `subject`, on three threads. An
 * array in either stream is its shape, its size and its bytes. A failure gives its status, and its message on
 * standard error. Memory starts as garbage and ends at a page that cannot be touched. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <tracejit/aot_call.h>
#include <unistd.h>

extern const tj_aot_model subject_model;

enum { THREADS = 3, BROKEN = 100 };

static void require(int holds, const char *what) {
    if (holds) return;
    (void)fprintf(stderr, "the runner could not %s", what);
    exit(BROKEN);
}

static void *fenced(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size / page + 1) * page;
    char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0, "allocate");
    return memset(start + room - size, 0xff, size);
}

typedef struct Helper {
    pthread_t thread;
    tj_aot_work work;
    void *job;
    int index;
} Helper;

static void *help(void *user) {
    const Helper *helper = user;
    helper->work(helper->job, helper->index);
    return NULL;
}

static void in_threads(void *user, tj_aot_work work, void *job, int count) {
    (void)user;
    Helper helpers[THREADS];
    require(count == THREADS, "get its number of threads back");
    for (int i = 0; i < count; i++) {
        helpers[i] = (Helper){.work = work, .job = job, .index = i};
        require(pthread_create(&helpers[i].thread, NULL, help, &helpers[i]) == 0, "start a thread");
    }
    for (int i = 0; i < count; i++)
        pthread_join(helpers[i].thread, NULL);
}

static void read_array(tj_aot_array *array) {
    require(fread(array->shape, sizeof array->shape, 1, stdin) &&
                fread(&array->size, sizeof array->size, 1, stdin),
            "read a shape");
    array->data = fenced(array->size);
    require(fread(array->data, 1, array->size, stdin) == array->size, "read an input");
}

static void write_array(const tj_aot_array *array) {
    require(fwrite(array->shape, sizeof array->shape, 1, stdout) &&
                fwrite(&array->needed, sizeof array->needed, 1, stdout) &&
                (!array->needed || fwrite(array->data, array->needed, 1, stdout)),
            "write an output");
}

static void make_room(tj_aot_call *call) {
    if (call->workspace_size < call->workspace_needed)
        call->workspace = fenced(call->workspace_size = call->workspace_needed);
    for (tj_aot_array *output = call->outputs; output < call->outputs + call->output_count; output++)
        if (output->size < output->needed) output->data = fenced(output->size = output->needed);
}

int main(int count, char **arguments) {
    const tj_aot_model *model = &subject_model;
    int file = count == 2 ? open(arguments[1], O_RDONLY) : -1;
    struct stat about;
    require(file >= 0 && fstat(file, &about) == 0, "open the weights");
    size_t arrays = (size_t)model->input_count + (size_t)model->output_count;
    tj_aot_array *inputs = memset(fenced(arrays * sizeof *inputs), 0, arrays * sizeof *inputs);
    for (int i = 0; i < model->input_count; i++)
        read_array(&inputs[i]);
    tj_aot_call call = {sizeof call,
                        mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0),
                        (size_t)about.st_size,
                        inputs,
                        inputs + model->input_count,
                        model->input_count,
                        model->output_count,
                        .threads = THREADS,
                        .parallel_for = in_threads};
    require(call.weights != MAP_FAILED, "map the weights");
    /* It runs whatever `verify` says, as a program that never asks would. */
    tj_aot_status verdict = model->verify(&call), status = model->plan(&call);
    for (int again = status == TJ_AOT_OK; again; again = status == TJ_AOT_ERROR_ROOM) {
        make_room(&call);
        status = model->run(&call);
    }
    require(verdict == TJ_AOT_OK || verdict == status, "get the failure of `verify` from `run`");
    require(status != TJ_AOT_ERROR_PROCESSOR || verdict == status, "learn of the processor from `verify`");
    for (int i = 0; status == TJ_AOT_OK && i < model->output_count; i++)
        write_array(&call.outputs[i]);
    (void)fputs(call.message, stderr);
    return (int)status;
}
