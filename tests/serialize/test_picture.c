/* Pictures, against torchvision's transforms (make_files.py). */
#include "tests/serialize/samples.h"

#include "serialize/picture/pixels.h"
#include "serialize/tensors/safetensors.h"
#include "tests/arrays.h"

static Array *read_picture(Env *env, const char *name, tj_picture_options options) {
    Blob *blob = open_sample(env, name);
    Array *array = picture_read(env, blob, &options);
    blob_release(blob);
    return array;
}

static void transforms_give_torchvisions_bits(void **state) {
    Env *env = *state;
    static const struct {
        const char *name;
        tj_picture_options options;
    } cases[] = {
        {"shrunk",
         {.resize = 10,
          .crop_height = 7,
          .crop_width = 9,
          .mean = {0.485, 0.456, 0.406},
          .std = {0.229, 0.224, 0.225}}},
        {"stretched",
         {.resize_height = 31, .resize_width = 8, .filter = TJ_FILTER_BICUBIC, .dtype = TJ_UINT8}},
        {"grey", {.channels = 1, .crop_height = 4, .crop_width = 6, .dtype = TJ_UINT8}},
    };
    Model *expected = model_from_file(env, sample_path("pictures.safetensors").text, safetensors_read);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Array *array = read_picture(env, "noise.png", cases[i].options);
        assert_ok(env, array);
        assert_arrays_identical(model_weight(expected, cases[i].name)->data, array);
        array_release(array);
    }
    model_free(expected);
}

static const char *const kinds[] = {"ramps.jpg",   "progressive.jpg", "inks.jpg",    "palette.png",
                                    "bits.png",    "turned1.jpg",     "turned2.png", "turned3.jpg",
                                    "turned4.jpg", "turned5.png",     "turned6.jpg", "turned7.jpg",
                                    "turned8.png"};

static void each_kind_decodes_to_pillows_pixels(void **state) {
    Env *env = *state;
    Model *expected = model_from_file(env, sample_path("pictures.safetensors").text, safetensors_read);
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        Array *array =
            read_picture(env, kinds[i], (tj_picture_options){.dtype = TJ_UINT8, .channels_last = true});
        assert_ok(env, array);
        assert_arrays_identical(model_weight(expected, kinds[i])->data, array);
        array_release(array);
    }
    model_free(expected);
}

static void an_option_overrules_the_files_orientation(void **state) {
    Env *env = *state;
    AUTO_RELEASE Array *stored = read_picture(env, "turned6.jpg", (tj_picture_options){.orientation = 1});
    AUTO_RELEASE Array *upright = read_picture(env, "turned1.jpg", (tj_picture_options){0});
    assert_arrays_identical(upright, stored);
}

static void damaged_exif_leaves_the_picture_as_it_is(void **state) {
    (void)state;
    uint8_t exif[] = {'M', 'M', 0, '*', 0, 0, 0, 8, 0xff, 0xff, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, 6, 0, 0};
    assert_int_equal(exif_orientation(exif, sizeof exif), 6);
    for (size_t size = 0; size < sizeof exif; size++)
        assert_int_equal(exif_orientation(exif, size), 1);
    exif[19] = 9;
    assert_int_equal(exif_orientation(exif, sizeof exif), 1);
    exif[19] = 6;
    exif[4] = exif[5] = exif[6] = exif[7] = 0xff;
    assert_int_equal(exif_orientation(exif, sizeof exif), 1);
}

static void wrong_options_are_named(void **state) {
    Env *env = *state;
    static const struct {
        tj_picture_options options;
        tj_status status;
        const char *words;
    } cases[] = {
        {{.crop_height = 224, .crop_width = 224}, TJ_ERROR_ARGUMENT, "cannot crop 224x224 out of 23x37"},
        {{.orientation = 9}, TJ_ERROR_ARGUMENT, "from 1 to 8"},
        {{.channels = 4}, TJ_ERROR_ARGUMENT, "1 or 3 channels"},
        {{.resize_width = 4}, TJ_ERROR_ARGUMENT, "both its height and its width"},
        {{.dtype = TJ_UINT8, .mean = {0.5}}, TJ_ERROR_ARGUMENT, "cannot have a mean"},
        {{.dtype = TJ_INT64}, TJ_ERROR_ARGUMENT, "as floats or as uint8"},
        {{.resize = INT32_MAX}, TJ_ERROR_LIMIT, "past the limit"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(read_picture(env, "noise.png", cases[i].options));
        assert_error(env, cases[i].status, cases[i].words);
    }
}

static void damage_and_lack_of_memory_do_no_harm(void **state) {
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        Blob *blob = open_sample(*state, kinds[i]);
        assert_int_equal(read_damaged_copies(*state, FORMAT_PICTURE, blob).truncated, 0);
        blob_release(blob);
        refuse_each_allocation_reading(kinds[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(transforms_give_torchvisions_bits),
        ENV_TEST(each_kind_decodes_to_pillows_pixels),
        ENV_TEST(an_option_overrules_the_files_orientation),
        cmocka_unit_test(damaged_exif_leaves_the_picture_as_it_is),
        ENV_TEST(wrong_options_are_named),
        ENV_TEST(damage_and_lack_of_memory_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
