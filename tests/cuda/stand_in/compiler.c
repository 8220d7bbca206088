/* The stand-in's NVRTC, and the building of its modules. A kernel's source is compiled as it is, except that
 * each asm statement becomes a call of the function in instructions.h, with the operands that the PTX text
 * names. */
#include "tests/cuda/stand_in/machine.h"

#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_OPERANDS = 16, NVRTC_UNSUPPORTED = 3, NVRTC_INVALID_OPTION = 5 };

static const char magic[] = "// stand-in code ", kernel_start[] = "__launch_bounds__(";

/* ---- NVRTC. A program is its code, which starts with the option that it was compiled with. Minor versions
 * go up to 9, so no real cubin is cached under the default one. */

enum { HEAD_BYTES = 64 };

typedef struct NvrtcProgram NvrtcProgram;

#define NVRTC(field, symbol, parameters) int symbol parameters;
#include "jit/cuda/nvrtc.def"

int nvrtcVersion(int *major, int *minor) {
    *major = stand_in.nvrtc_version / 1000;
    *minor = stand_in.nvrtc_version % 1000 / 10;
    return 0;
}

/* No GPU is sm_71, so a test can tell this NVRTC from any real one. */
static const int architectures[] = {70, 71, 75, 80, 86, 89, 90, 100, 120};

static bool is_known(int architecture) {
    return architecture >= stand_in.oldest_compiled && architecture <= stand_in.newest_compiled;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 0;
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++)
        *count += is_known(architectures[i]);
    return 0;
}

int nvrtcGetSupportedArchs(int *known) {
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++)
        if (is_known(architectures[i])) *known++ = architectures[i];
    return 0;
}

int nvrtcCreateProgram(NvrtcProgram **program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
    (void)name, (void)headers, (void)header_names;
    return header_count != 0 || asprintf((char **)program, "%-*s\n%s", HEAD_BYTES, magic, source) < 0;
}

int nvrtcDestroyProgram(NvrtcProgram **program) {
    free(*program);
    return 0;
}

int nvrtcCompileProgram(NvrtcProgram *program, int option_count, const char *const *options) {
    const char *number = option_count ? strrchr(options[0], '_') : NULL;
    if (!number || !is_known((int)strtol(number + 1, NULL, 10))) return NVRTC_INVALID_OPTION;
    memcpy((char *)program + strlen(magic), options[0], strnlen(options[0], HEAD_BYTES - strlen(magic)));
    return 0;
}

int nvrtcGetCUBINSize(NvrtcProgram *program, size_t *size) {
    *size = strlen((char *)program) + 1;
    return 0;
}

int nvrtcGetCUBIN(NvrtcProgram *program, char *cubin) {
    memcpy(cubin, program, strlen((char *)program) + 1);
    return 0;
}

/* It has no log to give. */
int nvrtcGetProgramLogSize(NvrtcProgram *program, size_t *size) {
    (void)program, (void)size;
    return NVRTC_UNSUPPORTED;
}

int nvrtcGetProgramLog(NvrtcProgram *program, char *log) {
    (void)program, (void)log;
    return NVRTC_UNSUPPORTED;
}

int nvrtcGetPTXSize(NvrtcProgram *program, size_t *size) {
    return nvrtcGetCUBINSize(program, size);
}

int nvrtcGetPTX(NvrtcProgram *program, char *ptx) {
    return nvrtcGetCUBIN(program, ptx);
}

/* ---- Modules */

static Module *waiting;

static void remove_barrier(char *source, int which) {
    static const char barrier[] = "__syncthreads();";
    char *at = strstr(source, barrier);
    while (at && --which)
        at = strstr(at + 1, barrier);
    if (at) memset(at, ' ', strlen(barrier));
}

/* By the driver's rules, which jit/cuda/nvrtc_search.c gives. */
static bool can_load(const char *image) {
    const char *option = image + strlen(magic), ptx[] = "--gpu-architecture=compute_";
    if (strncmp(image, magic, strlen(magic)) != 0 || !strchr(option, '_')) return false;
    long architecture = strtol(strchr(option, '_') + 1, NULL, 10);
    if (architecture > stand_in.architecture) return false;
    if (strncmp(option, ptx, strlen(ptx)) != 0)
        return architecture / 10 == stand_in.architecture / 10 &&
               stand_in.nvrtc_version / 1000 <= stand_in.driver_version / 1000;
    stand_in.ptx_modules++;
    return stand_in.nvrtc_version <= stand_in.driver_version;
}

Module *module_new(const char *image) {
    const char *kernel = can_load(image) ? strstr(image, kernel_start) : NULL;
    Module *module = kernel ? calloc(1, sizeof *module) : NULL;
    if (!module || !(module->source = strdup(image))) {
        free(module);
        return NULL;
    }
    char *name;
    module->most_threads = (int)strtol(kernel + strlen(kernel_start), &name, 10);
    name += strlen(") ");
    (void)snprintf(module->name, sizeof module->name, "%.*s", (int)strcspn(name, "("), name);
    for (const char *at = strchr(name, '('); *at != ')'; at++)
        module->argument_count += *at == ',' || *at == '(';
    if (stand_in.removed_barrier) remove_barrier(module->source, stand_in.removed_barrier);
    module->next = waiting;
    return waiting = module;
}

void module_free(Module *module) {
    for (Module **link = &waiting; *link; link = &(*link)->next) {
        if (*link != module) continue;
        *link = module->next;
        break;
    }
    free(module->source);
    free(module);
}

