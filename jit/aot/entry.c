/* The symbols of an ahead-of-time object. This file is no part of the library: the build compiles it, with
 * the freestanding files of runtime/program and runtime/kernels, into the bitcode that each object starts
 * from. */
#include "runtime/program/object.h"

extern const Object this_object;

tj_aot_status entry_verify(tj_aot_call *call), entry_plan(tj_aot_call *call), entry_run(tj_aot_call *call);

tj_aot_status entry_verify(tj_aot_call *call) {
    return object_verify(&this_object, call);
}

tj_aot_status entry_plan(tj_aot_call *call) {
    return object_plan(&this_object, call);
}

tj_aot_status entry_run(tj_aot_call *call) {
    static _Atomic bool processor_is_checked; /* all that an object ever writes of its own */
    return object_run(&this_object, &processor_is_checked, call);
}
