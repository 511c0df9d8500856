#include "daemon/control/configured.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"

/* Never 0, and small enough for any JSON reader. */
static uint64_t hash_of(const json_t *settings)
{
    AUTO_FREE char *text = json_dumps(settings, JSON_COMPACT | JSON_ENCODE_ANY);
    return random_key_text(0, text ? text : "") >> 12 | 1;
}

static int parse(const struct options *options, const char *name, json_t *settings,
                 struct api_call *call, struct error *err)
{
    TRY(stream_name_check(name, err));
    TRY(stream_settings_parse(settings, options->config_dir, &call->config, err));
    if (!json_object_get(settings, "shared"))
        call->config->shared = true;
    snprintf(call->name, sizeof call->name, "%s", name);
    call->live =
        (struct live_patch){ { ECHO_ALL, call->config->echo }, true, call->config->read_limit };
    return 0;
}

static int blame(const struct options *options, const char *name, struct error *err)
{
    return fail(err, err->code, "%s: streams.%s: %s", options->config_path, name, err->message);
}

static int check_stream(const struct options *options, const char *name, json_t *settings,
                        bool find_source, struct error *err)
{
    struct api_call call = { 0 };
    struct source *source = NULL;
    int result = parse(options, name, settings, &call, err);
    if (result == 0 && find_source)
        result = source_list(call.config, NULL, &source, err);
    source_free(source);
    stream_config_free(call.config);
    return result < 0 ? blame(options, name, err) : 0;
}

int configured_check(const struct options *options, bool find_sources, struct error *err)
{
    const char *name;
    json_t *settings;
    json_object_foreach (options->streams, name, settings)
        TRY(check_stream(options, name, settings, find_sources, err));
    return 0;
}

static int open_stream(struct service *service, const struct options *options, const char *name,
                       json_t *settings, struct api_call call, struct error *err)
{
    json_auto_t *reply = NULL;
    call.action = API_PUT;
    call.restoring = true;
    int result = parse(options, name, settings, &call, err);
    if (result == 0)
        result = service_serve(service, &call, &reply, err);
    stream_config_free(call.config);
    return result;
}

static int open_configured(struct service *service, const struct options *options, const char *name,
                           json_t *settings, struct error *err)
{
    struct api_call call = { .caller = caller_of_user(geteuid()),
                             .config_hash = hash_of(settings) };
    return open_stream(service, options, name, settings, call, err) < 0 ? blame(options, name, err)
                                                                        : 0;
}

static bool restore(struct service *service, const struct options *options, const char *name,
                    json_t *entry)
{
    struct error err;
    struct api_call call = {
        .caller = { (uid_t)json_integer_value(json_object_get(entry, "owner")), true,
                    json_is_true(json_object_get(entry, "any_source")) },
        .config_hash = (uint64_t)json_integer_value(json_object_get(entry, "config")),
    };
    bool opened =
        open_stream(service, options, name, json_object_get(entry, "settings"), call, &err) >= 0;
    if (!opened)
        log_error("the saved stream %s can't be opened, and stays saved until it is deleted or "
                  "replaced: %s",
                  name, err.message);
    return opened;
}

int configured_open(struct service *service, const struct options *options, struct error *err)
{
    const char *name;
    json_t *value;
    void *next;
    json_t *entries = service->saved.entries;
    /* Changes through the API hold for as long as the config file says the same of that stream. */
    json_object_foreach_safe(entries, next, name, value)
    {
        json_t *settings = json_object_get(options->streams, name);
        if ((uint64_t)json_integer_value(json_object_get(value, "config")) !=
            (settings ? hash_of(settings) : 0))
            json_object_del(entries, name);
    }
    json_object_foreach (options->streams, name, value)
        if (!json_object_get(entries, name) ||
            !restore(service, options, name, json_object_get(entries, name)))
            TRY(open_configured(service, options, name, value, err));
    json_object_foreach (entries, name, value)
        if (!json_object_get(options->streams, name))
            restore(service, options, name, value);
    return 0;
}

/* Leaves in the fresh options only the streams that have changed. */
static void find_changes(struct daemon *daemon, json_t *changed)
{
    loop_lock(daemon->loop);
    LIST_EACH (const struct stream, stream, &daemon->streams.all, link)
        if (stream->config_hash == hash_of(json_object_get(changed, stream->name)))
            json_object_del(changed, stream->name);
    loop_unlock(daemon->loop);
}

/* Streams that the file no longer has go away once their trainers have. */
static void adopt(struct service *service, struct options *fresh, const json_t *all)
{
    loop_lock(service->daemon->loop);
    struct strings replaced = service->allow;
    service->allow = fresh->allow;
    fresh->allow = replaced;
    LIST_EACH (struct stream, stream, &service->daemon->streams.all, link) {
        bool listed = json_object_get(all, stream->name);
        if (!stream->config_hash)
            continue;
        stream->transient = !listed;
        if (!listed && list_empty(&stream->jobs))
            stream_remove(stream, ESHUTDOWN, "it left the config file");
    }
    loop_unlock(service->daemon->loop);
}

static void warn_of_fixed_options(const struct options *running, const struct options *fresh)
{
    if ((fresh->threads && fresh->threads != running->threads) ||
        (fresh->memory && fresh->memory != running->memory) ||
        (*fresh->listen && strcmp(fresh->listen, running->listen) != 0) ||
        strcmp(fresh->tls_certificate, running->tls_certificate) != 0)
        log_warning(
            "%s: only \"streams\" and \"allow\" change on a reload; the rest needs a restart",
            fresh->config_path);
}

static int reload(struct service *service, const struct options *running, struct options *fresh,
                  struct error *err)
{
    const char *name;
    json_t *settings;
    TRY(options_read_config(fresh, err));
    json_auto_t *all = fresh->streams ? json_copy(fresh->streams) : json_object();
    if (!all)
        return fail_memory(err);
    find_changes(service->daemon, fresh->streams);
    TRY(configured_check(fresh, true, err));
    adopt(service, fresh, all);
    warn_of_fixed_options(running, fresh);
    json_object_foreach (fresh->streams, name, settings)
        if (open_configured(service, fresh, name, settings, err) < 0)
            log_error("%s; that stream stays as it was", err->message);
    return 0;
}

int configured_reload(struct service *service, const struct options *running, struct error *err)
{
    struct options fresh = { .config_path = running->config_path };
    int result = fresh.config_path ? reload(service, running, &fresh, err)
                                   : fail(err, EINVAL, "there is no config file");
    options_free(&fresh);
    return result;
}
