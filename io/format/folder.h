/* Image folders, in the order and with the labels of torchvision's ImageFolder, except that hidden
 * files and folders are left out. */
#pragma once
#include "io/sample/sample.h"

bool folder_is_image_name(const char *name);
/* Appends the files directly in `root` that are named like the format's; with FORMAT_AUTO, like
 * any shards. */
int folder_find_files(const char *root, enum source_format format, struct strings *files,
                      struct error *err);
/* Adds the images under each root. With no `classes` the subfolders are the classes, and with no
 * subfolders the images have no label. */
int folder_list(struct source *source, const struct strings *roots, const struct strings *classes,
                struct error *err);

/* An image file offers its bytes, its path and its class. */
extern const struct sample_format folder_format;
