/* A transfer gives a run of one remote file's bytes, over as many HTTP requests as that takes. It
 * runs only while bytes are wanted, goes on at its byte after a failure, and never joins bytes of
 * two versions. It belongs to one thread. Its messages don't name the file. */
#pragma once
#include <sys/types.h>

#include "base/error.h"
#include "io/storage/remote/account.h"
#include "io/storage/remote/catalog.h"

/* How long a failure that may pass is waited out. */
enum patience {
    PATIENCE_FULL,
    PATIENCE_SHORT, /* a user is waiting */
    PATIENCE_SHARE, /* the caller tries several times itself */
};

struct requester {
    struct account *account;
    const atomic_bool *stop; /* may be null */
    enum patience patience;
};

/* One attempt, as a protocol prepares it. The transfer frees the strings. */
struct attempt {
    char *url;
    struct strings headers; /* they go only to the origin of `url` */
    char *certificates;     /* a file, or null for the usual ones */
    bool verbatim_path;
};

struct reply {
    long status;
    struct strings headers;
    char body[4 * KIB]; /* how a refusal begins */
};

/* The value of a header, or null. */
const char *headers_find(const struct strings *headers, const char *name);

struct transfer_request;

/* What a kind of server adds to HTTP. */
struct protocol {
    int (*prepare)(const struct transfer_request *request, struct attempt *attempt,
                   struct error *err);
    /* Sees each of the origin's replies other than 2xx. Returns 0 for the usual treatment,
     * TRANSFER_AGAIN after putting something right, -EAGAIN for a failure that may pass, or another
     * error. May be null. */
    int (*judge)(const struct transfer_request *request, const struct attempt *attempt,
                 const struct reply *reply, struct error *err);
    bool trusts_redirects; /* the server is the administrator's choice, and its targets vary */

    /* The rest is for servers that list their files, and is null for others. */
    const char *name; /* its scheme */
    /* Adds at least the files whose locations begin with `prefix`. */
    int (*list)(const struct requester *requester, const char *prefix, bool deep,
                struct catalog *catalog, struct error *err);
    /* Gives a new string that tells apart the servers and identities behind one location. */
    int (*scope)(struct account *account, char **scope, struct error *err);
    /* The length of the part that names a bucket or a repository, or 0 if there is none. */
    size_t (*root_bytes)(const char *location);
};
enum { TRANSFER_AGAIN = 1 };

/* Plain HTTP and HTTPS, with the account's headers. */
extern const struct protocol web_protocol;

struct transfer_request {
    struct requester requester;
    const struct protocol *protocol;
    const char *location, *shown;
    const void *argument; /* for the protocol */

    bool ranged;             /* even from byte 0, which shows whether the server takes ranges */
    uint64_t offset, length; /* a length of 0 means all the rest */
    const struct version *version; /* that the file must have; may be null */

    const char *method, *body; /* null for GET */
    bool direct;               /* with no proxy and no redirect */
};

struct transfer;

/* What the request points at must outlive the transfer. */
int transfer_open(const struct transfer_request *request, struct transfer **out, struct error *err);
/* Returns at least one byte, or 0 at the end. -ENOENT is a missing file, -ESTALE a changed one. */
ssize_t transfer_read(struct transfer *transfer, uint8_t *out, size_t length, struct error *err);
/* These are known after a read. */
const struct version *transfer_version(const struct transfer *transfer);
const struct reply *transfer_reply(const struct transfer *transfer);
void transfer_close(struct transfer **transfer);

#define AUTO_TRANSFER __attribute__((cleanup(transfer_close)))

/* Reads all the rest as a string, which the caller frees, also on failure. */
int transfer_read_text(struct transfer *transfer, char **text, struct error *err);
/* The same for a whole request. */
int transfer_fetch_text(const struct transfer_request *request, char **text, struct error *err);
