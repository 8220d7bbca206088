/* A save that is killed, or runs out of room, leaves the old file whole, in every format. */
#include "tests/serialize/exported.h"
#include "tests/serialize/samples.h"

#include "serialize/onnx/export.h"
#include "serialize/onnx/onnx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tensors/safetensors.h"
#include "serialize/tjir/tjir.h"
#include "serialize/tjm/tjm.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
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

/* ---- Two files. These stand in for libc's functions, in this program alone. */

static int renames_before_the_kill = -1;
static bool has_hard_links = true;

int rename(const char *old, const char *new) {
    if (renames_before_the_kill-- == 0) (void)raise(SIGKILL);
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int link(const char *from, const char *to) {
    return has_hard_links ? linkat(AT_FDCWD, from, AT_FDCWD, to, 0) : -1;
}

/* Its weight is named after the number that fills it, so that a model beside another's data shows. */
static bool save_numbered(Env *env, const char *path, int number, int renames) {
    Label text = {0};
    label_append(&text, "graph(parameter %%w%d: u8[2000]) { return %%w%d } parameter w%d: u8[2000] = %d",
                 number, number, number, number);
    Model *model = model_from_text(env, text.text);
    pid_t child = fork();
    if (child == 0) {
        renames_before_the_kill = renames;
        _exit(!write_onnx_with_data(env, model, path));
    }
    model_free(model);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status == 0;
}

static int saved_number(Env *env, const char *path) {
    Model *model = import_file(env, path);
    assert_ok(env, model);
    int number = (int)strtol(model->weights.at[0]->name + 1, NULL, 10);
    assert_int_equal(array_int(model->weights.at[0]->data, 1999), number);
    model_free(model);
    return number;
}

static void a_model_never_meets_the_data_of_another_save(void **state) {
    Env *env = *state;
    TestPath folder = scratch_path(""), path = scratch_path("pair.onnx");
    for (int links = 0; links < 2; links++) {
        has_hard_links = links;
        assert_true(save_numbered(env, path.text, 100, -1));
        /* Each save starts from what the last, killed one left. */
        int number = 1;
        for (int last = 100; !save_numbered(env, path.text, number, number - 1); number++) {
            int now = saved_number(env, path.text);
            assert_true(now == last || now == number);
            last = now;
        }
        assert_true(number > 2);
        assert_int_equal(saved_number(env, path.text), number);

        int file_count = count_files(folder.text);
        assert_true(save_numbered(env, path.text, 50, -1));
        assert_int_equal(count_files(folder.text), file_count);
        Exported exported = open_exported(env, path.text);
        assert_string_equal(exported.graph->initializer[0]->external_data[0]->value, "pair.onnx.data");
        close_exported(&exported);
    }
}

/* As standard output is, when it goes to a file that has been deleted. */
static void a_link_to_a_deleted_file_is_refused_and_stays_a_link(void **state) {
    Env *env = *state;
    TestPath deleted = scratch_path("deleted"), link = scratch_path("link");
    int descriptor = open(deleted.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    char target[64];
    (void)snprintf(target, sizeof target, "/proc/self/fd/%d", descriptor);
    assert_true(descriptor >= 0 && symlink(target, link.text) == 0 && unlink(deleted.text) == 0);
    assert_false(file_replace(env, link.text, "x", 1));
    assert_error(env, TJ_ERROR_IO, "a link to a file without a name");
    struct stat status;
    assert_true(lstat(link.text, &status) == 0 && S_ISLNK(status.st_mode));
    close(descriptor);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(a_full_disk_is_an_error_that_leaves_nothing_behind),
                                       ENV_TEST(a_killed_save_leaves_the_old_file),
                                       ENV_TEST(a_model_never_meets_the_data_of_another_save),
                                       ENV_TEST(a_link_to_a_deleted_file_is_refused_and_stays_a_link)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
