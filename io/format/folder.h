/* Image folders, in the order and with the labels of torchvision's ImageFolder, except that hidden
 * files and folders are left out. A file offers its bytes, its path and its class. */
#pragma once
#include "io/format/format.h"

extern const struct format folder_format;

bool folder_exists(const char *path);
bool folder_is_image_name(const char *name);
/* Appends the files directly in `root` whose names are wanted. */
int folder_find_files(const char *root, bool (*wanted)(const char *name), struct strings *files,
                      struct error *err);
/* Adds the images under each root. With no `classes` the subfolders are the classes, and with no
 * subfolders the images have no label. */
int folder_list(struct source *source, const struct strings *roots, const struct strings *classes,
                struct error *err);
