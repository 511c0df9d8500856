/* Any kind of image: a crop has the verdict and the pixels of the library's whole image, as colours
 * and as a mask. */
#include <string.h>

#include "base/crc32c.h"
#include "base/random.h"
#include "io/codec/image.h"
#include "tests/fuzz/targets.h"

enum { MOST_PIXELS = 1 << 16 };

static int decode(struct image_decoder *decoder, const uint8_t *data, size_t size, bool mask,
                  struct region wanted, uint32_t channels, struct pixels *out)
{
    struct image_info info;
    struct error err;
    REQUIRE(image_open(decoder, data, size, true, &info, &err) == 0);
    struct region region = image_decodable(&info, wanted);
    *out = pixels_packed(malloc(region_bytes(region, channels)), region, channels);
    int result =
        mask ? image_decode_mask(decoder, out, &err) : image_decode(decoder, out, NULL, &err);
    /* So that the next image can't hide an overrun in the memory of this one. */
    image_decoder_trim(decoder, 0);
    return result;
}

void fuzz_image(const uint8_t *data, size_t size)
{
    static struct image_decoder *reference, *ours;
    if (!ours) {
        reference = image_decoder_new(ISA_SCALAR);
        ours = image_decoder_new(cpu_detect());
    }
    struct image_info info;
    struct error err;
    if (image_open(ours, data, size, true, &info, &err) < 0 ||
        (int64_t)info.width * info.height > MOST_PIXELS)
        return;
    struct random random = { crc32c(0, data, size) };
    struct region all = { 0, 0, info.width, info.height };
    for (int mask = 0; mask < 2; mask++) {
        uint32_t channels = random_below(&random, 2) ? 1 : mask ? 2 : 3;
        struct region wanted = fuzz_region(&random, info.width, info.height);
        struct pixels whole, part;
        int verdict = decode(reference, data, size, mask, all, channels, &whole);
        REQUIRE(decode(ours, data, size, mask, wanted, channels, &part) == verdict);
        struct pixels a = pixels_view(&whole, wanted), b = pixels_view(&part, wanted);
        for (size_t y = 0; !verdict && y < (size_t)wanted.height; y++)
            REQUIRE(!memcmp(a.data + y * a.stride, b.data + y * b.stride,
                            (size_t)wanted.width * channels));
        free(part.data);
        free(whole.data);
    }
}
