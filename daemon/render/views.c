/* How a stream's images, masks and boxes belong together. */
#include <string.h>

#include "base/invariant.h"
#include "config/augment_settings.h"
#include "daemon/render/spec.h"
#include "echo/augment/recipe.h"

static unsigned find_decode(struct stream_spec *spec, unsigned field)
{
    const struct field_config *fields = spec->config->fields;
    for (unsigned decode = 0; decode < spec->decode_count; decode++) {
        const struct field_config *other = &fields[spec->decoded_fields[decode]];
        if (!strcmp(other->from, fields[field].from) && other->channels == fields[field].channels &&
            other->exif == fields[field].exif && other->kind == FIELD_IMAGE &&
            fields[field].kind == FIELD_IMAGE && !strcmp(other->folder, fields[field].folder))
            return decode;
    }
    spec->decoded_fields[spec->decode_count] = field;
    return spec->decode_count++;
}

static int find_boxes(const struct stream_config *config, struct view *view, struct error *err)
{
    const struct field_config *image = &config->fields[view->field];
    for (unsigned i = 0; i < config->field_count; i++) {
        if (config->fields[i].kind != FIELD_BOXES || strcmp(config->fields[i].of, image->name) != 0)
            continue;
        if (view->boxes >= 0)
            return fail(err, EINVAL,
                        "fields.%s.of: the image \"%s\" has boxes already; name another",
                        config->fields[i].name, image->name);
        view->boxes = (int)i;
    }
    if (view->boxes < 0 && ops_have(&image->augment, 0, OP_NEEDS_BOXES))
        return fail(
            err, EINVAL,
            "augment: iou_crop needs boxes, and the field \"%s\" has none; add a field that "
            "is taken as boxes",
            image->name);
    return 0;
}

static int lead(struct stream_spec *spec, struct view *view, struct error *err)
{
    const struct field_config *field = &spec->config->fields[view->field];
    const struct op_list *ops = &field->augment;
    unsigned cut = ops_until_size_is_fixed(ops);
    view->leader = view;
    view->cut = cut ? cut : ops->count;
    view->ragged = field->ragged;
    spec->has_crop_point |= view->cut < ops->count;
    spec->resizes_after_crop |= ops_have(ops, view->cut, OP_RESIZES);
    if (!view->ragged)
        TRY(augment_check_size(ops, err));
    return find_boxes(spec->config, view, err);
}

static int follow(struct stream_spec *spec, struct view *view, struct error *err)
{
    const struct field_config *fields = spec->config->fields, *field = &fields[view->field];
    for (const struct view *other = spec->views; other < spec->views + spec->view_count; other++)
        if (!strcmp(fields[other->field].name, field->of))
            view->leader = other;
    ASSERT(view->leader && view->leader->leader == view->leader);
    view->cut = view->leader->cut;
    view->ragged = view->leader->ragged;
    spec->has_crop_point |= field->augment.count > 0;
    if (ops_have(&field->augment, 0, OP_MOVES))
        return fail(err, EINVAL,
                    "fields.%s.augment: this image follows the geometry of \"%s\", so its own "
                    "operations can only change its colours",
                    field->name, field->of);
    if (field->ragged && !view->ragged)
        return fail(err, EINVAL, "fields.%s.ragged: set it on \"%s\", whose sizes this image has",
                    field->name, field->of);
    return 0;
}

int spec_find_views(struct stream_spec *spec, struct error *err)
{
    const struct field_config *fields = spec->config->fields;
    for (unsigned i = 0; i < spec->config->field_count; i++) {
        spec->has_strings |= field_is_string(&fields[i]);
        if (!field_is_picture(&fields[i]))
            continue;
        struct view *view = &spec->views[spec->view_count++];
        *view = (struct view){
            .field = i, .decode = find_decode(spec, i), .boxes = -1, .channels = fields[i].channels
        };
        if (fields[i].kind == FIELD_MASK)
            view->channels =
                fields[i].index_type == INDICES_UINT16 || fields[i].fill > UINT8_MAX ? 2 : 1;
        if (!*fields[i].of)
            TRY(lead(spec, view, err));
        spec->keeps_sizes |= view->boxes >= 0 || view->ragged || *fields[i].of;
    }
    for (struct view *view = spec->views; view < spec->views + spec->view_count; view++)
        if (!view->leader)
            TRY(follow(spec, view, err));
    spec->has_strings |= spec->keeps_sizes;
    return 0;
}

int spec_check_pair(const struct stream_spec *spec, const struct view *view,
                    const struct value *values, struct error *err)
{
    const struct field_config *field = &spec->config->fields[view->field];
    const struct value *own = &values[view->field], *image = &values[view->leader->field];
    const uint32_t *size = own->form.shape, *wanted = image->form.shape;
    if (field->kind == FIELD_MASK && own->bytes == image->bytes)
        return fail(err, EBADMSG,
                    "field \"%s\" comes from the same file as its image \"%s\"; say in \"from\" or "
                    "\"folder\" where the masks are",
                    field->name, field->of);
    if (size[0] == wanted[0] && size[1] == wanted[1])
        return 0;
    return fail(err, EBADMSG, "field \"%s\" is %ux%u, but its image \"%s\" is %ux%u%s", field->name,
                size[1], size[0], field->of, wanted[1], wanted[0],
                size[0] == wanted[1] && size[1] == wanted[0]
                    ? "; if one is turned by its EXIF orientation, see \"exif\""
                    : "");
}

int spec_check_shape(const struct stream_spec *spec, const struct view *view, int32_t width,
                     int32_t height, struct error *err)
{
    if (view->ragged || (width == view->width && height == view->height))
        return 0;
    return fail(
        err, EINVAL,
        "field \"%s\" comes out %dx%d here, but %dx%d for %s; a batch needs one size, so add "
        "an operation that fixes it to \"augment\", such as center_crop or resize to "
        "[height, width], or make the field ragged",
        spec->config->fields[view->field].name, width, height, view->width, view->height,
        spec->shape_origin);
}
