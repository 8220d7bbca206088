/* The API from C++20: a smart pointer owns the context, a lambda is the model, and errors become exceptions.
 * It fits a line to five points. */
#include <array>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <tracejit.h>

namespace {

using Context = std::unique_ptr<tj_context, decltype(&tj_context_free)>;

/* Throw after a call has returned, never from a model: the library's frames between do not unwind. */
void throw_if_failed(const Context &context) {
    if (const tj_error *error = tj_context_error(context.get())) throw std::runtime_error(error->message);
}

template <size_t count> tj_tensor *column(const Context &context, const std::array<float, count> &values) {
    return tj_from_data(context.get(), TJ_FLOAT32, TJ_LIST(count, 1), values.data());
}

void fit_line() {
    Context context(tj_context_new(), tj_context_free);
    tj_module *module = tj_module_new(context.get(), .training = true);
    tj_tensor *points =
        tj_tuple(column<5>(context, {-2, -1, 0, 1, 2}), column<5>(context, {-5, -2, 1, 4, 7}));

    tj_forward loss = [](tj_module *m, tj_tensor *batch) {
        return tj_mse_loss(tj_linear(m, "line", tj_item(batch, 0), .out = 1), tj_item(batch, 1));
    };
    tj_trainer *trainer = tj_trainer_new(module, loss, points, .optimizer = TJ_SGD);
    tj_scope scope = tj_scope_begin(context.get());
    for (int step = 0; step < 100; step++) {
        tj_train_step(trainer, points, 0.1);
        tj_scope_end(scope, nullptr);
    }

    double slope = tj_number(tj_weight(module, "line.weight")),
           offset = tj_number(tj_weight(module, "line.bias"));
    throw_if_failed(context);
    std::printf("y = %.3f x + %.3f\n", slope, offset);
}

} // namespace

int main() {
    try {
        fit_line();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
