/* /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says where those
 * are. In a container, a mount may show only the part of its hierarchy from some group down. */
#include "runtime/quota.h"

#include "support/integers.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 2 * PATH_MAX };

typedef enum Version { CGROUP_1, CGROUP_2, VERSION_COUNT } Version;

static FILE *open_in(const char *folder, const char *name) {
    char path[LONGEST_LINE];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The file's first two numbers. One that is missing, or a word such as "max", reads as zero. */
static void read_numbers(const char *folder, const char *name, long numbers[2]) {
    char line[64] = "", *rest;
    FILE *file = open_in(folder, name);
    if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
    if (file) (void)fclose(file);
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static int64_t quota_in(const char *folder, Version version) {
    long quota[2], period[2];
    read_numbers(folder, version == CGROUP_2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (quota[0] > 0 && version == CGROUP_1) read_numbers(folder, "cpu.cfs_period_us", period);
    return quota[0] > 0 && period[0] > 0 ? ceil_div(quota[0], period[0]) : INT_MAX;
}

/* Whether a list with commas has the item "cpu". */
static bool lists_cpu(const char *list) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen("cpu") && strncmp(list, "cpu", length) == 0) return true;
    }
    return false;
}

/* Lines are ID:CONTROLLERS:GROUP. A group stays empty for a version that does not govern the process. */
static void find_groups(const char *process, char groups[VERSION_COUNT][PATH_MAX]) {
    FILE *file = open_in(process, "cgroup");
    for (char line[LONGEST_LINE]; file && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers)))
            (void)snprintf(groups[*controllers ? CGROUP_1 : CGROUP_2], PATH_MAX, "%s", group);
    }
    if (file) (void)fclose(file);
}

/* Walks from the group up to the mount, which shows the hierarchy from `root` down. */
static int64_t quota_under(const char *mount, const char *root, const char *group, Version version) {
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/')) return INT_MAX;
    char folder[LONGEST_LINE];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group + hidden) >= (int)sizeof folder) return INT_MAX;
    int64_t least = quota_in(folder, version);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        least = min_int(least, quota_in(folder, version));
    }
    return least;
}

/* Lines are ID PARENT DEVICE ROOT MOUNT ... - TYPE SOURCE OPTIONS. */
static int64_t quota_of_mount(char *line, char groups[VERSION_COUNT][PATH_MAX]) {
    char *tail = strstr(line, " - cgroup");
    if (!tail) return INT_MAX;
    tail += strlen(" - ");
    Version version = strcmp(strsep(&tail, " "), "cgroup2") == 0 ? CGROUP_2 : CGROUP_1;
    strsep(&tail, " ");
    const char *options = strsep(&tail, "\n");
    for (int field = 0; field < 3; field++)
        strsep(&line, " ");
    const char *root = strsep(&line, " "), *mount = strsep(&line, " ");
    if (!mount || !options || !groups[version][0] || (version == CGROUP_1 && !lists_cpu(options)))
        return INT_MAX;
    return quota_under(mount, root, groups[version], version);
}

int quota_threads(const char *process) {
    char groups[VERSION_COUNT][PATH_MAX] = {""};
    find_groups(process, groups);
    int64_t least = INT_MAX;
    FILE *file = open_in(process, "mountinfo");
    for (char line[LONGEST_LINE]; file && fgets(line, sizeof line, file);)
        least = min_int(least, quota_of_mount(line, groups));
    if (file) (void)fclose(file);
    return (int)least;
}

int usable_threads(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return count > 1 ? (int)min_int(count, quota_threads("/proc/self")) : 1;
}
