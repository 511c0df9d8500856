/* Image folders, in the order and with the labels of torchvision's ImageFolder, except that hidden
 * files and folders are left out. A file offers its bytes, its path, its class and its companions.
 */
#pragma once
#include "io/format/format.h"

extern const struct format folder_format;

/* Adds the images under each root. Without `classes` in the config the subfolders are the classes,
 * and with no subfolders the images have no label. */
int image_folder_list(struct source *source, const struct stream_config *config,
                      const struct strings *roots, struct error *err);
/* Judges a folder that holds shards, and perhaps folders of images too. Returns 1 if the shards are
 * archives that have been unpacked there. What is passed over, either way, gets a notice. */
int image_folder_beside_shards(struct source *source, const char *root,
                               const struct strings *shards, struct error *err);
