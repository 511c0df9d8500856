#include "io/storage/remote/connection.h"

#include <pthread.h>

#define MOST_IDLE_NS (30 * SECOND)
enum { MOST_IDLE = 512, CONNECTIONS_EACH = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list idle = { &idle, &idle }; /* the latest is last */
static size_t idle_count;

static void destroy(struct connection_handles *handles)
{
    curl_easy_cleanup(handles->easy);
    curl_multi_cleanup(handles->multi);
    free(handles);
}

/* Before 7.84, this isn't safe once other threads run. */
#if LIBCURL_VERSION_NUM < 0x075400
__attribute__((constructor))
#endif
static void
start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

struct connection_handles *handles_take(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    struct connection_handles *handles = NULL;
    pthread_mutex_lock(&lock);
    if (idle_count) {
        handles = CONTAINER_OF(idle.previous, struct connection_handles, link);
        list_remove(&handles->link);
        idle_count--;
    }
    pthread_mutex_unlock(&lock);
    if (handles || !(handles = calloc(1, sizeof *handles)))
        return handles;
    handles->multi = curl_multi_init();
    handles->easy = curl_easy_init();
    if (handles->multi && handles->easy) {
        curl_multi_setopt(handles->multi, CURLMOPT_MAXCONNECTS, (long)CONNECTIONS_EACH);
        return handles;
    }
    destroy(handles);
    return NULL;
}

void handles_give_back(struct connection_handles *handles)
{
    struct list stale;
    list_init(&stale);
    int64_t now = handles->idle_since = now_ns();
    pthread_mutex_lock(&lock);
    list_append(&idle, &handles->link);
    idle_count++;
    LIST_EACH (struct connection_handles, old, &idle, link) {
        if (idle_count <= MOST_IDLE && now - old->idle_since < MOST_IDLE_NS)
            break;
        list_remove(&old->link);
        list_append(&stale, &old->link);
        idle_count--;
    }
    pthread_mutex_unlock(&lock);
    LIST_EACH (struct connection_handles, old, &stale, link)
        destroy(old);
}

const char *default_certificates(void)
{
    static const char *const names[] = { "CURL_CA_BUNDLE", "SSL_CERT_FILE" };
    static const char red_hat[] = "/etc/pki/tls/certs/ca-bundle.crt";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = getenv(names[i]);
        if (path && *path)
            return path;
    }
    /* A wheel's libcurl knows only the place where its builder's system keeps them. */
    return access(red_hat, R_OK) == 0 ? red_hat : NULL;
}
