/* TFRecord shards of tf.train.Example or SequenceExample. */
#pragma once
#include "io/format/format.h"

extern const struct format tfrecord_format;
