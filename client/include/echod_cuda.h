/* libechod-cuda: moves batches to a GPU. It pins the shared memory that they lie in, copies them as
 * uint8 on a stream of its own, and normalises them there. It loads the driver at run time.
 *
 * Functions that return int give 0 or a negative errno, and echod_cuda_error() then has the
 * message. One thread at a time may use an uploader. A stream is a CUstream or cudaStream_t.
 * Calls leave the thread's context as it was, and don't disturb another thread's graph capture. */
#ifndef ECHOD_CUDA_H
#define ECHOD_CUDA_H

#include <echod.h>

#ifdef __cplusplus
extern "C" {
#endif

struct echod_cuda;

const char *echod_cuda_error(void);

/* Works in the device's primary context. With a null `stream`, it makes one. */
int echod_cuda_open(int device, void *stream, struct echod_cuda **cuda);
/* Waits for the uploads, and releases their batches. */
void echod_cuda_close(struct echod_cuda *cuda);

/* Queues an image field, to arrive at `out` on the device as [rows, height, width, channels]. */
int echod_cuda_upload(struct echod_cuda *cuda, const struct echod_batch *batch, const char *field,
                      const struct echod_format *format, void *out);
/* The same, with no device memory of the library's own. `scratch` is device memory for the field as
 * uint8, which later work in the uploader's stream may reuse. It may be null for a uint8 format. */
int echod_cuda_upload_through(struct echod_cuda *cuda, const struct echod_batch *batch,
                              const char *field, const struct echod_format *format, void *scratch,
                              void *out);
/* Why uploads have turned slower, as when memory can't be pinned; or null. Each cause is given
 * once, and the text lasts until the next upload. */
const char *echod_cuda_warning(struct echod_cuda *cuda);
/* Takes the batch over, also on failure, and releases it once the uploads queued so far are done.
 * It keeps at most two batches, and waits for the oldest beyond that. */
int echod_cuda_release(struct echod_cuda *cuda, struct echod_batch *batch);

/* Later uploads wait for the work now in `stream`, which may still be reading their `out`. */
int echod_cuda_after(struct echod_cuda *cuda, void *stream);
/* Later work in `stream` waits for the uploads queued so far. */
int echod_cuda_before(struct echod_cuda *cuda, void *stream);

#ifdef __cplusplus
}
#endif

#endif
