#include "io/sample/npy.h"

#include "base/bytes.h"

enum { MAX_HEADER_BYTES = 1024 };

bool npy_looks_likely(const uint8_t *bytes, size_t length)
{
    return length >= 12 && bytes_begin_with(bytes, length, "\x93NUMPY");
}

/* The header is a Python dictionary. Returns what follows a key's colon, or "". */
static const char *after_key(const char *text, const char *key)
{
    const char *at = strstr(text, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_type(const char *text, struct npy_header *header)
{
    if (strlen(text) < 5 || text[0] != '\'' || text[4] != '\'')
        return false;
    header->big_endian = text[1] == '>';
    for (header->type = 0; header->type < ELEMENT_TYPES; header->type++)
        if (element_traits[header->type].numpy_kind == text[2] &&
            element_traits[header->type].bytes == text[3] - '0')
            return true;
    return false;
}

static bool parse_shape(const char *at, struct npy_header *header)
{
    if (*at++ != '(')
        return false;
    for (char *end; *(at += strspn(at, " ,L")) != ')'; at = end) {
        uint64_t size = strtoull(at, &end, 10);
        if (end == at || header->dimensions == MAX_DIMENSIONS || size >> 48 ||
            __builtin_mul_overflow(header->count, size, &header->count))
            return false;
        header->shape[header->dimensions++] = size;
    }
    return !(header->count >> 48);
}

int npy_parse_header(const uint8_t *bytes, size_t length, struct npy_header *header,
                     struct error *err)
{
    char text[MAX_HEADER_BYTES];
    if (!npy_looks_likely(bytes, length))
        return fail(err, EBADMSG, "not a .npy array");
    size_t start = bytes[6] == 1 ? 10 : 12,
           size = bytes[6] == 1 ? load_u16(bytes + 8) : load_u32(bytes + 8);
    if (size > length - start)
        return fail(err, EBADMSG, "a .npy array that is cut short");
    *(char *)mempcpy(text, bytes + start, MIN(size, sizeof text - 1)) = '\0';
    *header = (struct npy_header){ .count = 1,
                                   .bytes = start + size,
                                   .column_major = *after_key(text, "fortran_order") == 'T' };
    if (!parse_type(after_key(text, "descr"), header))
        return fail(err, EBADMSG,
                    "a .npy array of other things than plain numbers (%.6s); take it as bytes",
                    after_key(text, "descr"));
    if (!parse_shape(after_key(text, "shape"), header))
        return fail(err, EBADMSG, "a .npy array whose shape is damaged, or has over %d dimensions",
                    MAX_DIMENSIONS);
    return 0;
}

static void reorder(const struct npy_header *header, const uint8_t *in, uint8_t *out)
{
    size_t size = element_traits[header->type].bytes;
    for (uint64_t to = 0; to < header->count; to++) {
        uint64_t from = header->column_major ? 0 : to, rest = to;
        for (unsigned i = header->dimensions; header->column_major && i--; rest /= header->shape[i])
            from = from * header->shape[i] + rest % header->shape[i];
        for (size_t i = 0; i < size; i++)
            out[to * size + i] = in[from * size + (header->big_endian ? size - 1 - i : i)];
    }
}

int npy_parse(struct value *value, struct arena *arena, struct error *err)
{
    struct npy_header header;
    TRY(npy_parse_header(value->bytes, value->length, &header, err));
    size_t length = header.count * element_traits[header.type].bytes;
    if (length > value->length - header.bytes)
        return fail(err, EBADMSG, "a .npy array that is cut short");
    *value = (struct value){ .bytes = value->bytes + header.bytes,
                             .length = length,
                             .form = { header.type, header.dimensions, { 0 } } };
    for (unsigned i = 0; i < header.dimensions; i++)
        value->form.shape[i] = (uint32_t)MIN(header.shape[i], UINT32_MAX);
    if (!header.big_endian && !header.column_major)
        return 0;
    uint8_t *copy = arena_allocate(arena, length);
    if (!copy)
        return fail_memory(err);
    reorder(&header, value->bytes, copy);
    value->bytes = copy;
    return 0;
}
