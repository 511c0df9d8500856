/* Writes one sample of a folder or a COCO set as WebDataset members. */
#pragma once
#include <stdio.h>

#include "echo/augment/resize.h"
#include "io/codec/image.h"
#include "io/source/source.h"

/* Belongs to one thread. */
struct sample_packer {
    const struct source *source;
    uint32_t max_side, quality;
    size_t folder_bytes; /* that all the paths begin with */
    struct image_decoder *decoder;
    struct resizer resizer;
};

/* Write errors are left for the caller to find in `out`. */
int pack_sample(struct sample_packer *packer, uint64_t index, FILE *out, struct error *err);
