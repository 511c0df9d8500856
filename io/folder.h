/* Image folders, in the order and with the labels of torchvision's ImageFolder, except that hidden
 * files and folders are left out. */
#pragma once
#include "io/source.h"

bool folder_is_image_name(const char *name);
/* Appends the tar files that lie directly in `root`. */
int folder_find_shards(const char *root, struct strings *shards, struct error *err);
/* Adds the images under each root. With no `classes` the subfolders are the classes, and with no
 * subfolders the images have no label. */
int folder_list(struct source *source, const struct strings *roots, const struct strings *classes,
                struct error *err);
int folder_index(struct source *source, struct error *err);
