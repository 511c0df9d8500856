/* s3://BUCKET/KEY, at Amazon or at any endpoint that speaks its protocol. */
#include <string.h>

#include "base/text.h"
#include "io/storage/remote/aws_keys.h"
#include "io/storage/remote/aws_profile.h"
#include "io/storage/remote/aws_sign.h"
#include "io/storage/remote/protocols.h"
#include "io/storage/remote/url.h"
#include "io/storage/remote/xml.h"

#define SCHEME_BYTES (sizeof "s3://" - 1)
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_LETTERS HOST_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._:"

enum remedy { REMEDY_NONE, REMEDY_WAIT, REMEDY_NEW_KEYS };

static const struct refusal {
    const char *code, *advice;
    enum remedy remedy;
} refusals[] = {
    { "NoSuchKey", "check the name, which for a folder ends with a slash", REMEDY_NONE },
    { "NoSuchBucket", "check the bucket's name and the endpoint", REMEDY_NONE },
    { "ExpiredToken", "the credentials have expired; renew them", REMEDY_NEW_KEYS },
    { "TokenRefreshRequired", "the credentials have expired; renew them", REMEDY_NEW_KEYS },
    { "InvalidToken", "the server doesn't accept the session token", REMEDY_NEW_KEYS },
    { "InvalidAccessKeyId", "the server doesn't know the access key", REMEDY_NEW_KEYS },
    { "SignatureDoesNotMatch", "check the secret key", REMEDY_NONE },
    { "RequestTimeTooSkewed", "this machine's clock is too far from the server's; set it",
      REMEDY_NONE },
    { "InvalidObjectState", "the object is archived; restore it first", REMEDY_NONE },
    { "PermanentRedirect", "the bucket is elsewhere; check AWS_REGION", REMEDY_NONE },
    { "RequestTimeout", NULL, REMEDY_WAIT },
    { "SlowDown", NULL, REMEDY_WAIT },
};

static char *bucket_of(const char *location)
{
    return strndup(location + SCHEME_BYTES, strcspn(location + SCHEME_BYTES, "/"));
}

static bool consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

static int region_of(struct account *account, const char *bucket, char **region, struct error *err)
{
    *region = account_recall(account, "region", bucket);
    return *region ? 0 : aws_setting(account, AWS_REGION, region, err);
}

/* Gives the bucket's URL, without a slash at its end. */
static int locate_bucket(struct account *account, const char *bucket, const char *region,
                         char **url, struct error *err)
{
    AUTO_FREE char *endpoint = NULL, *style = NULL;
    TRY(aws_setting(account, AWS_S3_ENDPOINT, &endpoint, err));
    TRY(aws_setting(account, AWS_ADDRESSING, &style, err));
    if (strcmp(style, "auto") != 0 && strcmp(style, "path") != 0 && strcmp(style, "virtual") != 0)
        return fail(err, EINVAL, "S3's addressing style is \"%s\"; want auto, path or virtual",
                    style);
    /* Amazon's certificates don't cover bucket names with dots. */
    bool in_host = !strcmp(style, "auto")
                       ? !*endpoint && consists_of(bucket, HOST_LETTERS)
                       : !strcmp(style, "virtual") && consists_of(bucket, HOST_LETTERS ".");
    AUTO_FREE char *server =
        *endpoint ? text_format("%s%s", strstr(endpoint, "://") ? "" : "https://", endpoint)
                  : text_format("https://s3.%s.amazonaws.com%s", region,
                                text_begins(region, "cn-") ? ".cn" : "");
    if (!server)
        return fail_memory(err);
    if (text_ends(server, "/") && !text_ends(server, "://"))
        server[strlen(server) - 1] = '\0';
    const char *host = strstr(server, "://") + strlen("://");
    *url = in_host ? text_format("%.*s%s.%s", (int)(host - server), server, bucket, host)
                   : text_format("%s/%s", server, bucket);
    return *url ? 0 : fail_memory(err);
}

