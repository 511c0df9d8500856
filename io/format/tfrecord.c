#include "io/format/tfrecord.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/text.h"
#include "io/sample/record.h"

uint32_t tfrecord_checksum(const uint8_t *bytes, size_t length)
{
    uint32_t crc = crc32c(0, bytes, length);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

bool tfrecord_is_header(const uint8_t *header)
{
    return tfrecord_checksum(header, 8) == load_u32(header + 8);
}

int tfrecord_at(struct window *window, uint64_t offset, uint32_t *length, struct error *err)
{
    const uint8_t *header;
    ssize_t got = window_fetch(window, window->keep = offset, TFRECORD_HEADER_BYTES, &header, err);
    TRY((int)got);
    if (offset == window->size)
        return 0;
    if (got < TFRECORD_HEADER_BYTES)
        return window_cut_short(window, "inside a record", "", err);
    if (!tfrecord_is_header(header))
        return fail(err, EBADMSG,
                    "damaged record header at byte %" PRIu64
                    " (wrong checksum); copy or write the shard again",
                    offset);
    if (load_u64(header) > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG,
                    "the record at byte %" PRIu64 " is larger than the limit of %s; remove it",
                    offset, text_size(MAX_SAMPLE_BYTES).text);
    *length = load_u32(header) + TFRECORD_HEADER_BYTES + TFRECORD_TRAILER_BYTES;
    return *length > window->size - offset ? window_cut_short(window, "inside a record", "", err)
                                           : 1;
}
