#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "api/http.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/connection.h"
#include "daemon/options.h"
#include "daemon/service.h"
#include "daemon/sockets.h"

enum { EXIT_USAGE = 2, STOP_SECONDS = 5 };

struct program {
    struct options options;
    struct sockets sockets;
    struct daemon *daemon;
    struct service service;
    struct api_backend backend;
    struct http_server *http;
    struct listener listener;
    struct watch stop, owner;
    volatile sig_atomic_t serving;
};

/* Static, for the signal handlers. */
static struct program program = { .sockets = { -1, -1, -1 }, .stop.fd = -1 };

static void exit_at_once(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

/* An index in progress, or a read that hangs, mustn't hold up the stop for long. */
static void request_stop(int signal_number)
{
    int saved = errno;
    uint64_t one = 1;
    sockets_unlink(&program.sockets);
    if (!program.serving || write(program.stop.fd, &one, sizeof one) < 0)
        exit_at_once(signal_number);
    alarm(STOP_SECONDS);
    errno = saved;
}

static void stop_loop(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    log_info("stopping");
    loop_stop(program.daemon->loop);
}

static void prepare_process(void)
{
    sigaction(SIGTERM, &(struct sigaction){ .sa_handler = request_stop, .sa_flags = SA_RESTART },
              NULL);
    sigaction(SIGINT, &(struct sigaction){ .sa_handler = request_stop, .sa_flags = SA_RESTART },
              NULL);
    signal(SIGALRM, exit_at_once);
    signal(SIGPIPE, SIG_IGN);
    /* Read buffers and libjpeg's come and go by the thousand. Fresh pages for each would cost a
     * tenth of the decoding. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 8 * MIB);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    json_object_seed(0);
}

static int open_stream(const char *name, json_t *settings, bool only_check, struct error *err)
{
    struct api_call call = { .action = API_PUT, .user = geteuid() };
    json_auto_t *reply = NULL;
    TRY(stream_name_check(name, err));
    TRY(stream_settings_parse(settings, program.options.config_dir, &call.config, err));
    snprintf(call.name, sizeof call.name, "%s", name);
    int result = only_check ? 0 : service_serve(&program.service, &call, &reply, err);
    stream_config_free(call.config);
    return result;
}

static int open_configured_streams(bool only_check, struct error *err)
{
    const char *name;
    json_t *settings;
    json_object_foreach (program.options.streams, name, settings)
        if (open_stream(name, settings, only_check, err) < 0)
            return fail(err, err->code, "%s: streams.%s: %s", program.options.config_path, name,
                        err->message);
    return 0;
}

/* Before any thread starts. The log goes into the runtime directory. */
static int go_to_background(struct error *err)
{
    AUTO_CLOSE int log =
        openat(program.sockets.folder_fd, "log", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR);
    pid_t child = log < 0 || nothing < 0 ? -1 : fork();
    if (child > 0)
        _exit(EXIT_SUCCESS);
    if (child < 0 || setsid() < 0 || chdir("/") < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        return fail(err, errno, "--background: %m");
    return 0;
}

static int watch_owner(struct daemon *daemon, struct error *err)
{
    program.owner =
        (struct watch){ (int)syscall(SYS_pidfd_open, program.options.exit_with, 0), stop_loop };
    if (program.owner.fd < 0 && errno != ESRCH)
        log_warning("--exit-with: this kernel can't watch a process (%m)");
    else if (program.owner.fd < 0 || loop_watch(daemon->loop, &program.owner, EPOLLIN) < 0)
        return fail(err, errno, "--exit-with %u: %m", program.options.exit_with);
    return 0;
}

static int serve(struct error *err)
{
    const struct options *options = &program.options;
    /* A misspelt setting shouldn't wait for another stream's index to be found. */
    TRY(open_configured_streams(true, err));
    /* Clients can connect from here on, and wait until the streams are ready. */
    TRY(sockets_open(&program.sockets, options->runtime_dir, err));
    if (options->background)
        TRY(go_to_background(err));
    struct daemon *daemon;
    TRY(daemon_new(options->threads, options->memory, &daemon, err));
    program.daemon = daemon;
    daemon->state_dir = *options->state_dir ? options->state_dir : NULL;
    daemon->idle_exit_ns = options->idle_exit * SECOND;
    daemon_note_use(daemon);
    if (options->exit_with)
        TRY(watch_owner(daemon, err));
    service_init(&program.service, daemon);
    TRY(open_configured_streams(false, err));

    program.stop = (struct watch){ eventfd(0, EFD_CLOEXEC), stop_loop };
    if (program.stop.fd < 0 || loop_watch(daemon->loop, &program.stop, EPOLLIN) < 0)
        return fail(err, errno, "cannot watch for signals: %m");
    TRY(listener_start(&program.listener, daemon, program.sockets.data_fd, err));
    program.serving = true;
    program.backend = (struct api_backend){ service_serve, &program.service };
    int api_fd = program.sockets.api_fd;
    program.sockets.api_fd = -1;
    TRY(http_start(api_fd, &program.backend, &program.http, err));
    log_info("version %s ready in %s: %u workers, %s, %s, %s of memory", PACKAGE_VERSION,
             options->runtime_dir, options->threads, read_backend_names[daemon->read_backend],
             isa_names[daemon->isa], text_size(options->memory).text);
    loop_run(daemon->loop);
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;
    int status = EXIT_USAGE, result = options_parse(argc, argv, &program.options, &err);
    if (result == 0) {
        status = EXIT_FAILURE;
        prepare_process();
        result = serve(&err);
    }
    if (result < 0)
        log_error("%s", err.message);

    sockets_unlink(&program.sockets);
    http_stop(program.http);
    daemon_free(program.daemon);
    sockets_close(&program.sockets);
    options_free(&program.options);
    return result < 0 ? status : EXIT_SUCCESS;
}
