/* hf://datasets/OWNER/NAME[@REVISION]/PATH, on the Hugging Face hub. An account resolves each
 * revision once, so all its files are those of one commit. */
#include <fcntl.h>
#include <jansson.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "io/storage/remote/protocols.h"
#include "io/storage/remote/url.h"

#define START "hf://datasets/"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

struct repository {
    char name[256], revision[256];
    size_t root_bytes;
};

static bool parse(const char *location, struct repository *repository)
{
    if (!url_has_scheme(location, START))
        return false;
    const char *name = location + strlen(START), *at = name + strspn(name, NAME_LETTERS);
    if (at == name || *at++ != '/' || !strspn(at, NAME_LETTERS))
        return false;
    at += strspn(at, NAME_LETTERS);
    *repository = (struct repository){ .revision = "main" };
    text_append(repository->name, sizeof repository->name, "%.*s", (int)(at - name), name);
    if (*at == '@') {
        const char *revision = ++at;
        /* The hub's own revisions have slashes. Any other writes them as %2F. */
        at += text_begins(at, "refs/convert/") ? strlen("refs/convert/")
              : text_begins(at, "refs/pr/")    ? strlen("refs/pr/")
                                               : 0;
        at += strcspn(at, "/");
        repository->revision[0] = '\0';
        text_append(repository->revision, sizeof repository->revision, "%.*s", (int)(at - revision),
                    revision);
    }
    repository->root_bytes = (size_t)(at - location);
    return *repository->revision && (!*at || *at == '/');
}

static size_t root_bytes(const char *location)
{
    struct repository repository;
    return parse(location, &repository) ? repository.root_bytes : 0;
}

static char *endpoint_of(const struct account *account)
{
    const char *endpoint = account_variable(account, "HF_ENDPOINT");
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    return strndup(endpoint, strlen(endpoint) - text_ends(endpoint, "/"));
}

/* Where `hf auth login` leaves it. */
static char *token_path(const struct account *account)
{
    const char *path = account_variable(account, "HF_TOKEN_PATH"),
               *hub = account_variable(account, "HF_HOME"),
               *caches = account_variable(account, "XDG_CACHE_HOME"),
               *home = account_variable(account, "HOME");
    return path     ? strdup(path)
           : hub    ? text_format("%s/token", hub)
           : caches ? text_format("%s/huggingface/token", caches)
                    : text_format("%s/.cache/huggingface/token", home ? home : "");
}

/* Returns a new string, which is empty where there is no token. */
static char *token_of(const struct account *account)
{
    const char *token = account_variable(account, "HF_TOKEN");
    AUTO_FREE char *path = token ? NULL : token_path(account), *text = NULL;
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    size_t length;
    struct error err;
    if (!token)
        token = fd >= 0 && file_read_all(fd, 16 * KIB, &text, &length, &err) == 0 ? text : "";
    token += strspn(token, " \t\r\n");
    return strndup(token, strcspn(token, " \t\r\n"));
}

static int add_headers(const struct account *account, struct attempt *attempt, struct error *err)
{
    AUTO_FREE char *token = token_of(account);
    bool added = token && attempt->url && strings_add_all(&attempt->headers, account->headers) &&
                 (!*token || headers_find(account->headers, "Authorization") ||
                  strings_take(&attempt->headers, text_format("Authorization: Bearer %s", token)));
    return added ? 0 : fail_memory(err);
}

static int judge(const struct transfer_request *request, const struct attempt *attempt,
                 const struct reply *reply, struct error *err)
{
    (void)request;
    const char *code = headers_find(&reply->headers, "X-Error-Code");
    if (reply->status != 401 && reply->status != 403 && reply->status != 404)
        return 0;
    code = code ? code : "";
    bool missing = !strcmp(code, "EntryNotFound") || (reply->status == 404 && !*code);
    const char *advice = missing                             ? "check the file's name"
                         : !strcmp(code, "RevisionNotFound") ? "check the revision after the @"
                         : !strcmp(code, "GatedRepo")
                             ? "accept the data set's terms on its page, and set HF_TOKEN"
                         : headers_find(&attempt->headers, "Authorization")
                             ? "check the data set's name, and that HF_TOKEN may read it"
                             : "check the data set's name; a private one needs HF_TOKEN";
    return fail(err, missing ? ENOENT : EIO, "the hub answers HTTP %ld%s%.40s%s; %s", reply->status,
                *code ? " (" : "", code, *code ? ")" : "", advice);
}

static int prepare_call(const struct transfer_request *request, struct attempt *attempt,
                        struct error *err)
{
    attempt->url = strdup(request->argument);
    return add_headers(request->requester.account, attempt, err);
}

/* The URL in a header such as `<https://...>; rel="next"`, or null. */
static char *next_page(const struct reply *reply)
{
    const char *links = headers_find(&reply->headers, "Link");
    const char *relation = links ? strstr(links, "rel=\"next\"") : NULL;
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    return start ? strndup(start + 1, strcspn(start + 1, ">")) : NULL;
}