/* The argument is a listing's query, or null for an object. */
static int prepare(const struct transfer_request *request, struct attempt *attempt,
                   struct error *err)
{
    struct account *account = request->requester.account;
    const char *query = request->argument;
    AUTO_FREE char *bucket = bucket_of(request->location), *region = NULL, *url = NULL,
                   *bundle = NULL;
    if (!bucket)
        return fail_memory(err);
    if (!consists_of(bucket, NAME_LETTERS))
        return fail(err, EINVAL, "that is no bucket's name; write s3://BUCKET/KEY");
    TRY(region_of(account, bucket, &region, err));
    TRY(locate_bucket(account, bucket, region, &url, err));
    TRY(aws_setting(account, AWS_CA_BUNDLE, &bundle, err));
    AUTO_FREE char *key = url_escape(request->location + SCHEME_BYTES + strlen(bucket), true);
    attempt->verbatim_path = true;
    attempt->url = query ? text_format("%s/?%s", url, query)
                   : key ? text_format("%s%s", url, key)
                         : NULL;
    if (!attempt->url || !strings_add_all(&attempt->headers, account->headers) ||
        (*bundle && !(attempt->certificates = strdup(bundle))))
        return fail_memory(err);
    if (headers_find(account->headers, "Authorization"))
        return 0;
    struct aws_keys keys;
    TRY(aws_keys_get(&request->requester, &keys, err));
    return *keys.id ? aws_sign(attempt, &keys, region, "s3", NULL, err) : 0;
}

/* Returns whether the reply names another region than the request was made for. */
static bool learn_region(const struct transfer_request *request, const struct attempt *attempt,
                         const struct reply *reply)
{
    char in_body[64], used[80] = "";
    xml_find(reply->body, "Region", in_body, sizeof in_body);
    const char *region = headers_find(&reply->headers, "x-amz-bucket-region"),
               *signature = headers_find(&attempt->headers, "Authorization");
    region = region ? region : in_body;
    AUTO_FREE char *bucket = bucket_of(request->location);
    if (!bucket || !consists_of(region, HOST_LETTERS))
        return false;
    text_append(used, sizeof used, "/%s/s3/", region);
    if (signature ? strstr(signature, used) != NULL : reply->status / 100 != 3)
        return false;
    account_note(request->requester.account, "region", bucket, region);
    return true;
}

static int explain_denial(const struct transfer_request *request, const char *status,
                          struct error *err)
{
    struct aws_keys keys;
    TRY(aws_keys_get(&request->requester, &keys, err));
    if (!*keys.id)
        return fail(err, EIO,
                    "%s; the request was not signed, as there is no AWS_ACCESS_KEY_ID and no "
                    "profile with keys. For the role of an instance or a container, set "
                    "ECHOD_AWS_METADATA=1",
                    status);
    return fail(err, EIO, "%s; check the name, and that the credentials from %s have %s", status,
                keys.origin, request->argument ? "s3:ListBucket" : "s3:GetObject");
}

static int judge(const struct transfer_request *request, const struct attempt *attempt,
                 const struct reply *reply, struct error *err)
{
    if (learn_region(request, attempt, reply))
        return TRANSFER_AGAIN;
    if (reply->status / 100 == 3 && headers_find(&reply->headers, "Location"))
        return 0;
    char code[64], status[128] = "";
    xml_find(reply->body, "Code", code, sizeof code);
    text_append(status, sizeof status, "the server answers HTTP %ld%s%s%s", reply->status,
                *code ? " (" : "", code, *code ? ")" : "");
    struct refusal known = { 0 };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (!strcmp(code, refusals[i].code))
            known = refusals[i];
    if (known.remedy == REMEDY_WAIT || reply->status >= 500 || reply->status == 408 ||
        reply->status == 429)
        return fail(err, EAGAIN, "%s", status);
    if (known.remedy == REMEDY_NEW_KEYS) {
        int replaced = aws_keys_replace(&request->requester, &attempt->headers, err);
        if (replaced)
            return replaced < 0 ? replaced : TRANSFER_AGAIN;
    }
    if (!known.advice && (reply->status == 401 || reply->status == 403))
        return explain_denial(request, status, err);
    /* Nothing else of the body is shown, as it may quote the request. */
    return fail(err, reply->status == 404 ? ENOENT : EIO, "%s; %s", status,
                known.advice ? known.advice : "check the name, the region and the endpoint");
}

struct page {
    struct catalog *catalog;
    const char *bucket; /* as a location */
    bool is_listing, escaped, truncated;
    char key[4 * KIB], tag[256], token[4 * KIB];
    uint64_t size;
    int result;
    struct error *err;
};

