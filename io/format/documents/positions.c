#include "io/format/documents/positions.h"

#include <inttypes.h>

int64_t *positions_new(struct sample *sample, uint32_t length, struct value *value)
{
    int64_t *positions = arena_allocate(&sample->arena, length * sizeof *positions);
    for (uint32_t i = 0; positions && i < length; i++)
        positions[i] = 1;
    *value = value_of_numbers(positions, ELEMENT_INT64, length);
    return positions;
}

void positions_count(int64_t *positions, uint32_t length)
{
    int64_t position = -1;
    for (uint32_t i = 0; i < length; i++)
        positions[i] = position = positions[i] ? position + 1 : 0;
}

int positions_after(struct sample *sample, const struct value *tokens, int64_t end_token,
                    struct value *value, struct error *err)
{
    size_t length = value_count(tokens);
    int64_t *positions = arena_allocate(&sample->arena, length * sizeof *positions), position = 0;
    if (!positions)
        return fail_memory(err);
    value_write_as(tokens, ELEMENT_INT64, positions);
    for (size_t i = 0; i < length; i++) {
        bool ends = positions[i] == end_token;
        positions[i] = position;
        position = ends ? 0 : position + 1;
    }
    *value = value_of_numbers(positions, ELEMENT_INT64, length);
    return 1;
}

int windows_choose_fields(struct stream_config *config, struct error *err)
{
    bool has_position = false;
    if (!config->field_count) {
        stream_config_add_field(config, "input", FIELD_NPY, "input");
        stream_config_add_field(config, "target", FIELD_NPY, "target");
    }
    for (unsigned i = 0; i < config->field_count; i++) {
        if (config->fields[i].kind == FIELD_INT)
            config->fields[i].kind = FIELD_NPY;
        has_position |= !strcmp(config->fields[i].from, POSITION_NAME);
    }
    if (has_position && !config->documents.given)
        return fail(
            err, EINVAL,
            "documents: a field comes from \"position\", which needs this setting: true, or "
            "the id of the token that ends a document");
    if (has_position || !config->documents.given)
        return 0;
    if (config->field_count == MAX_FIELDS || stream_config_field(config, POSITION_NAME) >= 0)
        return fail(err, EINVAL,
                    "fields: there is no place for the field \"position\", which "
                    "\"documents\" adds; take it \"from\": \"position\"");
    stream_config_add_field(config, POSITION_NAME, FIELD_NPY, POSITION_NAME);
    return 0;
}

int windows_check_end_token(const struct stream_config *config, enum element_type type,
                            struct error *err)
{
    const struct element_traits *traits = &element_traits[type];
    unsigned bits = 8U * traits->bytes - (traits->numpy_kind == 'i');
    if (!config->documents.by_token || bits >= 63 || !(config->documents.end_token >> bits))
        return 0;
    return fail(err, EINVAL, "documents: its tokens are %s, so none has the id %" PRId64,
                traits->name, config->documents.end_token);
}