/* Asks the API at `*url`, and puts the next page's URL or null in its place. */
static int call(const struct requester *requester, const char *location, char **url, json_t **reply,
                struct error *err)
{
    static const struct protocol api = { .prepare = prepare_call,
                                         .judge = judge,
                                         .trusts_redirects = true };
    AUTO_FREE char *asked = *url, *text = NULL;
    AUTO_TRANSFER struct transfer *transfer = NULL;
    *url = NULL;
    if (!asked)
        return fail_memory(err);
    TRY(transfer_open(&(struct transfer_request){ .requester = *requester,
                                                  .protocol = &api,
                                                  .location = location,
                                                  .shown = location,
                                                  .argument = asked },
                      &transfer, err));
    TRY(transfer_read_text(transfer, &text, err));
    *reply = json_loads(text, 0, NULL);
    const char *links = headers_find(&transfer_reply(transfer)->headers, "Link");
    if (!links || !strstr(links, "rel=\"next\""))
        return 0;
    /* A mirror may pass on the hub's own links, and the token is for the mirror alone. */
    AUTO_FREE char *next = next_page(transfer_reply(transfer));
    const char *query = next ? strchr(next, '?') : NULL;
    *url = query ? text_format("%.*s%s", (int)strcspn(asked, "?"), asked, query) : NULL;
    return *url && strcmp(*url, asked) != 0
               ? 0
               : fail(err, EPROTO, "the hub cuts its listing short, and gives no way to go on");
}

static int resolve(const struct requester *requester, const char *location,
                   struct repository *repository, char **commit, struct error *err)
{
    if (!parse(location, repository))
        return fail(err, EINVAL, "write it as " START "OWNER/NAME[@REVISION]/PATH");
    AUTO_FREE char *root = strndup(location, repository->root_bytes);
    if (!root)
        return fail_memory(err);
    if ((*commit = account_recall(requester->account, "commit", root)))
        return 0;
    AUTO_FREE char *plain = url_unescape(!strcmp(repository->revision, "~parquet")
                                             ? "refs/convert/parquet"
                                             : repository->revision),
                   *revision = plain ? url_escape(plain, false) : NULL,
                   *endpoint = endpoint_of(requester->account);
    AUTO_FREE char *url = revision && endpoint
                              ? text_format("%s/api/datasets/%s/revision/%s?expand=sha", endpoint,
                                            repository->name, revision)
                              : NULL;
    json_auto_t *info = NULL;
    TRY(call(requester, root, &url, &info, err));
    const char *sha = json_string_value(json_object_get(info, "sha"));
    if (!sha || !*sha || sha[strspn(sha, "0123456789abcdef")])
        return fail(err, EPROTO, "the hub's reply names no commit; check HF_ENDPOINT");
    account_note(requester->account, "commit", root, sha);
    *commit = strdup(sha);
    return *commit ? 0 : fail_memory(err);
}

static int prepare_file(const struct transfer_request *request, struct attempt *attempt,
                        struct error *err)
{
    struct repository repository;
    AUTO_FREE char *commit = NULL;
    TRY(resolve(&request->requester, request->location, &repository, &commit, err));
    AUTO_FREE char *endpoint = endpoint_of(request->requester.account),
                   *path = url_escape(request->location + repository.root_bytes, true);
    if (endpoint && path)
        attempt->url =
            text_format("%s/datasets/%s/resolve/%s%s", endpoint, repository.name, commit, path);
    return add_headers(request->requester.account, attempt, err);
}

static int add_files(const json_t *page, const char *root, struct catalog *catalog,
                     struct error *err)
{
    if (!json_is_array(page))
        return fail(err, EPROTO, "the hub's reply is no listing; check HF_ENDPOINT");
    for (size_t i = 0; i < json_array_size(page); i++) {
        const char *type, *path, *hash = "";
        json_int_t size = 0;
        if (json_unpack(json_array_get(page, i), "{ss ss s?s s?I}", "type", &type, "path", &path,
                        "oid", &hash, "size", &size) < 0 ||
            size < 0)
            return fail(err, EPROTO, "an entry of the hub's listing is damaged");
        if (!strcmp(type, "file"))
            TRY(catalog_add(catalog, text_format("%s/%s", root, path),
                            version_new((uint64_t)size, MARK_HASH, hash, true), err));
    }
    return 0;
}

static int list(const struct requester *requester, const char *prefix, bool deep,
                struct catalog *catalog, struct error *err)
{
    struct repository repository;
    AUTO_FREE char *commit = NULL;
    TRY(resolve(requester, prefix, &repository, &commit, err));
    /* The hub lists whole folders. */
    const char *path = prefix + repository.root_bytes, *last = strrchr(path, '/');
    AUTO_FREE char *root = strndup(prefix, repository.root_bytes),
                   *plain = last > path ? strndup(path + 1, (size_t)(last - path - 1)) : strdup(""),
                   *folder = plain ? url_escape(plain, false) : NULL,
                   *endpoint = endpoint_of(requester->account);
    AUTO_FREE char *url =
        root && folder && endpoint
            ? text_format("%s/api/datasets/%s/tree/%s%s%s?recursive=%s", endpoint, repository.name,
                          commit, *folder ? "/" : "", folder, deep ? "true" : "false")
            : NULL;
    bool first = true;
    do {
        json_auto_t *page = NULL;
        int result = call(requester, prefix, &url, &page, err);
        if (result == -ENOENT && first)
            return 0;
        TRY(result < 0 ? result : add_files(page, root, catalog, err));
        first = false;
    } while (url);
    return 0;
}

static int scope_of(struct account *account, char **scope, struct error *err)
{
    /* The hub lists a gated data set for those who may not read it. */
    AUTO_FREE char *endpoint = endpoint_of(account), *token = token_of(account);
    *scope = endpoint && token ? text_format("%s\n%s", endpoint, token) : NULL;
    return *scope ? 0 : fail_memory(err);
}

const struct protocol hub_protocol = { .prepare = prepare_file,
                                       .judge = judge,
                                       .trusts_redirects = true,
                                       .name = "hf://",
                                       .list = list,
                                       .scope = scope_of,
                                       .root_bytes = root_bytes };
