#include "io/storage/remote/aws_keys.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "io/storage/remote/aws_profile.h"
#include "io/storage/remote/aws_sign.h"
#include "io/storage/remote/retry.h"
#include "io/storage/remote/shell.h"
#include "io/storage/remote/url.h"
#include "io/storage/remote/xml.h"

#define CONTAINER_SERVICE "http://169.254.170.2"
#define INSTANCE_SERVICE "http://169.254.169.254"
#define MAX_REPLY_BYTES (64 * KIB)
enum { RENEW_BEFORE_SECONDS = 300, RENEW_AGAIN_SECONDS = 10, MAX_ROLE_CHAIN = 8 };

static bool is_true(const char *value)
{
    return value &&
           (!strcmp(value, "1") || !strcasecmp(value, "true") || !strcasecmp(value, "yes"));
}

static bool copy_word(char *out, size_t out_bytes, const char *text)
{
    text = text ? text : "";
    return (size_t)snprintf(out, out_bytes, "%s", text) < out_bytes && !strpbrk(text, "\r\n");
}

/* RFC 3339. Returns 0 for anything else. */
static time_t parse_time(const char *text)
{
    struct tm parts = { 0 };
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return 0;
    rest += strspn(rest, ".0123456789");
    struct tm zone = { 0 };
    strptime(rest, "%z", &zone);
    return timegm(&parts) - zone.tm_gmtoff;
}

static int set_keys(struct aws_keys *keys, const char *id, const char *secret, const char *token,
                    const char *expiry, struct error *err)
{
    if (!id || !*id || !secret || !*secret)
        return fail(err, EIO, "the access key's id or its secret is missing");
    if (!copy_word(keys->id, sizeof keys->id, id) ||
        !copy_word(keys->secret, sizeof keys->secret, secret) ||
        !copy_word(keys->token, sizeof keys->token, token))
        return fail(err, EIO, "a key is too long, or has a line break");
    keys->expires = expiry ? parse_time(expiry) : 0;
    return 0;
}

static int keys_from_json(const char *text, struct aws_keys *keys, struct error *err)
{
    /* The parser's own message would quote the text. */
    json_auto_t *reply = json_loads(text, 0, NULL);
    if (!json_is_object(reply))
        return fail(err, EIO, "what it gave is not a JSON object");
    const json_t *token = json_object_get(reply, "SessionToken");
    return set_keys(keys, json_string_value(json_object_get(reply, "AccessKeyId")),
                    json_string_value(json_object_get(reply, "SecretAccessKey")),
                    json_string_value(token ? token : json_object_get(reply, "Token")),
                    json_string_value(json_object_get(reply, "Expiration")), err);
}

static int read_token_file(const char *path, char **token, struct error *err)
{
    size_t length;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail(err, EIO, "%s: %s", path, strerror(errno));
    TRY(file_read_all(fd, MAX_REPLY_BYTES, token, &length, err));
    (*token)[strcspn(*token, "\r\n")] = '\0';
    return 0;
}

static int from_process(const struct requester *requester, const char *command,
                        struct aws_keys *keys, struct error *err)
{
    AUTO_FREE char **environment = account_environment(requester->account);
    AUTO_FREE char *output = malloc(MAX_REPLY_BYTES);
    if (!environment || !output)
        return fail_memory(err);
    if (shell_capture(command, environment, requester->stop, output, MAX_REPLY_BYTES, err) < 0)
        return fail(err, err->code, "credential_process: %s; run it by hand to see why",
                    err->message);
    return keys_from_json(output, keys, err);
}

/* A role is assumed with other keys, which are the argument, or with a web identity. */
static int prepare_sts(const struct transfer_request *request, struct attempt *attempt,
                       struct error *err)
{
    struct account *account = request->requester.account;
    AUTO_FREE char *region = NULL, *endpoint = NULL, *bundle = NULL;
    TRY(aws_setting(account, AWS_REGION, &region, err));
    TRY(aws_setting(account, AWS_STS_ENDPOINT, &endpoint, err));
    TRY(aws_setting(account, AWS_CA_BUNDLE, &bundle, err));
    attempt->url = *endpoint
                       ? text_format("%s%s", strstr(endpoint, "://") ? "" : "https://", endpoint)
                       : text_format("https://sts.%s.amazonaws.com%s/", region,
                                     text_begins(region, "cn-") ? ".cn" : "");
    if (!attempt->url || (*bundle && !(attempt->certificates = strdup(bundle))))
        return fail_memory(err);
    return request->argument
               ? aws_sign(attempt, request->argument, region, "sts", request->body, err)
               : 0;
}

