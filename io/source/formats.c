#include "io/source/formats.h"

#include "io/format/example.h"
#include "io/format/files/coco.h"
#include "io/format/files/image_folder.h"
#include "io/format/files/table.h"
#include "io/format/files/yolo.h"
#include "io/format/folder.h"
#include "io/format/foreign.h"
#include "io/format/parquet/parquet.h"
#include "io/format/tokens.h"
#include "io/format/webdataset.h"

const struct format *const formats[] = {
    &webdataset_format, &tfrecord_format, &folder_format,  &tokens_format, &table_format,
    &yolo_format,       &coco_format,     &parquet_format, NULL,
};

const struct format *format_named(const struct stream_config *config)
{
    uint32_t id =
        config->format == FORMAT_AUTO && config->sequence_length ? FORMAT_TOKENS : config->format;
    const struct format *const *row = formats;
    while (*row && (*row)->id != id)
        row++;
    return *row;
}

const struct format *format_of_file(const char *path, const uint8_t *start, size_t length)
{
    const struct format *best = NULL;
    enum likeness most = UNLIKE;
    for (const struct format *const *row = formats; *row; row++) {
        enum likeness likeness = (*row)->sniff ? (*row)->sniff(path, start, length) : UNLIKE;
        if (likeness > most) {
            most = likeness;
            best = *row;
        }
    }
    /* What isn't known counts as a tar file, for the index to say what is wrong with it. */
    return best || foreign_kind(path, start, length) ? best : &webdataset_format;
}

static bool is_found_in_folders(const char *name)
{
    for (const struct format *const *row = formats; *row; row++)
        if ((*row)->found_in_folders && (*row)->is_named_like(name))
            return true;
    return false;
}

int format_find_files(const struct source *source, const char *folder, struct strings *files,
                      struct error *err)
{
    const struct format *row = source->row;
    if (row && !row->is_named_like)
        return 0;
    return folder_find_files(source, folder, row ? row->is_named_like : is_found_in_folders, files,
                             err);
}
