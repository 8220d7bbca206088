/* What lets calls read like formulas, in C and in C++: the caller's line, options, numbers and lists.
 *
 * Most calls are macros over a plain function, which bindings from other languages call directly. A function
 * named NAME_at takes the caller's source location first (it may be NULL); one named NAME_with does not.
 *
 * Options are designated initializers after the last argument: tj_conv(m, "stem", x, .out = 64, .kernel = 7).
 * C++ wants them in the order of the struct. Every options struct starts with its own size, so that later
 * releases can add to it; a plain function takes NULL for all the defaults.
 *
 * An option that is left out is zero, and has its default. Where zero is a value of its own, as for `.epsilon
 * = 0`, the macro tells the two apart: it puts the text of the options into the struct's last field,
 * `written`. Whoever fills such a struct by hand lists there the options whose zero counts: .written =
 * ".epsilon, .momentum".
 *
 * Operands and lists borrow what they point to, and any thread may make them. */
#ifndef TRACEJIT_MACROS_H
#define TRACEJIT_MACROS_H

#include <tracejit/base.h>

typedef struct tj_tensor tj_tensor;

typedef enum tj_operand_kind {
    TJ_OPERAND_NONE = 0,
    TJ_OPERAND_BOOL = 1,
    TJ_OPERAND_INTEGER = 2,
    TJ_OPERAND_REAL = 3,
    TJ_OPERAND_TENSOR = 4
} tj_operand_kind;

/** A number or a tensor. The macros make one of whatever they are given, so tj_mul(x, 2) and tj_mul(x, y)
 *  both work; in options, write TJ_OPERAND(2). */
typedef struct tj_operand {
    tj_operand_kind kind;
    int64_t integer; /**< also a bool's 0 or 1 */
    double real;
    tj_tensor *tensor;
} tj_operand;

/** A shape, or a list of axes or sizes. It borrows its items: either `operands` or `integers`. */
typedef struct tj_list {
    int count;
    const tj_operand *operands;
    const int64_t *integers;
} tj_list;

/** An operand of any kind. Only the value of that kind counts. */
static inline tj_operand tj_make_operand(tj_operand_kind kind, int64_t integer, double real,
                                         tj_tensor *tensor) {
    tj_operand operand = {kind, integer, real, tensor};
    return operand;
}

/** What TJ_OPERAND makes of a bool. */
static inline tj_operand tj_bool_operand(bool value) {
    return tj_make_operand(TJ_OPERAND_BOOL, value, 0, NULL);
}

/** What TJ_OPERAND makes of an integer. */
static inline tj_operand tj_integer_operand(int64_t value) {
    return tj_make_operand(TJ_OPERAND_INTEGER, value, 0, NULL);
}

/** What TJ_OPERAND makes of a floating-point number. */
static inline tj_operand tj_real_operand(double value) {
    return tj_make_operand(TJ_OPERAND_REAL, 0, value, NULL);
}

/** What TJ_OPERAND makes of a tensor. */
static inline tj_operand tj_tensor_operand(tj_tensor *value) {
    return tj_make_operand(TJ_OPERAND_TENSOR, 0, 0, value);
}

/** What TJ_OPERAND makes of an operand: itself. */
static inline tj_operand tj_same_operand(tj_operand value) {
    return value;
}

/** A list of `count` plain integers. */
static inline tj_list tj_integers(const int64_t *integers, int count) {
    tj_list list = {count, NULL, integers};
    return list;
}

/** A list of `count` operands. */
static inline tj_list tj_operands(const tj_operand *operands, int count) {
    tj_list list = {count, operands, NULL};
    return list;
}

/** An operand that is left out, such as a slice's end. */
#define TJ_NONE tj_make_operand(TJ_OPERAND_NONE, 0, 0, NULL)

/** A list of up to TJ_MAX_RANK numbers and scalar tensors: TJ_LIST(tj_dim(x, 0), -1). */
#define TJ_LIST(...) tj_operands(TJ_ARRAY_(tj_operand, TJ_EACH_(__VA_ARGS__)), TJ_COUNT_(__VA_ARGS__))

/** The shape of a scalar. */
#define TJ_SCALAR tj_integers(NULL, 0)

/** The source location of the call, such as "models/mnist.c:14". */
#define TJ_HERE __FILE__ ":" TJ_STRING_(__LINE__)

/* TJ_OPERAND(value) makes a tj_operand. TJ_OPTIONS(type, ...) points to options that last for the call. */
#ifdef __cplusplus
#include <initializer_list>
#include <type_traits>