static int judge_sts(const struct transfer_request *request, const struct attempt *attempt,
                     const struct reply *reply, struct error *err)
{
    (void)request, (void)attempt;
    char code[64];
    xml_find(reply->body, "Code", code, sizeof code);
    bool passes = reply->status >= 500 || reply->status == 429 || !strcmp(code, "Throttling") ||
                  !strcmp(code, "IDPCommunicationError");
    return fail(err, passes ? EAGAIN : EIO, "STS answers HTTP %ld (%s)", reply->status,
                *code ? code : "no reason");
}

static bool add_parameter(char **body, const char *name, const char *value)
{
    if (!value)
        return true;
    AUTO_FREE char *escaped = url_escape(value, false), *before = *body;
    *body = escaped && before ? text_format("%s&%s=%s", before, name, escaped) : NULL;
    return *body != NULL;
}

struct role {
    const char *arn, *session, *token_file, *external_id, *seconds;
    const struct aws_keys *signer; /* null with a token file */
};

static int from_role(const struct requester *requester, const struct role *role,
                     struct aws_keys *keys, struct error *err)
{
    static const struct protocol sts = { .prepare = prepare_sts, .judge = judge_sts };
    AUTO_FREE char *token = NULL, *reply = NULL;
    if (role->token_file)
        TRY(read_token_file(role->token_file, &token, err));
    AUTO_FREE char *body =
        text_format("Action=AssumeRole%s&Version=2011-06-15", token ? "WithWebIdentity" : "");
    if (!add_parameter(&body, "RoleArn", role->arn) ||
        !add_parameter(&body, "RoleSessionName", role->session ? role->session : "echod") ||
        !add_parameter(&body, "WebIdentityToken", token) ||
        !add_parameter(&body, "ExternalId", role->external_id) ||
        !add_parameter(&body, "DurationSeconds", role->seconds))
        return fail_memory(err);
    TRY(transfer_fetch_text(&(struct transfer_request){ .requester = *requester,
                                                        .protocol = &sts,
                                                        .location = "sts",
                                                        .shown = "STS",
                                                        .argument = role->signer,
                                                        .body = body },
                            &reply, err));
    struct aws_keys found;
    char expiry[64];
    xml_find(reply, "AccessKeyId", found.id, sizeof found.id);
    xml_find(reply, "SecretAccessKey", found.secret, sizeof found.secret);
    xml_find(reply, "SessionToken", found.token, sizeof found.token);
    xml_find(reply, "Expiration", expiry, sizeof expiry);
    return set_keys(keys, found.id, found.secret, found.token, expiry, err);
}

/* The argument is one header, or null. */
static int prepare_metadata(const struct transfer_request *request, struct attempt *attempt,
                            struct error *err)
{
    attempt->url = strdup(request->location);
    return attempt->url && (!request->argument || strings_add(&attempt->headers, request->argument))
               ? 0
               : fail_memory(err);
}

/* Null for `url` or `header` counts as a failed allocation. An empty header isn't sent. */
static int ask_metadata(const struct requester *requester, const char *method, const char *url,
                        const char *header, char **reply, struct error *err)
{
    static const struct protocol metadata = { .prepare = prepare_metadata };
    if (!url || !header)
        return fail_memory(err);
    TRY(transfer_fetch_text(&(struct transfer_request){ .requester = *requester,
                                                        .protocol = &metadata,
                                                        .location = url,
                                                        .shown = "the metadata service",
                                                        .argument = *header ? header : NULL,
                                                        .method = method,
                                                        .body = method ? "" : NULL,
                                                        .direct = true },
                            reply, err));
    return 0;
}

