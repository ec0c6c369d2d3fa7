/* Reductions on the floating-point types that Rust lacks. Elements need not be aligned. */
#include "host.h"

#include <float.h>

#define KERNEL(name, type, update)                                                                                     \
    static void name(unsigned char *target, const unsigned char *origin, size_t count) {                               \
        for (size_t i = 0; i < count; i++) {                                                                           \
            struct type *t = (struct type *)target + i;                                                                \
            const struct type o = ((const struct type *)origin)[i];                                                    \
            update;                                                                                                    \
        }                                                                                                              \
    }

#define UNALIGNED __attribute__((packed, may_alias))

#define FLOATING(name, type)                                                                                           \
    struct UNALIGNED name { type v; };                                                                                 \
    struct UNALIGNED name##_complex { type re, im; };                                                                  \
    KERNEL(name##_sum, name, t->v += o.v)                                                                              \
    KERNEL(name##_prod, name, t->v *= o.v)                                                                             \
    KERNEL(name##_min, name, if (o.v < t->v) t->v = o.v)                                                               \
    KERNEL(name##_max, name, if (o.v > t->v) t->v = o.v)                                                               \
    KERNEL(name##_complex_sum, name##_complex, t->re += o.re; t->im += o.im)                                           \
    KERNEL(name##_complex_prod, name##_complex,                                                                        \
           type re = t->re * o.re - t->im * o.im; t->im = t->re * o.im + t->im * o.re; t->re = re)

#define REAL(name) .sum = name##_sum, .prod = name##_prod, .min = name##_min, .max = name##_max
#define COMPLEX(name) .sum = name##_complex_sum, .prod = name##_complex_prod

FLOATING(extended, long double)

struct UNALIGNED located { long double v; int index; };
#define LOCATE(beats) if (o.v beats t->v || (o.v == t->v && o.index < t->index)) { t->v = o.v; t->index = o.index; }
KERNEL(located_min, located, LOCATE(<))
KERNEL(located_max, located, LOCATE(>))

#if LDBL_MANT_DIG == 113
FLOATING(quad, long double)
#define IF_QUAD(...) __VA_ARGS__
#elif defined __SIZEOF_FLOAT128__
FLOATING(quad, __float128)
#define IF_QUAD(...) __VA_ARGS__
#else
#define IF_QUAD(...)
#endif

#ifdef __FLT16_MAX__
FLOATING(half, _Float16)
#define IF_HALF(...) __VA_ARGS__
#else
#define IF_HALF(...)
#endif

const struct osc_kernels osc_kernels[OSC_KINDS] = {
    [OSC_KIND_LONG_DOUBLE] = {.name = "long double", .size = sizeof(long double), REAL(extended)},
    [OSC_KIND_LONG_DOUBLE_COMPLEX] = {.name = "complex long double", .size = 2 * sizeof(long double), COMPLEX(extended)},
    [OSC_KIND_LONG_DOUBLE_INT] = {.name = "pairs of long double and int", .size = sizeof(struct located),
                                  .minloc = located_min, .maxloc = located_max},
    [OSC_KIND_QUAD] = {.name = "f128", .size = 16, IF_QUAD(REAL(quad))},
    [OSC_KIND_QUAD_COMPLEX] = {.name = "complex f128", .size = 32, IF_QUAD(COMPLEX(quad))},
    [OSC_KIND_HALF] = {.name = "f16", .size = 2, IF_HALF(REAL(half))},
    [OSC_KIND_HALF_COMPLEX] = {.name = "complex f16", .size = 4, IF_HALF(COMPLEX(half))},
};
