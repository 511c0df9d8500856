/* COCO: a JSON file of boxes, and a folder of images. Crowds are left out. */
#pragma once
#include "io/sample/sample.h"

extern const struct sample_format coco_format;

bool coco_looks_likely(const uint8_t *start, size_t length);
/* With no `folder`, it is looked for in the usual places. */
int coco_list(struct source *source, const struct strings *annotations, const char *folder,
              struct error *err);
/* Puts the images in the place of the annotation file. */
int coco_index(struct source *source, struct error *err);
void coco_free(struct coco *coco);
