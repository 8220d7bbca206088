/* Opening the driver, and its errors in words. */
#include "jit/cuda/driver.h"

#include "jit/symbols.h"

#include <dlfcn.h>

bool driver_open(Driver *driver, Env *env) {
    static const SymbolPlace functions[] = {
#define DRIVER(field, symbol, parameters) {#symbol, offsetof(Driver, field)},
#include "jit/cuda/driver.def"
#undef DRIVER
    };
    /* The driver starts threads, so its code must stay. */
    driver->library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!driver->library)
        return env_fail(env, TJ_ERROR_BACKEND, "CUDA needs the NVIDIA driver, which is missing: %s",
                        dlerror());
    const char *missing = symbols_find(driver->library, functions, COUNT_OF(functions), driver);
    if (missing) return env_fail(env, TJ_ERROR_BACKEND, "the NVIDIA driver is too old: it lacks %s", missing);
    CudaResult result = driver->init(0);
    if (result == CUDA_NO_DEVICE)
        return env_fail(env, TJ_ERROR_BACKEND, "CUDA needs a GPU, and the NVIDIA driver finds none");
    return driver_ok(driver, env, result, "starting the NVIDIA driver");
}

void driver_close(Driver *driver) {
    if (driver->library) dlclose(driver->library);
    driver->library = NULL;
}

bool driver_ok(const Driver *driver, Env *env, CudaResult result, const char *doing) {
    if (result == CUDA_OK) return true;
    if (result == CUDA_OUT_OF_MEMORY)
        return env_fail(env, TJ_ERROR_MEMORY, "%s: the GPU is out of memory", doing);
    const char *reason = NULL;
    if (driver->error_string(result, &reason) != CUDA_OK || !reason) reason = "an unknown error";
    return env_fail(env, TJ_ERROR_BACKEND, "%s: %s (CUDA error %d)", doing, reason, (int)result);
}
