/* Reads COCO's annotation file. What it can't use, it counts in the source's notices. */
#pragma once
#include "io/format/source_data.h"

struct coco_file {
    struct strings ids, names; /* of the images */
    uint32_t (*sizes)[2];      /* height and width as the file states them, or 0 */
    size_t size_capacity;
    size_t *first_box; /* for each image, and one past the last */
    double (*boxes)[4];
    int64_t *labels;
    size_t boxless_annotations;
};

/* Also sets the source's classes, unless it has some, and begins its fingerprint. Messages don't
 * name the file. Call coco_file_free afterwards, whatever the result. */
int coco_file_read(struct coco_file *coco, struct source *source, int fd, struct error *err);
void coco_file_free(struct coco_file *coco);