static int add_object(struct page *page)
{
    for (char *at = page->key; page->escaped && (at = strchr(at, '+'));)
        *at = ' ';
    AUTO_FREE char *key = page->escaped ? url_unescape(page->key) : strdup(page->key);
    if (!key)
        return fail_memory(page->err);
    /* Consoles make empty objects to stand for folders. */
    if (!*key || text_ends(key, "/"))
        return 0;
    return catalog_add(page->catalog, text_format("%s/%s", page->bucket, key),
                       version_new(page->size, MARK_BARE_TAG, page->tag, true), page->err);
}

static void keep(char *out, size_t out_bytes, const char *text)
{
    *out = '\0';
    text_append(out, out_bytes, "%s", text);
}

static bool visit(void *argument, const char *name, const char *text)
{
    struct page *page = argument;
    if (!strcmp(name, "Key")) {
        keep(page->key, sizeof page->key, text);
    } else if (!strcmp(name, "ETag")) {
        keep(page->tag, sizeof page->tag, text);
    } else if (!strcmp(name, "Size")) {
        page->size = strtoull(text, NULL, 10);
    } else if (!strcmp(name, "Contents")) {
        page->result = add_object(page);
        page->key[0] = page->tag[0] = '\0';
    } else if (!strcmp(name, "NextContinuationToken")) {
        keep(page->token, sizeof page->token, text);
    } else if (!strcmp(name, "IsTruncated")) {
        page->truncated = !strcmp(text, "true");
    } else if (!strcmp(name, "ListBucketResult")) {
        page->is_listing = true;
    }
    return page->result == 0;
}

static int list_page(const struct requester *requester, const char *prefix, bool deep,
                     struct page *page, struct error *err)
{
    const char *start = prefix + strlen(page->bucket);
    AUTO_FREE char *key = url_escape(start + (*start == '/'), false),
                   *token = url_escape(page->token, false), *text = NULL;
    AUTO_FREE char *query = key && token
                                ? text_format("%s%s%s%sencoding-type=url&list-type=2&prefix=%s",
                                              *token ? "continuation-token=" : "", token,
                                              *token ? "&" : "", deep ? "" : "delimiter=%2F&", key)
                                : NULL;
    if (!query)
        return fail_memory(err);
    TRY(transfer_fetch_text(&(struct transfer_request){ .requester = *requester,
                                                        .protocol = &s3_protocol,
                                                        .location = prefix,
                                                        .shown = prefix,
                                                        .argument = query },
                            &text, err));
    char encoding[8];
    xml_find(text, "EncodingType", encoding, sizeof encoding);
    page->escaped = !strcmp(encoding, "url");
    page->is_listing = page->truncated = false;
    page->token[0] = '\0';
    bool whole = xml_walk(text, visit, page);
    TRY(page->result);
    if (!whole || !page->is_listing)
        return fail(err, EPROTO,
                    "the server's reply is no listing of a bucket; check the endpoint");
    AUTO_FREE char *next = url_escape(page->token, false);
    if (page->truncated && next && (!*next || !strcmp(next, token)))
        return fail(err, EPROTO, "the server cuts its listing short, and gives no way to go on");
    return next ? 0 : fail_memory(err);
}

static size_t root_bytes(const char *location)
{
    return SCHEME_BYTES + strcspn(location + SCHEME_BYTES, "/");
}

static int list(const struct requester *requester, const char *prefix, bool deep,
                struct catalog *catalog, struct error *err)
{
    AUTO_FREE char *bucket = strndup(prefix, root_bytes(prefix));
    if (!bucket)
        return fail_memory(err);
    struct page page = { .catalog = catalog, .bucket = bucket, .err = err };
    do
        TRY(list_page(requester, prefix, deep, &page, err));
    while (page.truncated);
    return 0;
}

static int scope_of(struct account *account, char **scope, struct error *err)
{
    AUTO_FREE char *endpoint = NULL;
    TRY(aws_setting(account, AWS_S3_ENDPOINT, &endpoint, err));
    /* Another user's keys open only what they themselves have fetched. */
    const char *id = account->allow && account->own_identity
                         ? account_variable(account, "AWS_SECRET_ACCESS_KEY")
                         : NULL;
    *scope = text_format("%s\n%d\n%s", endpoint, account->own_identity, id ? id : "");
    return *scope ? 0 : fail_memory(err);
}

const struct protocol s3_protocol = { .prepare = prepare,
                                      .judge = judge,
                                      .name = "s3://",
                                      .list = list,
                                      .scope = scope_of,
                                      .root_bytes = root_bytes };
