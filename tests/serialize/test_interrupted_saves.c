/* A save that is killed, or runs out of room, leaves the old file whole, in every format. */
#include "tests/serialize/samples.h"

#include "serialize/npy.h"
#include "serialize/onnx/export.h"
#include "serialize/onnx/onnx.h"
#include "serialize/safetensors.h"
#include "serialize/tjir.h"
#include "serialize/tjm.h"

#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WEIGHT_BYTES = 40000 };

static bool write_onnx(Env *env, const Model *model, const char *path) {
    return onnx_export(env, model, NULL, path);
}

static bool write_onnx_with_data(Env *env, const Model *model, const char *path) {
    return onnx_export(env, model, &(ExportOptions){.external_data = true}, path);
}

static bool write_npy(Env *env, const Model *model, const char *path) {
    return npy_write(env, model->weights.at[0]->data, path);
}

static bool write_tensor_proto(Env *env, const Model *model, const char *path) {
    return onnx_tensor_write(env, path, NULL, model->weights.at[0]->data);
}

typedef bool (*Writer)(Env *env, const Model *model, const char *path);

static const Writer writers[] = {tjm_write,         tjir_write,           safetensors_write,
                                 write_onnx,        write_onnx_with_data, write_npy,
                                 write_tensor_proto};

static void kill_self(int signal_number) {
    (void)signal_number;
    (void)raise(SIGKILL);
}

/* The limit on a file's size makes a write fail at an exact byte, as a full disk does. Gives the wait status.
 */
static int save_in_child(Writer write, const Model *model, const char *path, rlim_t room, bool killed) {
    pid_t child = fork();
    if (child == 0) {
        Env env = {0};
        (void)signal(SIGXFSZ, killed ? kill_self : SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, room});
        bool refused = !write(&env, model, path) && env.error.status == TJ_ERROR_IO;
        _exit(refused && strstr(env.error.message, "saved") && strstr(env.error.message, "cannot write") ? 0
                                                                                                         : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static int count_files(const char *folder) {
    DIR *listing = opendir(folder);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static void assert_holds(Env *env, const char *path, Blob *old) {
    Blob *now = blob_open(env, path);
    assert_ok(env, now);
    assert_int_equal(now->size, old->size);
    assert_memory_equal(now->bytes, old->bytes, old->size);
    blob_release(now);
}

static void interrupt_each_writer(Env *env, bool killed) {
    TestPath folder = scratch_path(""), path = scratch_path("saved"), data_path = scratch_path("saved.data");
    Model *model =
        model_from_text(env, "graph(parameter %w: u8[40000]) { return %w } parameter w: u8[40000] = 7");
    Blob *old = blob_copy(env, "the old file", 12);
    assert_ok(env, model && file_replace(env, path.text, old->bytes, old->size) &&
                       file_replace(env, data_path.text, old->bytes, old->size));
    int file_count = count_files(folder.text);
    static const rlim_t rooms[] = {0, 10, WEIGHT_BYTES / 2, WEIGHT_BYTES - 1};
    for (int i = 0; i < COUNT_OF(writers); i++) {
        for (int j = 0; j < COUNT_OF(rooms); j++) {
            int status = save_in_child(writers[i], model, path.text, rooms[j], killed);
            assert_true(killed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0);
            assert_holds(env, path.text, old);
            assert_holds(env, data_path.text, old);
            if (!killed) assert_int_equal(count_files(folder.text), file_count);
        }
    }
    blob_release(old);
    model_free(model);
}

static void a_full_disk_is_an_error_that_leaves_nothing_behind(void **state) {
    interrupt_each_writer(*state, false);
}

static void a_killed_save_leaves_the_old_file(void **state) {
    interrupt_each_writer(*state, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(a_full_disk_is_an_error_that_leaves_nothing_behind),
                                       ENV_TEST(a_killed_save_leaves_the_old_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
