#include <string.h>

#include "base/random.h"
#include "echo/augment/effect.h"

/* What normalising by ImageNet's mean and deviation turns into a standard normal, within 0 to 255.
 * The sum of eight random bytes is all but normal, with a mean of 1020 and a deviation of 209. */
static uint8_t normal_level(uint64_t noise, size_t channel)
{
    static const float means[] = { 123.675F, 116.28F, 103.53F };
    static const float deviations[] = { 58.395F / 209, 57.12F / 209, 57.375F / 209 };
    const uint64_t even_bytes = 0x00ff00ff00ff00ff;
    uint64_t bytes = random_mix(noise + channel);
    uint64_t pairs = (bytes & even_bytes) + (bytes >> 8 & even_bytes);
    int sum = (int)(pairs * 0x0001000100010001 >> 48);
    int level = (int)(means[channel] + deviations[channel] * (float)(sum - 1020) + 0.5F);
    return (uint8_t)CLAMP(level, 0, 255);
}

static void paint_pixel(const struct op_value *value, uint64_t key, size_t channels, uint8_t *out)
{
    uint64_t noise = value->paint == PAINT_COLOUR ? 0 : random_mix(key);
    for (size_t channel = 0; channel < MIN(channels, COUNT_OF(value->colour)); channel++) {
        switch (value->paint) {
        case PAINT_COLOUR:
            out[channel] = (uint8_t)value->colour[channel];
            break;
        case PAINT_UNIFORM:
            out[channel] = (uint8_t)(noise >> 8 * channel);
            break;
        case PAINT_NORMAL:
            out[channel] = normal_level(noise, channel);
            break;
        }
    }
}

static bool erase(const struct effect_call *call)
{
    const struct op_value value = call->op->value;
    struct region view = call->in.region, area = call->effect->area;
    size_t channels = call->in.channels, bytes = (size_t)view.width * channels;
    int32_t left = MAX(area.x, view.x), right = MIN(area.x + area.width, view.x + view.width);
    uint8_t *out = call->out;
    for (int32_t y = view.y; y < view.y + view.height; y++, out += bytes) {
        uint64_t row_key = call->effect->noise_key + ((uint64_t)y << 32);
        memcpy(out, call->in.data + (size_t)(y - view.y) * call->in.stride, bytes);
        for (int32_t x = left; y >= area.y && y < area.y + area.height && x < right; x++)
            paint_pixel(&value, row_key + (uint32_t)x, channels,
                        out + (size_t)(x - view.x) * channels);
    }
    return true;
}

const struct effect_type erase_effect = { erase, false };
