/* Buffers whose type varies, and phases, as code sees them while it is recorded or run eagerly. */
#include "tracer/module/tree.h"
#include "tracer/record/recording.h"

void weight_let_vary(tj_tensor *weight) {
    if (weight && !weight->weight.varies) weight->weight.varies = weight->weight.optional = true;
}

bool weight_varies(const tj_tensor *weight) {
    return weight && weight->weight.varies;
}

Type state_type(tj_tensor *weight) {
    if (!weight) return *tensor_type(weight);
    const Array *own = map_get_pointer(&weight->context->callers_state, weight);
    return own ? type_of_array(own) : weight->type;
}

tj_tensor *recording_open_state(tj_tensor *weight, const Type *type) {
    return context_ok(tj_context_of(weight)) ? recording_capture_as(weight->context->recording, weight, type)
                                             : NULL;
}

bool state_replace(tj_tensor *weight, tj_tensor *next) {
    tj_context *context = tj_context_of(weight);
    if (!tensor_check(context, next)) return false;
    Recording *recording = context->recording;
    if (!recording) return !tj_has_data(next) || weight_replace(weight, tensor_array(next));
    if (recording->region)
        return env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                        "a buffer cannot change its shape inside a recorded branch or loop");
    return recording_replace_capture(recording, weight, tensor_value(context, next));
}

static PhaseGuard *guard_of(const Recording *recording, const tj_module *module) {
    for (int i = 0; recording && i < recording->phases.count; i++)
        if (recording->phases.at[i].module == module) return &recording->phases.at[i];
    return NULL;
}

const Phase *module_phase(tj_module *module) {
    tj_context *context = tj_module_context(module);
    const PhaseGuard *guard = guard_of(context->recording, module);
    if (guard) return guard->next;
    const OwnPhase *own = map_get_pointer(&context->callers_state, module);
    return own ? own->phase : module->phase;
}

bool recording_guard_phase(tj_context *context, PhaseGuard guard) {
    Recording *recording = context->recording;
    const Phase *now = module_phase(guard.module);
    if (!phase_is_accepted(&guard, now)) return phase_guard_fail(&context->env);
    if (recording->region && guard.next != now)
        return env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                        "a script cannot change the form of its attributes inside a recorded branch or loop");
    PhaseGuard *earlier = guard_of(recording, guard.module);
    if (!earlier)
        return module_retain_in(&recording->arena, guard.module) &&
               VEC_PUSH(&recording->arena, &recording->phases, guard);
    earlier->next = guard.next;
    return true;
}

bool module_enter_phase(tj_module *module, const Phase *next, void *keeper) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    const Phase *now = module_phase(module);
    if (next && !module->keeper) module->keeper = arena_retain(&module->tree->arena, keeper);
    if (next && module->keeper != keeper)
        return env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                        "another script changes the attributes in this module; give each its own");
    if (context->recording) return recording_guard_phase(context, (PhaseGuard){module, {now, now}, next});
    module->phase = next;
    return true;
}
