/* Scales and normalises images in one pass, which the compiler vectorises for each CPU. */
#include "client/lib/normalize.h"
#include "client/lib/internal.h"

/* The sanitizers' run time isn't up yet when clones are resolved. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

/* A whole number of vectors and of pixels, so the channels' constants repeat with it. */
enum { RUN = 192 };

struct constants {
    float mean[RUN], std[RUN];
};

FOR_EACH_CPU static void convert(const uint8_t *restrict in, void *restrict out, size_t count,
                                 const struct constants *restrict each, uint32_t type)
{
    for (size_t done = 0; done < count; done += RUN, in += RUN) {
        size_t run = count - done < RUN ? count - done : RUN;
        if (type == ECHOD_FLOAT32) {
            for (size_t i = 0; i < run; i++)
                ((float *)out)[done + i] = normalized(in[i], each->mean[i], each->std[i]);
        } else if (type == ECHOD_BFLOAT16) {
            for (size_t i = 0; i < run; i++)
                ((uint16_t *)out)[done + i] =
                    to_bfloat16(normalized(in[i], each->mean[i], each->std[i]));
        } else {
            for (size_t i = 0; i < run; i++)
                ((uint16_t *)out)[done + i] =
                    to_float16(normalized(in[i], each->mean[i], each->std[i]));
        }
    }
}

int echod_convert(const struct echod_tensor *images, const struct echod_format *format, void *out)
{
    uint32_t type = format->type;
    if (!images->is_image || (type != ECHOD_UINT8 && type != ECHOD_FLOAT32 &&
                              type != ECHOD_FLOAT16 && type != ECHOD_BFLOAT16))
        return client_fail(EINVAL, "only images convert, to uint8, float32, float16 or bfloat16");
    struct constants each;
    for (size_t i = 0; i < RUN; i++) {
        each.mean[i] = format->mean[i % (size_t)images->shape[3]];
        each.std[i] = format->std[i % (size_t)images->shape[3]];
    }
    size_t value_bytes = type == ECHOD_UINT8 ? 1 : type == ECHOD_FLOAT32 ? 4 : 2;
    uint8_t *to = out;
    for (size_t row = 0; row < (size_t)images->shape[0]; row++) {
        size_t count = images->lengths[row];
        if (type == ECHOD_UINT8)
            memcpy(to, images->rows[row], count);
        else
            convert(images->rows[row], to, count, &each, type);
        to += count * value_bytes;
    }
    return 0;
}
