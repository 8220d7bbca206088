/* The CPU quota of a process, read from made-up /proc and /sys/fs/cgroup folders. */
#include "runtime/quota.h"
#include "support/file.h"
#include "tests/testing.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void put(Env *env, const char *name, const char *text) {
    TestPath path = scratch_path(name);
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    assert_ok(env, file_replace(env, path.text, text, strlen(text)));
}

/* Of a process in `groups`, which sees a hierarchy from `root` down in `folder`. */
static int quota_with(Env *env, const char *groups, const char *root, const char *folder, const char *kind) {
    char mounts[1024];
    (void)snprintf(mounts, sizeof mounts,
                   "21 1 0:5 / /proc rw - proc proc rw\n30 24 0:26 %s %s rw shared:4 - %s\n", root,
                   scratch_path(folder).text, kind);
    put(env, "self/mountinfo", mounts);
    put(env, "self/cgroup", groups);
    return quota_threads(scratch_path("self").text);
}

static void the_least_of_nested_groups_holds(void **state) {
    const char *kind = "cgroup2 cgroup2 rw";
    put(*state, "v2/pods/cpu.max", "250000 100000\n");
    put(*state, "v2/pods/one/cpu.max", "max 100000\n");
    put(*state, "v2/pods/two/cpu.max", "50000 100000\n");
    put(*state, "v2/free/cpu.max", "max 100000\n");
    assert_int_equal(quota_with(*state, "0::/pods/one\n", "/", "v2", kind), 3);
    assert_int_equal(quota_with(*state, "0::/pods/two\n", "/", "v2", kind), 1);
    assert_int_equal(quota_with(*state, "0::/free\n", "/", "v2", kind), INT_MAX);
    assert_int_equal(quota_with(*state, "0::/\n", "/", "v2/pods", kind), 3);
}

static void version_1_is_read_under_the_cpu_controller(void **state) {
    const char *groups = "5:cpuset:/other\n4:cpu,cpuacct:/box/a\n", *kind = "cgroup cgroup rw,cpu,cpuacct";
    put(*state, "v1/box/cpu.cfs_quota_us", "-1\n");
    put(*state, "v1/box/a/cpu.cfs_quota_us", "400000\n");
    put(*state, "v1/box/a/cpu.cfs_period_us", "100000\n");
    assert_int_equal(quota_with(*state, groups, "/", "v1", kind), 4);
    assert_int_equal(quota_with(*state, groups, "/box/a", "v1/box/a", kind), 4);
    assert_int_equal(quota_with(*state, groups, "/bo", "v1/box/a", kind), INT_MAX);
    assert_int_equal(quota_with(*state, groups, "/", "v1", "cgroup cgroup rw,cpuset"), INT_MAX);
    assert_int_equal(quota_with(*state, "4:cpu:/box\n", "/", "v1", kind), INT_MAX);
}

static void without_groups_there_is_no_quota(void **state) {
    (void)state;
    assert_int_equal(quota_threads(scratch_path("missing").text), INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(the_least_of_nested_groups_holds),
        ENV_TEST(version_1_is_read_under_the_cpu_controller),
        ENV_TEST(without_groups_there_is_no_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
