#include "io/codec/exif.h"

#include "base/bytes.h"

enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, PREFIX_BYTES = 6, TYPE_LONG = 4 };

unsigned exif_orientation_of_tiff(const uint8_t *tiff, size_t length)
{
    if (length >= PREFIX_BYTES && bytes_begin_with(tiff, length, "Exif")) {
        tiff += PREFIX_BYTES;
        length -= PREFIX_BYTES;
    }
    if (length < 8)
        return 1;
    uint16_t (*u16)(const uint8_t *) = tiff[0] == 'I' ? load_u16 : load_big_u16;
    uint32_t (*u32)(const uint8_t *) = tiff[0] == 'I' ? load_u32 : load_big_u32;
    size_t at = (size_t)u32(tiff + 4) + 2;
    for (size_t left = at <= length ? u16(tiff + at - 2) : 0; left && at + ENTRY_BYTES <= length;
         left--, at += ENTRY_BYTES) {
        if (u16(tiff + at) != ORIENTATION_TAG)
            continue;
        unsigned value = u16(tiff + at + 2) == TYPE_LONG ? u32(tiff + at + 8) : u16(tiff + at + 8);
        return value >= 1 && value <= 8 ? value : 1;
    }
    return 1;
}

unsigned exif_orientation_of_jpeg(const uint8_t *bytes, size_t length)
{
    for (size_t at = 2; at + 4 <= length;) {
        uint8_t marker = bytes[at + 1];
        if (bytes[at] != 0xff || marker == 0xff || marker < 0xc0) {
            at++;
            continue;
        }
        size_t size = load_big_u16(bytes + at + 2);
        if (marker == 0xda || size < 2 || size > length - at - 2)
            break;
        if (marker == 0xe1 && bytes_begin_with(bytes + at + 4, size - 2, "Exif"))
            return exif_orientation_of_tiff(bytes + at + 4, size - 2);
        at += 2 + size;
    }
    return 1;
}

unsigned exif_orientation_of_png(const uint8_t *bytes, size_t length)
{
    for (size_t at = 8, size; at + 8 <= length; at += size + 12) {
        size = load_big_u32(bytes + at);
        if (size <= length - at - 8 && !memcmp(bytes + at + 4, "eXIf", 4))
            return exif_orientation_of_tiff(bytes + at + 8, size);
    }
    return 1;
}

unsigned exif_orientation_of_webp(const uint8_t *bytes, size_t length)
{
    for (size_t at = 12, size; at + 8 <= length; at += size + size % 2 + 8) {
        size = load_u32(bytes + at + 4);
        if (size <= length - at - 8 && !memcmp(bytes + at, "EXIF", 4))
            return exif_orientation_of_tiff(bytes + at + 8, size);
    }
    return 1;
}
