/* Finding an NVRTC whose code the driver and the GPU take. A driver loads the cubins of its own major version
 * and earlier ones, but only PTX that is no newer than itself. A cubin runs on the later GPUs of its major
 * architecture, and PTX on all later ones. */
#include "jit/cuda/nvrtc.h"

#include "jit/symbols.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE, MOST_ARCHITECTURES = 256 };

typedef struct Search {
    NvrtcNeeds needs;
    Nvrtc best;
    Label objection; /* to the first that was found and will not do */
} Search;

typedef struct Path {
    char text[PATH_MAX];
} Path;

static Path path_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* Empty if it is too long. */
static Path path_of(const char *format, ...) {
    Path path;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX) path.text[0] = '\0';
    return path;
}

/* Of the shared object that holds the address. */
static Path folder_of(const void *address) {
    Dl_info info;
    const char *slash = dladdr(address, &info) && info.dli_fname ? strrchr(info.dli_fname, '/') : NULL;
    return slash ? path_of("%.*s", (int)(slash - info.dli_fname), info.dli_fname) : (Path){""};
}

void nvrtc_close(Nvrtc *nvrtc) {
    if (nvrtc->library) dlclose(nvrtc->library);
    nvrtc->library = NULL;
}

/* ---- One library */

/* The newest that it knows and that is no newer than the wanted one, or zero. */
static int nearest_architecture(const Nvrtc *nvrtc, int wanted) {
    int known[MOST_ARCHITECTURES], count = 0, nearest = 0;
    if (nvrtc->architecture_count(&count) != 0 || count > MOST_ARCHITECTURES ||
        nvrtc->architectures(known) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= wanted && known[i] > nearest) nearest = known[i];
    return nearest;
}

/* Chooses the code that it is to make. Gives why it will not do, or "". */
static Label fit(Nvrtc *nvrtc, NvrtcNeeds needs) {
    int driver_major = needs.driver_version / 1000, driver_minor = needs.driver_version % 1000 / 10;
    nvrtc->architecture = nearest_architecture(nvrtc, needs.architecture);
    nvrtc->gives_ptx = nvrtc->architecture / 10 != needs.architecture / 10;
    Label why = {0};
    if (!nvrtc->architecture || (!needs.driver_version && nvrtc->architecture != needs.architecture))
        label_append(&why, "does not support sm_%d", needs.architecture);
    else if (needs.driver_version && nvrtc->major > driver_major)
        label_append(&why, "is too new for the driver, which is for CUDA %d.%d", driver_major, driver_minor);
    else if (nvrtc->gives_ptx && nvrtc->major == driver_major && nvrtc->minor > driver_minor)
        label_append(&why,
                     "does not know sm_%d, and its PTX is too new for the driver, which is for CUDA %d.%d",
                     needs.architecture, driver_major, driver_minor);
    return why;
}

/* False if there is no such library. */
static bool consider(Search *search, const char *path) {
    static const SymbolPlace functions[] = {
#define NVRTC(field, symbol, parameters) {#symbol, offsetof(Nvrtc, field)},
#include "jit/cuda/nvrtc.def"
#undef NVRTC
    };
    Nvrtc nvrtc = {.library = dlopen(path, OPEN_FLAGS)};
    if (!nvrtc.library) return false;
    const char *missing = symbols_find(nvrtc.library, functions, COUNT_OF(functions), &nvrtc);
    Label why = {0};
    if (missing) {
        label_append(&why, "NVRTC is too old: it lacks %s", missing);
    } else {
        nvrtc.version(&nvrtc.major, &nvrtc.minor);
        Label misfit = fit(&nvrtc, search->needs);
        if (misfit.text[0]) label_append(&why, "NVRTC %d.%d %s", nvrtc.major, nvrtc.minor, misfit.text);
    }
    if (why.text[0] && !search->objection.text[0])
        label_append(&search->objection, "%s (%s)", why.text, path);
    if (why.text[0] || (search->best.library && search->best.architecture >= nvrtc.architecture)) {
        nvrtc_close(&nvrtc);
        return true;
    }
    nvrtc_close(&search->best);
    search->best = nvrtc;
    return true;
}

