/* How a source's samples are read at random. */
#include "io/source/source.h"

int reader_new(const struct source *source, enum read_backend backend, unsigned workers,
               struct mailbox *finished, struct reader **out, struct error *err)
{
    struct reader_options options = { .backend = backend,
                                      .workers = workers,
                                      .keep_open = !source->files_per_sample,
                                      .check_identity = source->row->takes_any_bytes ||
                                                        source->row->checks_identity };
    return reader_open(&source->set, &options, finished, out, err);
}

void reader_explain(const struct source *source, const struct read_request *request,
                    struct error *err)
{
    request_explain(&source->set, request, err);
}