static int from_container(const struct requester *requester, const char *relative, const char *full,
                          struct aws_keys *keys, struct error *err)
{
    const struct account *account = requester->account;
    const char *token = account_variable(account, "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
               *file = account_variable(account, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    AUTO_FREE char *stored = NULL, *reply = NULL;
    if (file) {
        TRY(read_token_file(file, &stored, err));
        token = stored;
    }
    AUTO_FREE char *url = relative ? text_format(CONTAINER_SERVICE "%s", relative) : strdup(full),
                   *header = token ? text_format("Authorization: %s", token) : strdup("");
    TRY(ask_metadata(requester, NULL, url, header, &reply, err));
    return keys_from_json(reply, keys, err);
}

static int from_instance(const struct requester *requester, struct aws_keys *keys,
                         struct error *err)
{
    const char *service = account_variable(requester->account, "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    service = service ? service : INSTANCE_SERVICE;
    int length = (int)strlen(service) - text_ends(service, "/");
    AUTO_FREE char *token = NULL, *role = NULL, *reply = NULL,
                   *token_url = text_format("%.*s/latest/api/token", length, service);
    TRY(ask_metadata(requester, "PUT", token_url, "X-aws-ec2-metadata-token-ttl-seconds: 300",
                     &token, err));
    AUTO_FREE char *header = text_format("X-aws-ec2-metadata-token: %.*s",
                                         (int)strcspn(token, "\r\n"), token),
                   *roles_url = text_format("%.*s/latest/meta-data/iam/security-credentials/",
                                            length, service);
    TRY(ask_metadata(requester, NULL, roles_url, header, &role, err));
    AUTO_FREE char *role_url = text_format("%s%.*s", roles_url, (int)strcspn(role, "\r\n"), role);
    TRY(ask_metadata(requester, NULL, role_url, header, &reply, err));
    return keys_from_json(reply, keys, err);
}

static void set_origin(struct aws_keys *keys, const char *origin)
{
    snprintf(keys->origin, sizeof keys->origin, "%s", origin);
}

/* Leaves the keys empty unless the service may be asked. */
static int from_metadata(const struct requester *requester, struct aws_keys *keys,
                         struct error *err)
{
    const struct account *account = requester->account;
    const char *relative = account_variable(account, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
               *full = account_variable(account, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!is_true(account_variable(account, "ECHOD_AWS_METADATA")))
        return 0;
    if (relative || full) {
        set_origin(keys, "the container's role");
        return from_container(requester, relative, full, keys, err);
    }
    if (is_true(account_variable(account, "AWS_EC2_METADATA_DISABLED")))
        return 0;
    set_origin(keys, "the instance's role");
    return from_instance(requester, keys, err);
}

static int from_variables(const struct account *account, struct aws_keys *keys, struct error *err)
{
    return set_keys(keys, account_variable(account, "AWS_ACCESS_KEY_ID"),
                    account_variable(account, "AWS_SECRET_ACCESS_KEY"),
                    account_variable(account, "AWS_SESSION_TOKEN"), NULL, err);
}

static int from_profile(const struct requester *requester, const char *name, unsigned depth,
                        struct aws_keys *keys, struct error *err);

static int from_profile_role(const struct requester *requester, const struct strings *profile,
                             unsigned depth, struct aws_keys *keys, struct error *err)
{
    struct aws_keys signer = { 0 };
    struct role role = { .arn = aws_profile_get(profile, "role_arn"),
                         .session = aws_profile_get(profile, "role_session_name"),
                         .token_file = aws_profile_get(profile, "web_identity_token_file"),
                         .external_id = aws_profile_get(profile, "external_id"),
                         .seconds = aws_profile_get(profile, "duration_seconds") };
    if (role.token_file)
        return from_role(requester, &role, keys, err);
    const char *parent = aws_profile_get(profile, "source_profile"),
               *source = aws_profile_get(profile, "credential_source");
    if (depth == MAX_ROLE_CHAIN)
        return fail(err, EIO, "its source_profile leads in a circle");
    TRY(parent ? from_profile(requester, parent, depth + 1, &signer, err)
        : source && !strcasecmp(source, "Environment")
            ? from_variables(requester->account, &signer, err)
        : source ? from_metadata(requester, &signer, err)
                 : 0);
    if (!*signer.id)
        return fail(err, EIO,
                    "it has no keys to assume its role with; give it a source_profile, or set "
                    "ECHOD_AWS_METADATA=1 for its credential_source");
    role.signer = &signer;
    return from_role(requester, &role, keys, err);
}

/* Leaves the keys empty where the profile has none. */
static int from_profile(const struct requester *requester, const char *name, unsigned depth,
                        struct aws_keys *keys, struct error *err)
{
    AUTO_STRINGS struct strings profile = { 0 };
    TRY(aws_profile_read(requester->account, name, &profile, err));
    const char *id = aws_profile_get(&profile, "aws_access_key_id"),
               *command = aws_profile_get(&profile, "credential_process");
    /* A profile may be its own source. */
    if (aws_profile_get(&profile, "role_arn") && !(depth && id))
        return from_profile_role(requester, &profile, depth, keys, err);
    if (id)
        return set_keys(keys, id, aws_profile_get(&profile, "aws_secret_access_key"),
                        aws_profile_get(&profile, "aws_session_token"), NULL, err);
    if (command)
        return from_process(requester, command, keys, err);
    if (aws_profile_get(&profile, "sso_session") || aws_profile_get(&profile, "sso_start_url"))
        return fail(err, EIO,
                    "echod cannot sign in with SSO itself; use a profile with `credential_process "
                    "= aws configure export-credentials --profile %s`",
                    name ? name : "default");
    return 0;
}

static int find_keys(const struct requester *requester, struct aws_keys *keys, struct error *err)
{
    const struct account *account = requester->account;
    struct role role = { .arn = account_variable(account, "AWS_ROLE_ARN"),
                         .session = account_variable(account, "AWS_ROLE_SESSION_NAME"),
                         .token_file = account_variable(account, "AWS_WEB_IDENTITY_TOKEN_FILE") };
    const char *name = aws_profile_name(account);
    if (is_true(account_variable(account, "AWS_NO_SIGN_REQUEST")))
        return 0;
    if (account_variable(account, "AWS_ACCESS_KEY_ID")) {
        set_origin(keys, "AWS_ACCESS_KEY_ID");
        return from_variables(account, keys, err);
    }
    if (role.arn && role.token_file) {
        set_origin(keys, "AWS_WEB_IDENTITY_TOKEN_FILE");
        return from_role(requester, &role, keys, err);
    }
    text_append(keys->origin, sizeof keys->origin, "the profile \"%s\"", name ? name : "default");
    TRY(from_profile(requester, name, 0, keys, err));
    return *keys->id ? 0 : from_metadata(requester, keys, err);
}

/* Under the lock. Keys that still hold outlast a failure to renew them. */
static int renew(const struct requester *requester, bool refused, struct error *err)
{
    struct account *account = requester->account;
    struct aws_keys keys = { 0 };
    int result = find_keys(requester, &keys, err);
    time_t now = time(NULL);
    if (result == 0) {
        account->keys = keys;
        account->has_keys = true;
        account->renew_at =
            keys.expires
                ? MAX(keys.expires - MIN((keys.expires - now) / 2, RENEW_BEFORE_SECONDS), now + 1)
                : 0;
        return 0;
    }
    if (result == -ECANCELED || result == -ENOMEM)
        return result;
    /* What once gave keys may well do so again. */
    error_set(err, account->has_keys ? EAGAIN : EIO, "cannot get AWS credentials from %s: %s",
              keys.origin, err->message);
    if (refused || !account->has_keys || now >= account->keys.expires)
        return error_result(err);
    log_warning("%s; going on with those that are about to expire", err->message);
    account->renew_at = MIN(now + RENEW_AGAIN_SECONDS, account->keys.expires);
    return 0;
}

/* Its holder may wait long for a server, and a reader that is stopped mustn't wait with it. */
static int lock_keys(const struct requester *requester, struct error *err)
{
    for (unsigned tries = 0; pthread_mutex_trylock(&requester->account->keys_lock); tries++)
        TRY(stop_pause(requester->stop, tries < 10 ? MILLISECOND / 20 : 5 * MILLISECOND, err));
    return 0;
}

int aws_keys_get(const struct requester *requester, struct aws_keys *keys, struct error *err)
{
    struct account *account = requester->account;
    TRY(lock_keys(requester, err));
    bool due = !account->has_keys || (account->renew_at && time(NULL) >= account->renew_at);
    int result = due ? renew(requester, false, err) : 0;
    *keys = account->keys;
    pthread_mutex_unlock(&account->keys_lock);
    return result;
}

static bool signed_with(const struct strings *headers, const struct aws_keys *keys)
{
    const char *signature = headers_find(headers, "Authorization"),
               *token = headers_find(headers, "x-amz-security-token");
    const char *id = signature ? strstr(signature, "Credential=") : NULL;
    if (!id)
        return !*keys->id || signature;
    id += strlen("Credential=");
    return text_begins(id, keys->id) && id[strlen(keys->id)] == '/' &&
           !strcmp(token ? token : "", keys->token);
}

int aws_keys_replace(const struct requester *requester, const struct strings *headers,
                     struct error *err)
{
    struct account *account = requester->account;
    TRY(lock_keys(requester, err));
    int result = signed_with(headers, &account->keys) ? renew(requester, true, err) : 0;
    if (result == 0)
        result = !signed_with(headers, &account->keys);
    pthread_mutex_unlock(&account->keys_lock);
    return result;
}
