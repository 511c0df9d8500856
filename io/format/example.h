/* The features of a tf.train.Example or SequenceExample in a TFRecord. */
#pragma once
#include "io/sample/sample.h"

extern const struct sample_format example_format;
