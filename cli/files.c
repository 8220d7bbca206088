/* Reads text whatever editor saved it, writes text whole or not at all, and makes and lists folders. */
#include "cli/files.h"

#include "cli/report.h"
#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_TEXT_BYTES = 64 << 20 };

/* Reads to the end without asking for a size, since the file may be a pipe. Untouched pages cost nothing. */
static char *read_bytes(const char *path, size_t *size) {
    char *bytes = allocate(MOST_TEXT_BYTES + 1, 1);
    FILE *file = fopen(path, "rb");
    *size = file ? fread(bytes, 1, MOST_TEXT_BYTES + 1, file) : 0;
    bool ok = (file && !ferror(file)) || fail("%s: %s", path, strerror(errno));
    if (file) (void)fclose(file);
    if (*size > MOST_TEXT_BYTES) ok = fail("%s: is larger than %d MiB", path, MOST_TEXT_BYTES >> 20);
    return ok ? bytes : NULL;
}

/* NULL if the bytes are not text in that encoding. */
static char *to_utf8(const char *encoding, char *bytes, size_t size) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return NULL;
    size_t room = 3 * size;
    char *text = allocate(room + 1, 1), *end = text;
    bool ok = iconv(converter, &bytes, &size, &end, &room) == 0 && text + strlen(text) == end;
    iconv_close(converter);
    return ok ? text : NULL;
}

static char *unify_line_ends(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++)
        if (*from != '\r')
            *to++ = *from;
        else if (from[1] != '\n')
            *to++ = '\n';
    *to = '\0';
    return text;
}

char *read_text_file(const char *path) {
    size_t size;
    char *bytes = read_bytes(path, &size);
    if (!bytes) return NULL;
    bool is_utf16 = memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0;
    char *text = to_utf8(is_utf16 ? "UTF-16" : "UTF-8", bytes, size);
    if (!text && !is_utf16) text = to_utf8("WINDOWS-1252", bytes, size);
    if (!text) {
        fail("%s: is not a text file", path);
        return NULL;
    }
    return unify_line_ends(strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text);
}

bool write_text_file(const char *path, const char *text) {
    struct stat status;
    if (stat(path, &status) != 0 && lstat(path, &status) == 0)
        return fail("%s: cannot write: it is a link to nothing", path);
    Env env = {0};
    return file_replace(&env, path, text, strlen(text)) || fail("%s", env.error.message);
}

const char *path_in(const char *folder, const char *name) {
    return formatted("%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

bool make_folders(const char *path) {
    Env env = {0};
    return file_make_folders(&env, path) || fail("%s", env.error.message);
}

static bool list_entries(const char *folder, mode_t kind, Words *names) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) return fail("%s: %s", folder, strerror(errno));
    *names = (Words){NEW(const char *, count), 0};
    for (int i = 0; i < count; i++) {
        struct stat status;
        bool hidden_folder = kind == S_IFDIR && entries[i]->d_name[0] == '.';
        if (!hidden_folder && stat(formatted("%s/%s", folder, entries[i]->d_name), &status) == 0 &&
            (status.st_mode & S_IFMT) == kind)
            names->items[names->count++] = formatted("%s", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return true;
}

bool list_files(const char *folder, Words *names) {
    return list_entries(folder, S_IFREG, names);
}

bool list_folders(const char *folder, Words *names) {
    return list_entries(folder, S_IFDIR, names);
}