/* ---- Where to look */

static bool is_over(const Search *search) {
    return search->best.library && search->best.architecture == search->needs.architecture;
}

/* `folder` ends with a slash, or is empty for the library path. */
static void search_folder(Search *search, const char *folder) {
    static const char *const versions[] = {"13", "12", "11.2"};
    for (int i = 0; i < COUNT_OF(versions) && !is_over(search); i++) {
        Path path = path_of("%slibnvrtc.so.%s", folder, versions[i]);
        if (path.text[0]) consider(search, path.text);
    }
}

/* `prefix` is a plain name, which may be NULL; only `pattern` has wildcards. */
static void search_under(Search *search, const char *prefix, const char *pattern) {
    if (!prefix || prefix[0] != '/' || strlen(prefix) >= PATH_MAX / 2 || is_over(search)) return;
    Path escaped = {""};
    for (char *to = escaped.text; *prefix; *to++ = *prefix++)
        if (strchr("*?[\\{}", *prefix)) *to++ = '\\';
    glob_t found = {0};
    if (glob(path_of("%s/%s", escaped.text, pattern).text, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = found.gl_pathc; i > 0; i--)
            search_folder(search, found.gl_pathv[i - 1]);
    globfree(&found);
}

#define FROM_PIP "nvidia/{cuda_nvrtc,cu[0-9]*}/lib/"
#define IN_PYTHON "lib/python3*/{site,dist}-packages/" FROM_PIP

static void search_everywhere(Search *search) {
    static const struct {
        const char *variable, *pattern;
    } places[] = {{"CUDA_HOME", "lib64/"},  {"CUDA_PATH", "lib64/"},     {"VIRTUAL_ENV", IN_PYTHON},
                  {"CONDA_PREFIX", "lib/"}, {"CONDA_PREFIX", IN_PYTHON}, {"HOME", ".local/" IN_PYTHON}};
    search_folder(search, "");
    /* This library may be in a Python package itself. */
    search_under(search, folder_of(places).text, "{..,../..}/" FROM_PIP);
    for (int i = 0; i < COUNT_OF(places); i++)
        search_under(search, secure_getenv(places[i].variable), places[i].pattern);
    search_under(search, "/usr/local", "cuda*/lib64/");
    search_under(search, "/usr", "{,local/}" IN_PYTHON);
}

/* NVRTC opens this by its bare name when it first compiles. The loader finds that only in its own folders, or
 * among the libraries that are open already. */
static void open_builtins(const Nvrtc *nvrtc) {
    Path folder = folder_of(dlsym(nvrtc->library, "nvrtcVersion"));
    Path path = path_of("%s/libnvrtc-builtins.so.%d.%d", folder.text, nvrtc->major, nvrtc->minor);
    void *builtins = folder.text[0] && path.text[0] ? dlopen(path.text, OPEN_FLAGS) : NULL;
    if (builtins) dlclose(builtins);
}

bool nvrtc_open(Nvrtc *nvrtc, Env *env, NvrtcNeeds needs) {
    if (nvrtc->library) return true;
    Search search = {needs};
    const char *chosen = secure_getenv("TRACEJIT_NVRTC");
    if (!chosen || !chosen[0])
        search_everywhere(&search);
    else if (!consider(&search, chosen))
        return env_fail(env, TJ_ERROR_BACKEND, "CUDA needs NVRTC, which is missing: TRACEJIT_NVRTC: %s",
                        dlerror());
    if (!search.best.library && search.objection.text[0])
        return env_fail(env, TJ_ERROR_BACKEND, "%s; install another, or name it in TRACEJIT_NVRTC",
                        search.objection.text);
    if (!search.best.library)
        return env_fail(
            env, TJ_ERROR_BACKEND,
            "CUDA needs NVRTC, which is missing: install libnvrtc.so.13, .12 or .11.2, or name it in "
            "TRACEJIT_NVRTC");
    *nvrtc = search.best;
    open_builtins(nvrtc);
    return true;
}
