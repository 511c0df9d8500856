/* Turns the patterns that name a source into paths. */
#pragma once
#include "base/array.h"
#include "base/error.h"

enum { MAX_PATTERN_PATHS = 1000000 };

/* Appends the expansion of `{a..b}`, `{a..b..step}` and `{x,y}`, rightmost fastest. */
int pattern_expand_braces(const char *pattern, struct strings *out, struct error *err);
/* Appends the paths of one pattern: braces first, then globs, sorted by code point. A file or
 * leading folder that exists is taken literally. */
int pattern_expand(const char *pattern, struct strings *out, struct error *err);