extern "C++" {
namespace tj_detail {
inline tj_operand operand(tj_operand value) {
    return value;
}
inline tj_operand operand(tj_tensor *value) {
    return tj_tensor_operand(value);
}
template <typename Number, typename = typename std::enable_if<std::is_arithmetic<Number>::value>::type>
tj_operand operand(Number value) {
    if (std::is_same<Number, bool>::value) return tj_bool_operand(value != 0);
    if (std::is_floating_point<Number>::value) return tj_real_operand(static_cast<double>(value));
    return tj_integer_operand(static_cast<int64_t>(value));
}
template <typename Item> const Item *address(const Item &item) {
    return &item;
}
template <typename Item> const Item *array(std::initializer_list<Item> items) {
    return items.begin();
}
template <typename... Items> std::integral_constant<size_t, sizeof...(Items)> length(Items...);
} // namespace tj_detail
}

#define TJ_OPERAND(value) tj_detail::operand(value)
#define TJ_OPTIONS(type, ...) (tj_detail::address(type{.struct_size = sizeof(type), __VA_ARGS__}))
#define TJ_ARRAY_(type, ...) (tj_detail::array<type>({__VA_ARGS__}))
#define TJ_LENGTH_(type, ...) static_cast<int>(decltype(tj_detail::length(__VA_ARGS__))::value)
#else
#define TJ_OPERAND(value)               \
    _Generic((value),                   \
        tj_tensor *: tj_tensor_operand, \
        tj_operand: tj_same_operand,    \
        bool: tj_bool_operand,          \
        float: tj_real_operand,         \
        double: tj_real_operand,        \
        long double: tj_real_operand,   \
        default: tj_integer_operand)(value)
#define TJ_OPTIONS(type, ...) (&(const type){.struct_size = sizeof(type), __VA_ARGS__})
#define TJ_ARRAY_(type, ...) ((type const[]){__VA_ARGS__})
#define TJ_LENGTH_(type, ...) ((int)(sizeof TJ_ARRAY_(type, __VA_ARGS__) / sizeof(type)))
#endif

/* Names that end in an underscore are not for users. */

/* A call's last argument, then its options, which may be none. */
#define TJ_LAST_(type, ...) TJ_LAST_SPLIT_(type, __VA_ARGS__, )
#define TJ_LAST_SPLIT_(type, last, ...) last, TJ_OPTIONS(type, __VA_ARGS__)
#define TJ_LAST_WRITTEN_(type, ...) TJ_LAST_WRITTEN_SPLIT_(type, __VA_ARGS__, )
#define TJ_LAST_WRITTEN_SPLIT_(type, last, ...) \
    last, TJ_OPTIONS(type, __VA_ARGS__.written = TJ_LONG_TEXT_(#__VA_ARGS__))
#define TJ_LAST_OPERAND_(type, ...) TJ_LAST_OPERAND_SPLIT_(type, __VA_ARGS__, )
#define TJ_LAST_OPERAND_SPLIT_(type, last, ...) TJ_OPERAND(last), TJ_OPTIONS(type, __VA_ARGS__)

/* Options that hold other calls may expand to a longer string than ISO C promises. */
#ifdef __GNUC__
#define TJ_LONG_TEXT_(text) (__extension__ text)
#else
#define TJ_LONG_TEXT_(text) text
#endif

#define TJ_STRING_(token) TJ_QUOTE_(token)
#define TJ_QUOTE_(token) #token
#define TJ_JOIN_(left, right) TJ_PASTE_(left, right)
#define TJ_PASTE_(left, right) left##right
#define TJ_COUNT_(...) TJ_THIRTEENTH_(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define TJ_THIRTEENTH_(a, b, c, d, e, f, g, h, i, j, k, l, count, ...) count
#define TJ_EACH_(...) TJ_JOIN_(TJ_EACH_, TJ_COUNT_(__VA_ARGS__))(__VA_ARGS__)
#define TJ_EACH_1(item) TJ_OPERAND(item)
#define TJ_EACH_2(item, ...) TJ_OPERAND(item), TJ_EACH_1(__VA_ARGS__)
#define TJ_EACH_3(item, ...) TJ_OPERAND(item), TJ_EACH_2(__VA_ARGS__)
#define TJ_EACH_4(item, ...) TJ_OPERAND(item), TJ_EACH_3(__VA_ARGS__)
#define TJ_EACH_5(item, ...) TJ_OPERAND(item), TJ_EACH_4(__VA_ARGS__)
#define TJ_EACH_6(item, ...) TJ_OPERAND(item), TJ_EACH_5(__VA_ARGS__)
#define TJ_EACH_7(item, ...) TJ_OPERAND(item), TJ_EACH_6(__VA_ARGS__)
#define TJ_EACH_8(item, ...) TJ_OPERAND(item), TJ_EACH_7(__VA_ARGS__)
#define TJ_EACH_9(item, ...) TJ_OPERAND(item), TJ_EACH_8(__VA_ARGS__)
#define TJ_EACH_10(item, ...) TJ_OPERAND(item), TJ_EACH_9(__VA_ARGS__)
#define TJ_EACH_11(item, ...) TJ_OPERAND(item), TJ_EACH_10(__VA_ARGS__)
#define TJ_EACH_12(item, ...) TJ_OPERAND(item), TJ_EACH_11(__VA_ARGS__)

#endif