typedef struct Operand {
    const char *text;
    int length;
    bool written;
} Operand;

/* `at` follows an asm statement's PTX text. Returns the end of the statement. */
static const char *read_operands(const char *at, Operand *operands) {
    for (int count = 0; *at != ';'; at++) {
        if (*at != '"') continue;
        bool written = at[1] == '=' || at[1] == '+';
        at = strchr(at + 1, '"');
        if (at[1] != '(' || count == MOST_OPERANDS) continue;
        operands[count] = (Operand){at + 1, (int)strcspn(at + 1, ")") + 1, written};
        at += operands[count++].length;
    }
    return at;
}

/* An operand that is both written and read, as an accumulator is, comes first as the destination. */
static const char *put_instruction(FILE *file, const char *statement) {
    const char *at = strchr(statement, '"') + 1, *end = strchr(at, '"'), *comma = "";
    Operand operands[MOST_OPERANDS] = {0};
    const char *rest = read_operands(end + 1, operands);
    for (; *at != ' ' && *at != ';'; at++)
        (void)fputc(*at == '.' ? '_' : *at, file);
    (void)fputc('(', file);
    while ((at += strcspn(at, "0123456789\"")) < end) {
        bool literal = at[-1] != '%';
        long number = strtol(at, (char **)&at, 10);
        Operand *operand = &operands[number % MOST_OPERANDS];
        if (literal)
            (void)fprintf(file, "%s%ld", comma, number);
        else
            (void)fprintf(file, "%s%s%.*s", comma, operand->written ? "&" : "", operand->length,
                          operand->text);
        if (!literal) operand->written = false;
        comma = ", ";
    }
    (void)fputc(')', file);
    return rest;
}

static void put_module(FILE *file, const Module *module) {
    (void)fprintf(file, "#ifndef HAS_%s\n#define HAS_%s\n", module->name, module->name);
    const char *at = module->source;
    for (const char *statement; (statement = strstr(at, " asm")); at = put_instruction(file, statement))
        (void)fwrite(at, 1, (size_t)(statement + 1 - at), file);
    (void)fprintf(file,
                  "%s\nextern \"C\" __attribute__((no_sanitize_address)) void run_%s(const u64 *words) { "
                  "((void (*)(u64",
                  at, module->name);
    for (int i = 1; i < module->argument_count; i++)
        (void)fputs(", u64", file);
    (void)fprintf(file, "))(void *)%s)(words[0]", module->name);
    for (int i = 1; i < module->argument_count; i++)
        (void)fprintf(file, ", words[%d]", i);
    (void)fputs("); }\n#endif\n", file);
}

#define WRAP(kind)                                                                                           \
    "-Wl,--wrap=__asan_" #kind "1_noabort,--wrap=__asan_" #kind "2_noabort,--wrap=__asan_" #kind "4_noabort" \
    ",--wrap=__asan_" #kind "8_noabort,--wrap=__asan_" #kind "16_noabort,--wrap=__asan_" #kind "N_noabort"

static bool compile(char *source, char *library) {
    Dl_info self;
    char architecture[40];
    (void)snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%d0", stand_in.architecture);
    if (!dladdr(magic, &self)) return false;
    char builtins[PATH_MAX];
    const char *slash = strrchr(self.dli_fname, '/');
    (void)snprintf(builtins, sizeof builtins, "%.*sbuiltins.hpp",
                   slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname);
    char loads[] = WRAP(load), stores[] = WRAP(store);
    char *arguments[] = {"g++",
                         "-std=c++17",
                         "-O0",
                         "-w",
                         "-pipe",
                         "-shared",
                         "-fPIC",
                         "-nostdlib",
                         "-fno-exceptions",
                         "-fno-strict-aliasing",
                         "-ffp-contract=off",
                         "-fno-asynchronous-unwind-tables",
                         "-fno-stack-protector",
                         "-fvisibility-inlines-hidden",
                         "-fsanitize=kernel-address",
                         "--param=asan-instrumentation-with-call-threshold=0",
                         "--param=asan-stack=0",
                         "--param=asan-globals=0",
                         "-fno-sanitize-address-use-after-scope",
                         architecture,
                         "-include",
                         builtins,
                         source,
                         "-o",
                         library,
                         loads,
                         stores,
                         (char *)self.dli_fname,
                         NULL};
    pid_t child;
    int status;
    return posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

bool modules_build(void) {
    const char *temporary = getenv("TMPDIR");
    static int builds;
    char folder[400], source[450], path[450];
    (void)snprintf(folder, sizeof folder, "%s/tracejit-stand-in-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) return false;
    (void)snprintf(source, sizeof source, "%s/kernels.cpp", folder);
    (void)snprintf(path, sizeof path, "%s/kernels%d.so", folder, builds++);
    FILE *file = fopen(source, "w");
    for (const Module *module = waiting; file && module; module = module->next)
        put_module(file, module);
    /* Source that does not compile stays, for the compiler's messages to point at. */
    if (!file || fclose(file) != 0 || !compile(source, path)) return false;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) (void)fprintf(stderr, "%s\n", dlerror());
    unlink(source);
    unlink(path);
    rmdir(folder);
    for (; library && waiting; waiting = waiting->next) {
        (void)snprintf(path, sizeof path, "run_%s", waiting->name);
        *(void **)&waiting->entry = dlsym(library, path);
    }
    return library != NULL;
}
