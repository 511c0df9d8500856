#include "base/copy.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A batch of smaller rows may still be in a shared cache when the trainer reads it. */
enum { LEAST_STREAMED_BYTES = 64 * 1024, LINE_BYTES = 64 };

void copy_out(uint8_t *to, const uint8_t *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    /* Streaming stores don't first read the lines that they overwrite. */
    if (bytes >= LEAST_STREAMED_BYTES) {
        done = -(uintptr_t)to % LINE_BYTES;
        memcpy(to, from, done);
        for (; done + LINE_BYTES <= bytes; done += LINE_BYTES)
            for (size_t i = done; i < done + LINE_BYTES; i += sizeof(__m128i))
                _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
        _mm_sfence();
    }
#endif
    memcpy(to + done, from + done, bytes - done);
}
