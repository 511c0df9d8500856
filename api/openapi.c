#include "api/openapi.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "api/figures.h"
#include "api/routes.h"
#include "base/text.h"
#include "config/augment_settings.h"

static json_t *reference(const char *name)
{
    return json_pack("{ss+}", "$ref", "#/components/schemas/", name);
}

static json_t *describe_type(const char *type)
{
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(type, "[?"), type);
    json_t *schema = isupper((unsigned char)*name) ? reference(name)
                     : strcmp(name, "any")         ? json_pack("{ss}", "type", name)
                                                   : json_object();
    if (strchr(type, '['))
        schema = json_pack("{ss so}", "type", "array", "items", schema);
    return strchr(type, '?') ? json_pack("{s[o{ss}]}", "anyOf", schema, "type", "null") : schema;
}

static json_t *describe_figures(const struct figure *figure)
{
    json_t *schema =
        json_pack("{ss s{} sb}", "type", "object", "properties", "additionalProperties", false);
    for (; figure->key; figure++) {
        json_t *property = describe_type(figure->type);
        json_object_set_new(property, "description", json_string(figure->help));
        if (*figure->key == '*')
            json_object_set_new(schema, "additionalProperties", property);
        else
            json_object_set_new(json_object_get(schema, "properties"), figure->key, property);
    }
    return schema;
}

/* What GET adds to a stream's settings may be sent back, and is then ignored. */
static json_t *describe_stream(bool as_reply)
{
    json_t *schema = stream_settings_describe(false),
           *properties = json_object_get(schema, "properties");
    json_object_set_new(
        properties, "name",
        json_pack("{ss}", "description", "The stream's name; only POST takes it from here"));
    json_object_set_new(properties, "info", as_reply ? reference("Info") : json_object());
    if (as_reply)
        json_object_set_new(properties, "warning", describe_type("string"));
    return schema;
}

static json_t *describe_schemas(void)
{
    json_t *schemas =
        json_pack("{so so so so so}", "Settings", describe_stream(false), "Stream",
                  describe_stream(true), "LiveSettings", stream_settings_describe(true), "Retune",
                  retune_request_describe(), "Augment", augment_settings_describe());
    for (const struct figure_table *table = figure_tables; table->name; table++)
        json_object_set_new(schemas, table->name, describe_figures(table->figures));
    return schemas;
}

static json_t *content(const char *description, const char *schema)
{
    if (strchr(schema, '/'))
        return json_pack("{ss s{s{s{ss}}}}", "description", description, "content", schema,
                         "schema", "type", "string");
    return json_pack("{ss s{s{so}}}", "description", description, "content", "application/json",
                     "schema", reference(schema));
}

static json_t *describe_route(const struct route *route)
{
    bool guarded = route_needs_token(route->pattern);
    json_t *responses = json_pack("{so}", "200", content("Done", route->reply));
    if (route->action == API_PUT || route->action == API_ENSURE)
        json_object_set_new(responses, "201", content("Created", route->reply));
    for (const struct failure *failure = failures; guarded && failure->code; failure++) {
        char status[8];
        snprintf(status, sizeof status, "%u", failure->status);
        json_object_set_new(responses, status, content(failure->name, "Error"));
    }
    json_t *operation =
        json_pack("{ss so so}", "summary", route->summary, "responses", responses, "security",
                  guarded ? json_pack("[{s[]}]", "token") : json_array());
    if (route->body) {
        json_t *body = content("JSON, whatever the Content-Type", route->body);
        json_object_set_new(body, "required", json_true());
        json_object_set_new(operation, "requestBody", body);
    }
    if (strchr(route->pattern, '*'))
        json_object_set_new(operation, "parameters",
                            json_pack("[{ss ss sb s{ss si si s[s]}}]", "name", "name", "in", "path",
                                      "required", true, "schema", "type", "string", "minLength", 1,
                                      "maxLength", NAME_BYTES - 1, "examples", "train"));
    return operation;
}

json_t *openapi_describe(void)
{
    json_t *paths = json_object();
    for (const struct route *route = routes; route->method; route++) {
        char path[64], method[8] = "";
        const char *star = strchr(route->pattern, '*');
        snprintf(path, sizeof path, "%.*s%s%s", (int)strcspn(route->pattern, "*"), route->pattern,
                 star ? "{name}" : "", star ? star + 1 : "");
        for (size_t i = 0; route->method[i]; i++)
            method[i] = (char)tolower((unsigned char)route->method[i]);
        if (!json_object_get(paths, path))
            json_object_set_new(paths, path, json_object());
        json_object_set_new(json_object_get(paths, path), method, describe_route(route));
    }
    return json_pack("{ss s{ss ss ss} so s{so s{s{ss ss}}}}", "openapi", "3.1.0", "info", "title",
                     "echod", "version", PACKAGE_VERSION, "description",
                     "The token is needed only over TCP. Choices may be in any letter case.",
                     "paths", paths, "components", "schemas", describe_schemas(), "securitySchemes",
                     "token", "type", "http", "scheme", "bearer");
}
