/* Classifies a picture with an ImageNet model from a file.
 *
 *     tracejit export resnet18 --weights model.safetensors -o resnet18.tjm
 *     classify resnet18.tjm cat.jpg
 */
#include <stdio.h>
#include <tracejit.h>

enum { SHOWN = 5 };

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: classify MODEL PICTURE\n", stderr);
        return 2;
    }
    tj_context *context = tj_context_new();
    tj_tensor *image = tj_load_picture(context, argv[2], .resize = 256, .crop_height = 224, .crop_width = 224,
                                       .mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225});
    tj_tensor *logits = tj_call(tj_load(context, argv[1]), image);
    tj_tensor *best = tj_topk(tj_softmax(tj_cast(logits, TJ_FLOAT64), -1), SHOWN, -1);
    const double *chances = tj_data(tj_item(best, 0));
    const int64_t *classes = tj_data(tj_item(best, 1));

    const tj_error *error = tj_context_error(context);
    int status = error ? 1 : 0;
    if (error) (void)fprintf(stderr, "%s\n", error->message);
    for (int i = 0; !error && i < SHOWN; i++)
        printf("%6.2f%%  class %d\n", 100 * chances[i], (int)classes[i]);
    tj_context_free(context);
    return status;
}
