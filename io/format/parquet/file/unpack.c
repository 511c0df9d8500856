#include "io/format/parquet/file/unpack.h"

#include <brotli/decode.h>
#include <lz4.h>
#include <snappy-c.h>
#include <zstd.h>
#include <zstd_errors.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/array.h"
#include "base/bytes.h"

#define RESTART_SPACING_BYTES (4 * KIB)

/* Each returns 0, -EBADMSG or -ENOMEM. */
typedef int unpacker(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length);

static int verdict(bool sound)
{
    return sound ? 0 : -EBADMSG;
}

static int copy(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    memcpy(out, packed, MIN(length, packed_bytes));
    return verdict(length == packed_bytes);
}

static int unpack_snappy(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    size_t got = length;
    return verdict(snappy_uncompress((const char *)packed, packed_bytes, (char *)out, &got) ==
                       SNAPPY_OK &&
                   got == length);
}

/* With its length in front, a run is a page of its own. */
static int unpack_snappy_run(const uint8_t *packed, size_t packed_bytes, uint8_t *out,
                             size_t length)
{
    AUTO_FREE uint8_t *page = malloc(packed_bytes + 10);
    if (!page)
        return -ENOMEM;
    size_t at = 0, rest = length;
    for (; rest >= 0x80; rest >>= 7)
        page[at++] = (uint8_t)(rest | 0x80);
    page[at++] = (uint8_t)rest;
    memcpy(page + at, packed, packed_bytes);
    return unpack_snappy(page, at + packed_bytes, out, length);
}

static int unpack_gzip(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    z_stream stream = { .next_in = packed, .avail_in = (uInt)packed_bytes };
    stream.next_out = out;
    stream.avail_out = (uInt)length;
    int status = inflateInit2(&stream, MAX_WBITS + 32);
    /* A page may be several gzip members. */
    while (status == Z_OK && (status = inflate(&stream, Z_FINISH)) == Z_STREAM_END &&
           stream.avail_out)
        status = inflateReset(&stream);
    inflateEnd(&stream);
    return status == Z_MEM_ERROR ? -ENOMEM : verdict(status == Z_STREAM_END);
}

static int unpack_brotli(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    size_t got = length;
    return verdict(BrotliDecoderDecompress(packed_bytes, packed, &got, out) ==
                       BROTLI_DECODER_RESULT_SUCCESS &&
                   got == length);
}

static int unpack_lz4_raw(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    return verdict(LZ4_decompress_safe((const char *)packed, (char *)out, (int)packed_bytes,
                                       (int)length) == (int)length);
}

/* Hadoop puts both sizes before each block. Other writers gave this codec's number to bare LZ4. */
static int unpack_lz4(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    size_t at = 0, done = 0;
    while (packed_bytes - at >= 8) {
        size_t whole = load_big_u32(packed + at), block = load_big_u32(packed + at + 4);
        if (block > packed_bytes - at - 8 || whole > length - done ||
            unpack_lz4_raw(packed + at + 8, block, out + done, whole) < 0)
            break;
        at += 8 + block;
        done += whole;
    }
    return at == packed_bytes && done == length ? 0
                                                : unpack_lz4_raw(packed, packed_bytes, out, length);
}

static int unpack_zstd(const uint8_t *packed, size_t packed_bytes, uint8_t *out, size_t length)
{
    size_t got = ZSTD_decompress(out, length, packed, packed_bytes);
    return ZSTD_getErrorCode(got) == ZSTD_error_memory_allocation ? -ENOMEM
                                                                  : verdict(got == length);
}

static const struct codec {
    const char *name;
    unpacker *unpack;
} codecs[] = {
    [PARQUET_UNCOMPRESSED] = { "uncompressed", copy },
    [PARQUET_SNAPPY] = { "Snappy", unpack_snappy },
    [PARQUET_GZIP] = { "gzip", unpack_gzip },
    [PARQUET_LZO] = { "LZO", NULL },
    [PARQUET_BROTLI] = { "Brotli", unpack_brotli },
    [PARQUET_LZ4] = { "LZ4", unpack_lz4 },
    [PARQUET_ZSTD] = { "zstd", unpack_zstd },
    [PARQUET_LZ4_RAW] = { "LZ4", unpack_lz4_raw },
};

const char *parquet_codec_name(uint32_t codec)
{
    codec = codec == PARQUET_SNAPPY_RUN ? PARQUET_SNAPPY : codec;
    return codec < COUNT_OF(codecs) ? codecs[codec].name : "an unknown codec";
}

int parquet_check_codec(uint32_t codec, struct error *err)
{
    if (codec < COUNT_OF(codecs) && codecs[codec].unpack)
        return 0;
    return fail(err, ENOTSUP,
                "it is compressed with %s, which echod doesn't read; write the file again with "
                "Snappy, zstd or no compression",
                codec < COUNT_OF(codecs) ? codecs[codec].name : "an unknown codec");
}

int parquet_unpack(enum parquet_codec codec, const uint8_t *packed, size_t packed_bytes,
                   uint8_t *out, size_t length, struct error *err)
{
    if (codec != PARQUET_SNAPPY_RUN)
        TRY(parquet_check_codec(codec, err));
    /* A page of nulls may have no bytes at all where its values would be. */
    if (!length)
        return 0;
    int result = (codec == PARQUET_SNAPPY_RUN ? unpack_snappy_run : codecs[codec].unpack)(
        packed, packed_bytes, out, length);
    if (result == -ENOMEM)
        return fail_memory(err);
    return result < 0 ? fail(err, EBADMSG, "its %s data is damaged", parquet_codec_name(codec)) : 0;
}

static bool add_point(struct restart_points *points, size_t packed, size_t unpacked)
{
    if (!ARRAY_RESERVE(points->items, points->capacity, points->count + 1))
        return false;
    points->items[points->count++] = (struct restart_point){ (uint32_t)packed, (uint32_t)unpacked };
    return true;
}

static size_t load_short(const uint8_t *at, size_t bytes)
{
    uint32_t number = 0;
    memcpy(&number, at, bytes);
    return number;
}

/* Snappy's compressors start afresh every 64 KiB, but the format doesn't promise that. So any
 * element may be a restart point, until a later copy reaches back across it. */
bool snappy_find_restarts(const uint8_t *packed, size_t packed_bytes, struct restart_points *points)
{
    enum { LITERAL, NEAR_COPY, COPY, FAR_COPY };
    size_t at = 0, done = 0, next_point = 0;
    while (packed[at++] & 0x80)
        continue;
    points->count = 0;
    while (at < packed_bytes) {
        if (done >= next_point) {
            if (!add_point(points, at, done))
                return false;
            next_point = done + RESTART_SPACING_BYTES;
        }
        unsigned tag = packed[at++], kind = tag & 3;
        size_t length = (tag >> 2) + 1, distance = 0;
        if (kind == LITERAL) {
            size_t extra = length > 60 ? length - 60 : 0;
            length = extra ? load_short(packed + at, extra) + 1 : length;
            at += extra + length;
        } else if (kind == NEAR_COPY) {
            length = (tag >> 2 & 7) + 4;
            distance = (tag >> 5) << 8 | packed[at++];
        } else {
            distance = kind == COPY ? load_u16(packed + at) : load_u32(packed + at);
            at += kind == COPY ? 2 : 4;
        }
        while (points->count > 1 && distance > done - points->items[points->count - 1].unpacked) {
            points->count--;
            next_point = 0;
        }
        done += length;
    }
    return add_point(points, at, done);
}
