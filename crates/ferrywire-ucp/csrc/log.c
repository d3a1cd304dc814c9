/* The body of ucs_log_dispatch, in C because stable Rust cannot define a variadic function.
 * Callers test the log level themselves, so every message that comes here is printed. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((visibility("hidden"), format(printf, 6, 7)))
void ferrywire_log_dispatch(const char *file, unsigned line, const char *function, unsigned level,
                            const void *component, const char *format, ...) {
    static const char *const levels[] = {"FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG"};
    (void)function;
    (void)component;
    if (!file || !format) return;

    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    const char *slash = strrchr(file, '/');
    fprintf(stderr, "[%s:%u %d] %s %s\n", slash ? slash + 1 : file, line, (int)getpid(),
            level < sizeof levels / sizeof *levels ? levels[level] : "TRACE", message);
}
