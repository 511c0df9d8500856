#include "io/storage/s3.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

static const char scheme[] = "s3://";

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *region(void)
{
    return variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1"));
}

bool s3_is_url(const char *location)
{
    return !strncasecmp(location, scheme, strlen(scheme));
}

/* The signature covers the path as it is sent, so it has to be escaped as S3 would. */
static char *escape_key(const char *key)
{
    char *escaped = curl_easy_escape(NULL, key, 0), *path = escaped ? strdup(escaped) : NULL;
    for (char *at = path; at && (at = strstr(at, "%2F")); at++) {
        *at = '/';
        memmove(at + 1, at + 3, strlen(at + 3) + 1);
    }
    curl_free(escaped);
    return path;
}

char *s3_http_url(const char *location)
{
    const char *bucket = location + strlen(scheme);
    const char *endpoint = variable("AWS_ENDPOINT_URL_S3", variable("AWS_ENDPOINT_URL", NULL));
    int length = (int)strcspn(bucket, "/");
    AUTO_FREE char *key = escape_key(bucket + length);
    if (!key)
        return NULL;
    if (endpoint)
        return text_format("%s%s%s%.*s%s", strstr(endpoint, "://") ? "" : "https://", endpoint,
                           text_ends(endpoint, "/") ? "" : "/", length, bucket, key);
    /* Amazon's certificates don't cover bucket names with dots. */
    if (strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-") < (size_t)length)
        return text_format("https://s3.%s.amazonaws.com/%.*s%s", region(), length, bucket, key);
    return text_format("https://%.*s.s3.%s.amazonaws.com%s", length, bucket, region(), key);
}

static bool add_header(struct curl_slist **headers, const char *name, const char *value)
{
    AUTO_FREE char *line = text_format("%s: %s", name, value);
    struct curl_slist *longer = line ? curl_slist_append(*headers, line) : NULL;
    *headers = longer ? longer : *headers;
    return longer != NULL;
}

bool s3_sign(CURL *easy, struct curl_slist **headers)
{
    static const char hash_of_nothing[] =
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    const char *id = variable("AWS_ACCESS_KEY_ID", NULL),
               *token = variable("AWS_SESSION_TOKEN", NULL);
    if (!id)
        return true;
    AUTO_FREE char *provider = text_format("aws:amz:%s:s3", region());
    return provider && !curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, provider) &&
           !curl_easy_setopt(easy, CURLOPT_USERNAME, id) &&
           !curl_easy_setopt(easy, CURLOPT_PASSWORD, variable("AWS_SECRET_ACCESS_KEY", "")) &&
           add_header(headers, "x-amz-content-sha256", hash_of_nothing) &&
           (!token || add_header(headers, "x-amz-security-token", token));
}

const char *s3_hint(void)
{
    return variable("AWS_ACCESS_KEY_ID", NULL)
               ? "check the key, and the daemon's AWS_REGION and credentials"
               : "the daemon's environment has no AWS_ACCESS_KEY_ID, so the request was not signed";
}
