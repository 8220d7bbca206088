/* Pictures as inputs: what the options and the model make of them. `--save-inputs` shows the tensor. */
#include "tests/cli/fixtures.h"

#include <math.h>
#include <png.h>
#include <string.h>

enum { HEIGHT = 2, WIDTH = 4 };

/* Red rises by 51 with each column, green is 255 in the second row, and blue is 102 throughout. */
static void write_picture(void) {
    uint8_t pixels[HEIGHT][WIDTH][3];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            memcpy(pixels[y][x], (uint8_t[]){51 * x, 255 * y, 102}, 3);
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_RGB};
    assert_true(png_image_write_to_file(&image, scratch_path("picture").text, 0, pixels, 0, NULL));
}

static tj_tensor *prepared(tj_context *context, const char *model, const char *options) {
    shell_output("tracejit run %s -i picture --device reference -o . --save-inputs %s", model, options);
    return read_tensor(context, "input_0.npy");
}

/* Through a model that takes this type. */
static tj_tensor *prepared_for(tj_context *context, const char *type, const char *options) {
    shell_output("echo 'graph forward(%%x: %s) { return %%x }' >model.tjir", type);
    return prepared(context, "model.tjir", options);
}

static void the_model_decides_size_layout_and_dtype(void **state) {
    write_picture();
    assert_floats(prepared_for(*state, "f32[1, 3, 2, 2]", ""), TJ_LIST(1, 3, 2, 2),
                  FLOATS(0.2F, 0.4F, 0.2F, 0.4F, 0, 0, 1, 1, 0.4F, 0.4F, 0.4F, 0.4F));
    assert_floats(tj_cast(prepared_for(*state, "u8[n, 2, 2, 3]", ""), TJ_FLOAT32), TJ_LIST(1, 2, 2, 3),
                  FLOATS(51, 0, 102, 102, 0, 102, 51, 255, 102, 102, 255, 102));
    assert_int_equal(tj_size(prepared_for(*state, "f32[1, 3, h, w]", ""), 3), WIDTH);
    assert_int_equal(tj_element_count(prepared(*state, "mnist", "")), 28 * 28);
}

static void options_come_before_the_model(void **state) {
    write_picture();
    assert_floats(prepared_for(*state, "f32[1, 3, h, w]", "--crop 2x2 --mean 0.2,0.5,0 --std 0.5"),
                  TJ_LIST(1, 3, 2, 2), FLOATS(0, 0.4F, 0, 0.4F, -1, -1, 1, 1, 0.8F, 0.8F, 0.8F, 0.8F));
    assert_int_equal(tj_size(prepared_for(*state, "f32[1, 3, h, w]", "--resize 6"), 3), 12);
    assert_int_equal(tj_size(prepared_for(*state, "f32[1, c, h, w]", "--grey"), 1), 1);
    tj_tensor *stretched = prepared_for(*state, "f32[1, 3, h, w]", "--resize 5x7");
    assert_int_equal(tj_size(stretched, 2), 7);
    assert_int_equal(tj_size(stretched, 3), 5);
}

static void imagenet_models_normalise_and_rank(void **state) {
    write_picture();
    const Json *json =
        shell_json("tracejit run resnet18 -i picture --resize 32x32 -o . --save-inputs --json");
    assert_int_equal(json_count(json_at(json, "top.0")), 5);
    assert_true(json_number(json, "top.0.0.probability") > json_number(json, "top.0.4.probability"));
    double blue = tj_number(tj_amax(tj_select(read_tensor(*state, "input_0.npy"), 1, 2)));
    assert_true(fabs(blue - (0.4 - 0.406) / 0.225) < 1e-6);
}

static void wrong_pictures_and_options_are_named(void **state) {
    (void)state;
    write_picture();
    assert_refused("cut.png", "head -c 50 picture >cut.png; tracejit run mnist -i cut.png");
    assert_refused("--resize takes N or WxH", "tracejit run mnist -i picture --resize 1x2x3");
    assert_refused("--crop takes N or WxH", "tracejit run mnist -i picture --crop 0");
    assert_refused("--mean takes one number, not", "tracejit run mnist -i picture --mean 0,5");
    assert_refused("--std takes one positive number", "tracejit run resnet18 -i picture --std 1,0,1");
    assert_refused("input \"state\" of policy is float32 [batch, 4]", "tracejit run policy -i picture");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_decides_size_layout_and_dtype),
        cmocka_unit_test(options_come_before_the_model),
        cmocka_unit_test(imagenet_models_normalise_and_rank),
        cmocka_unit_test(wrong_pictures_and_options_are_named),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
