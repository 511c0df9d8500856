/* Reads the data.yaml of a YOLO data set. */
#pragma once
#include "base/array.h"
#include "base/error.h"

struct yolo_yaml {
    struct strings path;       /* where the others start; one or none */
    struct strings train, val; /* folders of images, or files that list them */
    struct strings names;
    bool has_keypoints;
};

/* Messages don't name the file. Call yolo_yaml_free afterwards, whatever the result. */
int yolo_yaml_read(int fd, struct yolo_yaml *yaml, struct error *err);
void yolo_yaml_free(struct yolo_yaml *yaml);
