/* What the store keeps of one read, and what its uses to come would like kept.
 *
 * Output u is the finished sample with use u's random choices. Every point's use 0 is output 0,
 * which is also all that `after_augment` and `after_batch` ever deliver. Sets of outputs are bit
 * masks, as a read has at most 64 uses. */
#pragma once
#include "daemon/render/spec.h"
#include "echo/store.h"
#include "io/sample/sample.h"

struct needs {
    uint64_t outputs; /* to be delivered later */
    uint64_t ready;   /* those of them that should need no second decode */
    bool crops;
};

/* A shared read owns it, and it holds one reference to each block. A worker adds to it during that
 * read's render; at all other times only the holder of the loop's lock touches it. It starts empty,
 * is `parsed` from the first render on, and may lose any block between renders. */
struct kept {
    struct store_block *encoded, *strings, *pixels, *crops;
    struct store_block **outputs;
    uint64_t has_output;
    uint64_t pixels_cover; /* the outputs that can be made from the pixels */
    bool pixels_cover_crops;
    bool parsed;      /* the numbers are known */
    bool lacked_room; /* the store refused or evicted something that was needed */
    uint8_t output_capacity;
};

static inline uint64_t use_bit(unsigned use)
{
    return UINT64_C(1) << use;
}

/* Adds the uses in the mask. `point` is one that spec_point has returned. */
void needs_add(struct needs *needs, uint64_t uses, enum echo_point point);

static inline bool needs_is_empty(const struct needs *needs)
{
    return !needs->outputs && !needs->crops;
}

/* Whether the needs can be met without the sample's bytes. */
bool kept_covers(const struct kept *kept, const struct stream_spec *spec,
                 const struct needs *needs);
/* Takes over the block, or returns false when memory runs out. */
bool kept_add_output(struct kept *kept, unsigned use, struct store_block *block);
/* Releases what isn't needed, and what lies in a closing segment. */
void kept_trim(struct kept *kept, const struct stream_spec *spec, const struct needs *needs);
void kept_clear(struct kept *kept);
/* Asserts that its masks agree with its blocks. */
void kept_check(const struct kept *kept);
